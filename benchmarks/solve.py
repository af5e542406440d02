"""The cold solve of MNIST-1M: against SciPy, scikit-learn and the memory bus; and its halos.

python -m benchmarks.solve [--nodes N]
"""

import argparse
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import dist_lp
from benchmarks import common, script
from benchmarks.common import mnist_1m, planted, timed
from dist_lp.execution.plan import Shape, plan_memory
from dist_lp.execution.runtime import Peers
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import equal_runs
from dist_lp.model.version import Version
from dist_lp.propagation.halo import Halo
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import Step
from dist_lp.storage.store import Store

COLUMNS = 12  # ten classes and two probes
SAMPLED_ITERATIONS = 20


def loaded_partition(store, system):
    version = Version.open(store)
    plan = plan_memory(Shape(version.slots, 0), 2**32, script.CORES, None)
    partition = Partition(
        Operator(version, system.alpha, system.clamped, "float32"), system, plan, Peers(print), 0
    )
    partition.load(range(10))
    return partition


def scikit_learn_seconds(store, w, given):
    """Time its set-up and a few iterations, and scale to the iterations that 1e-3 takes.

    Those are counted by running the same iteration, from Y, on our kernel.
    """
    from sklearn.semi_supervised import LabelSpreading

    version = Version.open(store)
    slots, columns = (version.array(f"label_{name}") for name in ("slots", "columns"))
    partition = loaded_partition(
        store, System(script.ALPHA, 0.0, slots, columns, np.ones(len(slots)))
    )
    partition.x[slots, columns] = partition.degree[slots] ** -0.5
    iterations, error = 0, np.inf
    while error > script.TOL:
        [(norms, sizes, _)] = partition.sweep([Step(0.0, 1.0, 1.0)])
        iterations, error = iterations + 1, (norms / sizes).max() / (1 - script.ALPHA)
    y = np.full(w.shape[0], -1)
    y[given["id"]] = given["label"]

    def run(count):
        peer = LabelSpreading(lambda *_: w, alpha=script.ALPHA, max_iter=count, tol=0)
        return timed(lambda: peer.fit(np.zeros((len(y), 1)), y))[0]

    set_up, sampled = run(1), run(1 + SAMPLED_ITERATIONS)
    return set_up + (sampled - set_up) / SAMPLED_ITERATIONS * (iterations - 1), iterations


def sweep_against_bandwidth(store):
    partition = loaded_partition(store, System(script.ALPHA, 0.0))
    partition.x[:] = 1
    sweep = timed(lambda: partition.sweep([Step(0.5, 0.5, 0.1)]), 21)[0]
    # Indices and weights; indptr, gain and degree; x read, y read and written.
    size = 8 * entry_count(partition.version) + partition.rows * (16 + 3 * 4 * partition.x.shape[1])
    pairs = [np.ones((2, 40_000_000), np.float32) for _ in range(script.CORES)]
    with ThreadPoolExecutor(script.CORES) as pool:
        adding = timed(lambda: list(pool.map(lambda p: np.add(p[0], p[1], out=p[0]), pairs)), 9)[0]
    bandwidth = 3 * sum(pair[0].nbytes for pair in pairs) / adding
    return {
        "sweep, ms": 1e3 * sweep,
        "bytes, MB": size / 1e6,
        "bandwidth, GB/s": bandwidth / 1e9,
        "sweep / streaming": sweep * bandwidth / size,
    }


def halo_megabytes(store):
    """Return the bytes that all partitions receive in one sweep, by the number of them."""
    version, sizes = Version.open(store), {}
    for count in (2, 4, 8, 16, 32, 64):
        runs = equal_runs(len(version.blocks), count)
        rows = sum(Halo(version, runs, Peers(print, i, len(runs))).rows for i in range(len(runs)))
        sizes[len(runs)] = rows * (COLUMNS + 1) / 1e6
    return sizes


def main():
    warnings.filterwarnings("ignore", message="max_iter")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="fewer for a trial")
    nodes = parser.parse_args().nodes
    data, edges = mnist_1m(nodes), planted(nodes)
    given = pd.read_csv(data.labels)
    with common.work_folder() as name:
        folder = Path(name)
        model = dist_lp.fit(
            folder / "mnist",
            features=data.features,
            labels=data.labels,
            method="poisson",
            block_rows=15_625,
        )
        store = Store(folder / "mnist", 2**31)
        ours, summary = timed(lambda: model.recompute(keep_graph=True), 5)
        w = sp.csr_array(model.graph())
        system = script.poisson_system(w, given["id"].to_numpy(), given["label"].to_numpy())
        rows = [["dist-lp, threads", ours, summary.sweeps, 1.0]]
        seconds, (_, count) = timed(lambda: script.conjugate_gradients(*system, script.CORES))
        rows.append(["SciPy's conjugate gradients (target: 15)", seconds, count, seconds / ours])
        seconds, count = scikit_learn_seconds(store, w, given)
        rows.append(["LabelSpreading, scaled from 20 iterations", seconds, count, seconds / ours])
        sweep = sweep_against_bandwidth(store)
        dist_lp.fit(
            folder / "planted",
            edges=edges.edges,
            labels=edges.labels,
            method="poisson",
            block_rows=15_625,
        )
        halos = {
            "MNIST-1M": halo_megabytes(store),
            "Planted-1M": halo_megabytes(Store(folder / "planted", 2**31)),
        }
    common.print_table(["solver", "seconds", "sweeps", "times ours"], rows)
    common.print_table(list(sweep), [list(sweep.values())])
    common.print_table(
        ["MB a sweep, by workers", *map(str, halos["MNIST-1M"])],
        [[name, *sizes.values()] for name, sizes in halos.items()],
    )
    common.save_figures("solve", {"solvers": rows, "sweep": sweep, "halos": halos})


if __name__ == "__main__":
    main()
