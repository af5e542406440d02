"""What the benchmarks share: their data, measuring a process, and reporting figures."""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.datasets import ROOT, Dataset, cache_folder, data_folder, mnist_1m, planted
from dist_lp.execution.machine import core_count, memory_limit

__all__ = [
    "DIST_LP",
    "Dataset",
    "Run",
    "cache_folder",
    "choose_parts",
    "data_folder",
    "dist_lp",
    "export_accuracy",
    "fit",
    "fit_and_export",
    "mnist_1m",
    "planted",
    "print_table",
    "run_process",
    "save_figures",
    "timed",
    "work_folder",
]

DIST_LP = str(Path(sys.executable).with_name("dist-lp"))
_SUMMED = {"tasks", "client_bytes"}

# Linux starts a child's peak memory at its parent's. So a small process starts the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # resident; of the largest process, if the command starts others
    stdout: str
    stderr: str


def run_process(
    command: Sequence[object], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Run:
    """Run a whole process, with `env` added to the environment. It must succeed."""
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *words],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
        seconds, peak = figures.read().split()
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(float(seconds), int(peak) * unit, done.stdout, done.stderr)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(map(_cell, row)) + " |")
    print(flush=True)


def save_figures(name: str, figures: Any) -> Path:
    """Write build/bench/NAME.json: the figures, and the machine that gave them."""
    machine = {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cores": core_count(),
        "memory_bytes": memory_limit(),
    }
    path = ROOT / "build" / "bench" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    document = {"machine": machine, "figures": figures}
    path.write_text(json.dumps(document, indent=2, default=lambda value: value.tolist()) + "\n")
    return path


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median seconds of the calls, and the last one's result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def dist_lp(*words: object, baseline: Path | None = None) -> Run:
    """Run the command: this version's, or that of the checkout `baseline`."""
    return run_process([DIST_LP, *words], env={"PYTHONPATH": str(baseline)} if baseline else None)


def fit(data: Dataset, store: Path | str, *flags: object, baseline: Path | None = None) -> Run:
    """Fit by plain propagation, unless `flags` name another method."""
    source = ("--features", data.features) if data.features.exists() else ("--edges", data.edges)
    inputs = *source, "--labels", data.labels, "--method", "poisson"
    return dist_lp("fit", store, *inputs, "--json", *flags, baseline=baseline)


def fit_and_export(
    data: Dataset,
    folder: Path,
    *flags: object,
    out: str = "out.csv",
    method: str = "poisson",
    baseline: Path | None = None,
) -> Run:
    """Run `fit` and then `export` to `out` in `folder`. Returns their total time and higher peak.

    Its stdout is the fit's summary, with the export's `tasks` and `client_bytes` added in.
    """
    store = tempfile.mkdtemp(dir=folder)
    fitted = fit(data, store, "--method", method, *flags, baseline=baseline)
    export = dist_lp("export", store, f"{folder}/{out}", "--json", *flags, baseline=baseline)
    shutil.rmtree(store)
    summary, more = json.loads(fitted.stdout), json.loads(export.stdout)
    summary |= {name: summary[name] + more[name] for name in more.keys() & _SUMMED}
    summary["seconds"]["export"] = round(export.seconds, 3)
    peak = max(fitted.peak_bytes, export.peak_bytes)
    return Run(fitted.seconds + export.seconds, peak, json.dumps(summary), fitted.stderr)


def export_accuracy(data: Dataset, path: Path) -> float:
    """Read a CSV file, or a folder of Parquet files, a batch at a time."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.dataset

    truth, right, rows = np.load(data.truth), 0, 0
    table = pyarrow.dataset.dataset(path, format="parquet" if path.is_dir() else "csv")
    for ids, labels in table.to_batches(["id", "label"]):
        if not pa.types.is_integer(ids.type):
            ids = pc.utf8_ltrim(ids, "n").cast(pa.int64())
        right += np.count_nonzero(truth[ids.to_numpy()] == labels.fill_null(-1).to_numpy())
        rows += len(ids)
    return right / rows


def choose_parts(parser: argparse.ArgumentParser, parts: Sequence[str], usual: int) -> Any:
    """Parse the command line, whose words name parts. Without any, the `usual` first ones run."""
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"{min(unknown)} is none of {', '.join(parts)}")
    given.parts = given.parts or list(parts)[:usual]
    return given


def work_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for stores and exports, on the disk of the data."""
    return tempfile.TemporaryDirectory(dir=cache_folder())
