"""PU speed: `lap` against POT's conditional gradient, and `auto` on MNIST-1M against `fit`.

`python -m benchmarks.pu_speed [--rows N] [--memory SIZE] [--sets NAME ...]`
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import ot
import pyarrow.parquet
from sklearn.preprocessing import minmax_scale

from benchmarks.common import DIST_LP, mnist_1m, print_table, run_process, save_figures
from benchmarks.pu_tables import SETS, draw, load
from dist_lp.config.pu import PUOptions
from dist_lp.solvers.pu.frank_wolfe import solve
from dist_lp.solvers.pu.shard import pose
from dist_lp.solvers.pu.transport import Marginals

DIGIT, KNOWN = 3, 2000


def lap_row(name: str) -> list[object]:
    """POT runs with its defaults. We run with ours, and then until we are at or below it."""
    data = draw(*load(name), seed=0)
    positives, rows = np.split(minmax_scale(data.stacked()[0].astype(float)), [400])
    options = PUOptions(method="lap").settled()
    problem = pose(rows, positives, Marginals(800, 400, data.prior), options)
    laplacian, points = problem.smoothness.laplacian, np.pad(positives, ((0, 1), (0, 0)))

    def roughness(plan: np.ndarray) -> float:
        landed = plan @ points
        return np.vdot(landed, laplacian @ landed)

    def gradient(plan: np.ndarray) -> np.ndarray:
        return 2 * (laplacian @ (plan @ points)) @ points.T

    supply, demand = (
        np.full(800, 1 / 800),
        np.append(np.full(400, data.prior / 400), 1 - data.prior),
    )
    cost = np.pad(problem.cost, ((0, 0), (0, 1)))
    start = time.perf_counter()
    theirs = ot.optim.cg(supply, demand, cost, 1, roughness, gradient, log=True)[1]["loss"][-1]
    their_seconds = time.perf_counter() - start

    def timed(tol: float, steps: int) -> tuple[float, float]:
        start = time.perf_counter()
        return solve(problem, tol, steps).objective, time.perf_counter() - start

    default, default_seconds = timed(options.tol, options.max_steps)
    for steps in range(10, 301, 10):
        ours, seconds = timed(0, steps)
        if ours <= theirs:
            break
    objectives = (f"{value:.6f}" for value in (theirs, ours, default))
    return [name, *objectives, their_seconds, seconds, default_seconds, their_seconds / seconds]


def pu_row(rows: int, memory: str, scratch: Path) -> list[object]:
    data, store, out = mnist_1m(rows), scratch / f"pu-{rows}", scratch / f"pu-{rows}.parquet"
    positive = np.load(data.truth) == DIGIT
    count = min(KNOWN, positive.sum() // 2)
    known = np.random.default_rng(0).choice(np.flatnonzero(positive), count, replace=False)
    np.savetxt(scratch / "known.txt", known, "%d")
    inputs = ["--features", data.features, "--positive-ids", scratch / "known.txt"]
    run = run_process([DIST_LP, "pu", store, *inputs, "--memory", memory])
    print(run.stdout)
    run_process([DIST_LP, "export", store, out])
    found = pyarrow.parquet.read_table(out)
    accuracy = np.mean(found["label"].to_numpy() == positive[found["id"].to_numpy()])
    return ["pu, prior estimated", rows, run.seconds, run.peak_bytes / 1e6, f"{accuracy:.4f}"]


def fit_row(rows: int, memory: str, scratch: Path) -> list[object]:
    data = mnist_1m(rows)
    inputs = ["--features", data.features, "--labels", data.labels, "--memory", memory]
    run = run_process([DIST_LP, "fit", scratch / f"fit-{rows}", *inputs, "--method", "poisson"])
    return ["fit", rows, run.seconds, run.peak_bytes / 1e6, ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--sets", nargs="*", default=["mushrooms", "spambase"], choices=SETS)
    arguments = parser.parse_args()
    lap = [lap_row(name) for name in arguments.sets]
    objectives = ["POT's objective", "ours", "ours by default"]
    print_table(["lap", *objectives, "POT s", "ours s", "by default s", "times faster"], lap)
    rows, memory = arguments.rows, arguments.memory
    with tempfile.TemporaryDirectory() as folder:
        for warm_up in (fit_row, pu_row):  # compiles the kernels of the approximate search
            warm_up(min(25_000, rows // 20), memory, Path(folder))
        tenth, full = (pu_row(size, memory, Path(folder)) for size in (rows // 10, rows))
        fit = fit_row(rows, memory, Path(folder))
    print_table(["Command", "rows", "seconds", "peak MB", "accuracy"], [tenth, full, fit])
    ratios = {"pu / fit (at most 2)": full[2] / fit[2], "10x rows (at most 12)": full[2] / tenth[2]}
    print_table(["Time", "ratio"], ratios.items())
    save_figures("pu_speed", {"lap": lap, "commands": [tenth, full, fit], "ratios": ratios})


if __name__ == "__main__":
    main()
