"""The order of rows that lie in many blocks, against sorting them all."""

import numpy as np
import pytest

import dist_lp
from dist_lp.execution.plan import Shape, plan_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.methods.pu.ranking import Ranking
from dist_lp.methods.pu.split import stored_given

ROWS = 300


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(ROWS, 2))
    options = {"prior": 0.3, "method": "ot", "block_rows": 64}
    store = tmp_path_factory.mktemp("store")
    return dist_lp.fit_pu(store, features=rows, positive_ids=range(20), **options)._version


@pytest.mark.parametrize(
    "levels", [None, [0.0, -0.0], [-2.5, -2.5 - 1e-12, -1e-300, 0, 1, 1 + 1e-9]]
)
def test_the_cut_the_best_rows_and_a_rank_are_those_of_a_sort(version, levels, monkeypatch):
    monkeypatch.setattr("dist_lp.methods.pu.ranking._MOST_SORTED", 3)
    random, given = np.random.default_rng(0), stored_given(version)
    values = random.normal(size=(2, ROWS)) if levels is None else random.choice(levels, (2, ROWS))
    keys = np.vstack([values, random.permutation(ROWS)])
    ranking = Ranking(version, given, lambda rows: keys[:, rows.slots])
    work = Work(version.store, Runtime(1, 2**30), plan_memory(Shape(ROWS, 8), 2**30, 1, 64))
    order = sorted(set(range(ROWS)) - set(given.slots), key=lambda slot: tuple(-keys[:, slot]))
    for count in (0, 1, 70, 200, len(order) - 1):
        assert list(cut := ranking.cut(work, count)) == list(keys[:, order[count]])
        assert ranking.count_ahead(work, cut) == count
        assert list(ranking.first(count + 1, work)) == order[: count + 1]
