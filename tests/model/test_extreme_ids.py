"""Ids at the ends of int64, and those that stand for the rows of a table of positives."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.errors import InputError
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

LEAST, LARGEST = -(2**63), 2**63 - 1
ROWS = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["x", "y"])


def rows_up_to(last):
    return ROWS.assign(id=[last - row for row in range(len(ROWS))])


@pytest.mark.parametrize("kind", ["features", "beside edges", "pu"])
def test_new_rows_are_numbered_up_to_the_largest_id_and_then_refused(kind, tmp_path):
    rows = rows_up_to(LARGEST - 3)
    ids = rows["id"].tolist()
    if kind == "pu":
        model = dist_lp.fit_pu(tmp_path, features=rows, positive_ids=ids[:8], prior=0.3)
    elif kind == "features":
        model = dist_lp.fit(tmp_path, features=rows, labels={ids[0]: "a"}, method="zhou")
    else:
        edges = [(row, row + 1) for row in range(len(ROWS) - 1)]
        model = dist_lp.fit(tmp_path, features=ROWS, edges=edges, labels={0: "a"}, method="zhou")
        model.update(add_nodes=rows[:1])
    model.update(add_nodes=ROWS[:3])
    assert model.get(LARGEST)["id"].tolist() == [LARGEST]
    version = model.version
    with pytest.raises(InputError, match="Give the new rows ids"):
        model.update(add_nodes=ROWS[:1])
    assert dist_lp.open(tmp_path).version == version


@pytest.mark.parametrize(
    "ids", [[LEAST, LEAST + 1, LEAST + 2], [LEAST, 0, LARGEST], [LARGEST - 2, LARGEST - 1, LARGEST]]
)
def test_edges_may_have_the_least_and_the_largest_id(ids, tmp_path):
    model = fit_poisson(tmp_path, edges=[ids[1:], ids[:2]], labels={ids[0]: "a"})
    assert model.ids().tolist() == ids
    assert model.get(ids)["label"].tolist() == ["a"] * 3


def test_rows_are_numbered_on_from_the_least_ids(tmp_path):
    rows = rows_up_to(LEAST + len(ROWS) - 1)
    model = dist_lp.fit(tmp_path, features=rows, labels={LEAST: "a"}, method="zhou")
    model.update(add_nodes=ROWS[:2])
    assert model.ids()[-3:].tolist() == [LEAST, LEAST + 30, LEAST + 31]


@pytest.mark.parametrize("spelling", [int, str])
def test_an_id_that_stands_for_a_positive_is_refused(spelling, tmp_path):
    rows = rows_up_to(-(2**62) + 1)
    rows["id"] = rows["id"].map(spelling)
    with pytest.raises(InputError, match="reserved"):
        dist_lp.fit_pu(tmp_path, unlabelled=rows, positives=ROWS[:8].assign(id=range(8)))
