"""A warning must be rare: public data sets that are read rightly give none."""

import pytest

from dist_lp.config.propagation import SolveOptions
from tests.readers.reading import reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
GRAPHS = [
    *("cora", "citeseer", "pubmed", "facebook", "lastfm_asia", "blogcatalog", "com_dblp"),
    *("amazon_photo", "coauthor_cs", "minesweeper", "actor", "dblp_four_area", "us_counties"),
]


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(shared_data, name):
    folder = shared_data / "graphs" / name
    with reader(bipartite=name == "dblp_four_area") as opened:
        kind = SolveOptions(**{"numeric" if name == "us_counties" else "multi_label": True})
        labels = opened.labels(folder / "nodes.csv.gz", kind=kind)
        assert opened.edges(folder / "edges.csv.gz", extra_ids=labels.listed).count > 4000
        for path in folder.glob("features.*"):
            assert opened.features(path).rows == len(labels.listed)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            (f"pu/{name}.npz", {})
            for name in ("mushrooms", "pageblocks", "connect-4", "shuttle", "usps", "spambase")
        ),
        *((f"features/{name}.npz", {}) for name in ("coil100", "mnist", "secstr")),
        ("raw/winequality-red.csv", {"label_column": "quality"}),
        ("raw/bank-marketing.csv.gz", {"label_column": "term deposit", "categorical": "auto"}),
        ("raw/horse-colic.csv", {"label_column": 24, "missing": "mean"}),
    ],
)
def test_features_with_their_labels(shared_data, name, options):
    path = shared_data / name
    with reader(**options) as opened:
        assert opened.features(path, labels=path).rows > 250
        assert len(opened.labels(path).ids) > 250


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("karate.mtx", 34),
        ("ca-GrQc.txt.gz", 5242),
        ("cora.cites", 2708),
        ("lotr-networks-id-3books.csv", 73),
    ],
)
def test_edge_files(shared_data, name, nodes):
    with reader() as opened:
        assert len(opened.edges(shared_data / "raw" / name).ids) == nodes


@pytest.mark.parametrize(
    "name",
    [
        "text/banking77.csv.gz",
        "text/clinc150.csv.gz",
        "text/agnews.csv.gz",
        "features/reuters21578_labels.csv",
    ],
)
def test_label_files(shared_data, name):
    with reader() as opened:
        assert len(opened.labels(shared_data / name).ids) > 7000
