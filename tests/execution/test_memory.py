"""Whole commands under small budgets, as processes whose peak memory is measured."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.testing import assert_array_equal

from benchmarks.common import run_process
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.scratch import Spill
from dist_lp.propagation import engine, shares
from tests.workloads import POISSON, assert_same_model, command, fit_poisson, planted


def peak_of(budget, *words):
    """Return a command's summary and peak. A first run compiles, which the plan leaves out."""
    run = run_process(command(*words, "--memory", budget, "--json"))
    if "Compiling" in run.stderr:
        return peak_of(budget, *words)
    return json.loads(run.stdout), run.peak_bytes


def test_a_whole_fit_and_its_export_stay_within_the_budget(tmp_path):
    """Without a budget, the same fit peaks far above this one."""
    nodes, budget, random = 1_000_000, 400_000_000, np.random.default_rng(0)
    sources = random.integers(nodes, size=4 * nodes)
    targets = (sources + 10 * random.integers(1, nodes // 10, len(sources))) % nodes
    pq.write_table(pa.table({"source": sources, "target": targets}), tmp_path / "edges.parquet")
    known = sources[:20_000]
    labels = pd.DataFrame({"id": known, "label": known % 10}).drop_duplicates()
    labels.to_csv(tmp_path / "labels.csv", index=False)
    inputs = ["--edges", tmp_path / "edges.parquet", "--labels", tmp_path / "labels.csv"]
    summary, peak = peak_of(budget, "fit", tmp_path / "store", *inputs, *POISSON, "--alpha", 0.5)
    assert summary["converged"]
    assert peak < budget
    assert peak_of(budget, "export", tmp_path / "store", f"{tmp_path}/out/")[1] < budget
    rows = pd.read_parquet(tmp_path / "out").dropna()
    assert len(rows) > 0.99 * nodes
    assert_array_equal(rows["label"], rows["id"] % 10)


def test_long_ids_in_parquet_stay_within_the_budget(tmp_path):
    ids = pa.array([f"{number:01000}" for number in range(2000)])
    ends = np.random.default_rng(0).integers(2000, size=(2, 200_000))
    columns = [pa.DictionaryArray.from_arrays(side, ids) for side in ends]
    pq.write_table(
        pa.table(columns, ["source", "target"]), tmp_path / "e.parquet", store_schema=False
    )
    (tmp_path / "labels.csv").write_text(f"id,label\n{ids[0]},a\n{ids[1]},b\n")
    inputs = ["--edges", tmp_path / "e.parquet", "--labels", tmp_path / "labels.csv"]
    summary, peak = peak_of(500_000_000, "fit", tmp_path / "store", *inputs, *POISSON)
    assert summary["nodes"] == 2000
    assert peak < 500_000_000


def test_a_spilled_solve_equals_one_in_memory(tmp_path, monkeypatch, executor):
    method = "harmonic" if executor is None else "poisson"
    edges, labels = planted(6000)
    inputs = {"edges": edges, "labels": labels, "method": method, "block_rows": 256, "alpha": 0.9}
    fit_poisson(tmp_path / "expected", **inputs)
    # Two copies of four columns do not fit, and one does.
    free = 425_000 if executor is None else 450_000
    plan = type("Tight", (MemoryPlan,), {"free_in_solve": free})
    run, spilled = engine.run_partitions, []

    def tight(work, operator, rhs, function, *arguments, **keywords):
        def noting(partition, columns):
            return function(partition, columns), partition.spilled

        work = replace(work, plan=plan(**vars(work.plan) | {"threads": 1}))
        version, [results] = run(work, operator, rhs, noting, *arguments, **keywords)
        spilled.append([flag for _, flag in results])
        return version, [[result for result, _ in results]]

    monkeypatch.setattr(engine, "run_partitions", tight)
    monkeypatch.setattr(shares, "SHARE_ENTRIES", 1)
    fit_poisson(tmp_path / "store", **inputs)
    assert spilled[0] == [True] * (1 if executor is None else 2)
    assert_same_model(tmp_path / "store", tmp_path / "expected")


def test_released_pages_keep_their_values():
    spill = Spill()
    array = spill.zeros("a", (3000, 4), np.float32)
    array[::7] = 5
    spill.release()
    assert array.sum() == 5 * 4 * 429
