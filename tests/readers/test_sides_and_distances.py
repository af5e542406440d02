"""`--bipartite` and `--distances`, from a fit to its updates, jobs and exports."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import dist_lp
from dist_lp.cli import main
from dist_lp.errors import InputError, OptionError
from tests.readers.reading import ids
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings(
    "error::dist_lp.errors.DistLPWarning",
    "ignore:All labels name one class",  # some of these fits have one label
)
RATINGS = "userId,movieId\n1,2\n2,1\n2,3\n3,3\n"  # user 1 and movie 2 are apart from the rest
EXPECTED = {
    ("source", 1): "x",
    ("source", 2): "y",
    ("source", 3): "y",
    ("target", 1): "y",
    ("target", 2): "x",
    ("target", 3): "y",
}


def by_side(table):
    assert table.columns[-1] == "side"
    return table.set_index(["side", "id"])["label"].to_dict()


def answers(model):
    return by_side(model.predictions().compute())


def run(*words):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, words)))


def weights(model):
    return {(a, b): w for a, b, w in model.edges().compute().itertuples(index=False)}


def test_every_way_of_naming_a_side(write, tmp_path):
    store, given = tmp_path / "store", {"edges": write(RATINGS), "bipartite": True}
    mixed = pd.DataFrame({"id": [1, 1], "side": ["source", "Target"], "label": ["x", "y"]})
    for more in (
        {"labels": {1: "x", 2: "y"}},
        {"labels": {2: "x", 1: "y"}, "label_side": "target"},
        {"labels": {1: "x", "target:1": "y"}},
        {"labels": mixed},
        {"labels": ["x", "y", None], "edges": sp.csr_array([[0, 1, 0], [1, 0, 1], [0, 0, 1]])},
    ):
        found = answers(fit_poisson(store, **given | more))
        shift = isinstance(more["labels"], list)
        assert {(side, n + shift): label for (side, n), label in found.items()} == EXPECTED
    with pytest.raises(InputError, match="Write source or target"):
        fit_poisson(store, labels=mixed.assign(side="user"), **given)


def test_a_two_sided_store_from_fit_to_export(write, tmp_path):
    edges = write("% bip unweighted\n1 2\n2 1\n2 3\n3 3\n")
    model = fit_poisson(tmp_path / "store", edges=edges, labels={1: "x", 2: "y"})
    model.export(tmp_path / "out.parquet")
    assert by_side(pd.read_parquet(tmp_path / "out.parquet")) == EXPECTED
    assert model.evaluate(tmp_path / "out.parquet")["accuracy"] == 1
    assert (model.explain(1)["label"], model.explain("target:1")["label"]) == ("x", "y")
    titles = write(
        "id,side,title\n" + "".join(f"{n},{side},{side[0]}{n}\n" for side, n in EXPECTED), "titles"
    )
    model.export(tmp_path / "joined.csv", join=titles)
    assert list(pd.read_csv(tmp_path / "joined.csv")["title"]) == [
        "s1",
        "s2",
        "s3",
        "t1",
        "t2",
        "t3",
    ]
    model.update(add_edges=[(3, 2), (1, 4)], remove_edges=[(1, 2)])
    assert answers(model) == EXPECTED | {("target", 2): "y", ("target", 4): "x"}
    run("diff", tmp_path / "store", 1, 2, "--out", tmp_path / "diff.csv")
    assert (tmp_path / "diff.csv").read_text() == "id,old,new,side\n2,x,y,target\n"
    model.update(add_edges=[(1, "new")], remove_nodes=["target:4"])
    assert answers(model)["target", "new"] == answers(model)["source", "1"] == "x"


def test_an_update_cannot_change_the_sides(tmp_path):
    model = fit_poisson(tmp_path / "store", edges=[(1, 2)], labels={1: "x"})
    with pytest.raises(InputError, match="without --bipartite"):
        model.update(add_edges=[(1, 3)], bipartite=True)


def test_authors_and_papers(shared_data, tmp_path):
    folder = shared_data / "graphs/dblp_four_area"
    given = {"edges": folder / "edges.csv.gz", "labels": folder / "nodes.csv.gz"}
    table = fit_poisson(tmp_path / "store", bipartite=True, **given).predictions().compute()
    assert table["side"].value_counts().to_dict() == {"source": 14475, "target": 14376}


@pytest.mark.parametrize(
    ("options", "weigh"),
    [
        ({}, lambda d: np.exp(-(d**2) / np.mean([0, 0.2**2, 0.6**2]))),
        ({"weights": "rbf", "gamma": 2}, lambda d: np.exp(-2 * d**2)),
        ({"weights": "cosine"}, lambda d: 1 - d),
        ({"weights": "binary"}, lambda d: 1),
    ],
)
def test_distances_become_weights_in_fits_and_updates(write, tmp_path, options, weigh):
    edges = write("source,target,distance\n1,2,0\n2,3,0.2\n3,4,0.6\n")
    model = fit_poisson(tmp_path / "store", edges=edges, labels={1: "x"}, distances=True, **options)
    model.update(add_edges=[(4, 5, 0.4)], remove_edges=[(3, 4)])
    assert weights(model) == pytest.approx({(1, 2): 1, (2, 3): weigh(0.2), (4, 5): weigh(0.4)})
    with pytest.raises(InputError, match="column of distances"):
        model.add_edges([(5, 6)])
    with pytest.raises(OptionError, match="not the distances"):
        model.recompute(gamma=7)


def test_a_dense_matrix_of_distances_gives_the_graph_of_the_features(tmp_path):
    points = np.random.default_rng(0).normal(size=(60, 3))
    given = {"labels": {0: "x", 1: "y"}, "k": 4, "weights": "rbf", "gamma": 0.5}
    model = fit_poisson(tmp_path / "edges", edges=cdist(points, points), distances=True, **given)
    expected = weights(fit_poisson(tmp_path / "features", features=points, **given))
    assert weights(model) == pytest.approx(expected, rel=1e-4)


def test_a_job_updates_two_sided_distances(write, tmp_path):
    rows = "a,b,distance\n" + "".join(f"{n},{n + k},{1 + k}\n" for n in range(20) for k in (0, 1))
    write("id,label\n0,x\n19,y\n", "labels.csv")
    job = write(
        'store = "store"\n[inputs]\nedges = "edges.csv"\nlabels = "labels.csv"\n'
        '[options]\nbipartite = true\ndistances = true\n[export]\npath = "out.csv"\n',
        "job.toml",
    )
    for more in ("", "0,99,1\n"):
        write(rows + more, "edges.csv")
        run("run", job)
    model = dist_lp.open(tmp_path / "store")
    assert model.info()["operation"] == "update"
    assert weights(model)["source:0", "target:99"] == weights(model)["source:0", "target:0"]
    assert by_side(pd.read_csv(tmp_path / "out.csv"))["target", 99] == "x"


@pytest.mark.parametrize(("last", "first"), [("7", "target:0"), ("other", "target:0.0")])
def test_sided_ids_are_numbers_only_if_those_of_every_chunk_are(write, last, first):
    rows = "".join(f"{row}.0,Target\n" for row in range(40_000))
    listed = ids(write(f"id,side\n{rows}{last},source\n"), memory=2**24, bipartite=True)
    assert (listed[0], listed[-1]) == (first, f"source:{last}")
