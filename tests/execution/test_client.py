"""What a cluster's client holds and moves does not grow with the rows of a table."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.errors import InputError
from dist_lp.execution import remote
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.model import dictionary, id_index
from dist_lp.readers import row_values
from tests.text.tickets import stored_rows

SIZES = 1900, 5900  # from each, a sample takes about a thousand ids
ID_BYTES = 32
COLUMNS = list("abcdefgh")
QUICK = {"method": "zhou", "alpha": 0.9, "k": 5, "scale": "none"}
pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


@pytest.fixture
def moved(cluster, tmp_path, monkeypatch):
    """Return a function that gives the bytes of all results of tasks since its last call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dictionary, "range_count", lambda *_: 3)
    monkeypatch.setattr(id_index, "MOST_UNINDEXED", SIZES[0] // 2)
    values, sizes = remote._values, []

    def counted(outcomes):
        sizes.append(len(cloudpickle.dumps(results := values(outcomes), pickle.HIGHEST_PROTOCOL)))
        return results

    def taken():
        total = sum(sizes)
        sizes.clear()
        return total

    monkeypatch.setattr(remote, "_values", counted)
    with cluster.get_client():
        yield taken


def table_of(count):
    """Two far clouds, with long ids in no order, and a label on the first 20 rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(count, len(COLUMNS))), columns=COLUMNS)
    table.loc[::2, "a"] += 30
    table.insert(0, "id", ["n" + rng.bytes(ID_BYTES // 2).hex() for _ in range(count)])
    table["label"] = ["even", "odd"] * 10 + [""] * (count - 20)
    return table


def assert_flat(sizes):
    """A further row costs less than one int32."""
    assert sizes[1] - sizes[0] < 4 * (SIZES[1] - SIZES[0])


@pytest.mark.parametrize("with_edges", [False, True])
def test_the_ids_of_features_stay_on_the_workers(moved, with_edges):
    sizes = []
    for count in SIZES:
        (table := table_of(count)).to_csv("t.csv", index=False)
        edges = None
        if with_edges:
            ends = {
                "source": table["id"][2:].to_numpy(),
                "target": np.resize(table["id"][:2], count - 2),
            }
            pd.DataFrame(ends).to_csv(edges := "e.csv", index=False)
        model = dist_lp.fit(f"s{count}", features="t.csv", edges=edges, labels="t.csv", **QUICK)
        sizes.append(moved() + model.info().client_bytes)
    assert_flat(sizes)
    stored = stored_rows(f"s{count}").loc[table["id"]]
    np.testing.assert_allclose(stored, table[COLUMNS])


def test_repeated_ids_are_counted_in_all_ranges(moved):
    table = table_of(300)
    pd.concat([table, table[::10]]).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=f"row: '{min(table['id'][::10])[:60]}.* and 25 more"):
        dist_lp.fit("s", features="t.csv", labels="t.csv", **QUICK)


def test_a_job_a_diff_and_a_join_compare_on_the_workers(moved, tmp_path, monkeypatch):
    sizes = []
    for count in SIZES:
        (job := tmp_path / "job.toml").write_text(
            f'store = "s{count}"\ninputs = {{ features = "t.csv", labels = "t.csv" }}\n'
            'options = { method = "zhou", alpha = 0.9, k = 5, scale = "none" }'
        )
        (table := table_of(count)).to_csv("t.csv", index=False)
        run_job(read_job(job, Resources()))
        table.loc[500, COLUMNS] = table.loc[1, COLUMNS].to_numpy() + 1e-3
        table.drop(index=600).to_csv("t.csv", index=False)
        moved()
        record = run_job(read_job(job, Resources()))
        changes = (model := dist_lp.open(f"s{count}")).diff(1)
        sizes.append(moved())
        assert record["action"] == "update"
        assert changes.set_index("id")["new"][table["id"][500]] == "odd"
    assert_flat(sizes)
    held, concat = [], row_values.concat_ids
    monkeypatch.setattr(row_values, "concat_ids", lambda own: held.append(concat(own)) or held[-1])
    model.export("out.csv", join="t.csv")
    assert max(map(len, held)) <= 1000  # a sample of the table's ids
    found = pd.read_csv("out.csv", index_col="id")
    assert list(found.index) == list(model.ids())
    np.testing.assert_allclose(found["a"], table.set_index("id")["a"][found.index])


def test_cells_and_sketches_stay_on_the_workers(moved):
    """Wide rows cost the client only the few hundred that test the search."""
    sizes = []
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    for width in (8, 208):
        np.save("x.npy", rows @ np.random.default_rng(1).normal(size=(3, width)))
        labels = {0: "a", 1: "b"}
        model = dist_lp.fit(f"s{width}", features="x.npy", labels=labels, search="approx", **QUICK)
        sizes.append(moved() + model.info().client_bytes)
    assert sizes[1] - sizes[0] < 200 * 8 * 700
