"""Every public data set is read as it is, with no warning."""

import pytest

import dist_lp
from dist_lp.operations.session import Planned, dry_run
from tests.readers.reading import reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
GRAPHS = {
    **{name: {} for name in ("cora", "citeseer", "pubmed", "facebook", "lastfm_asia", "actor")},
    **{name: {} for name in ("amazon_photo", "coauthor_cs", "minesweeper", "squirrel")},
    **{name: {} for name in ("amlsim", "bitcoin_otc", "wordnet")},
    "blogcatalog": {"multi_label": True},
    "com_dblp": {"multi_label": True},
    "dblp_four_area": {"bipartite": True},
    "us_counties": {"numeric": True},
}
TEXTS = {"text_column": "text", "embedder": "tfidf", "drop_columns": "split"}
LABELLED = {
    **{f"pu/{name}.npz": {} for name in ("mushrooms", "pageblocks", "connect-4", "shuttle")},
    **{f"pu/{name}.npz": {} for name in ("usps", "spambase")},
    **{f"features/{name}.npz": {} for name in ("coil100", "mnist", "secstr")},
    **{f"text/{name}.csv.gz": TEXTS for name in ("banking77", "clinc150", "agnews", "thucnews")},
    "raw/heart_scale": {},
    "raw/winequality-red.csv": {"label_column": "quality"},
    "raw/bank-marketing.csv.gz": {"label_column": "term deposit"},
    "raw/horse-colic.csv": {"label_column": 24},
    "tables/telco_churn.csv.gz": {"label_column": "Churn"},
    "tables/ames_housing.csv.gz": {"label_column": "SalePrice", "numeric": True},
    "tables/california_housing.csv.gz": {"label_column": "median_house_value", "numeric": True},
    "tables/employee_salaries.csv.gz": {"label_column": "current_annual_salary", "numeric": True},
}


@pytest.fixture
def nodes(tmp_path):
    """Read the inputs of a fit, and return how many nodes it plans for."""

    def planned(**arguments):
        token = dry_run.set(True)
        try:
            with pytest.raises(Planned) as stop:
                dist_lp.fit(tmp_path / "store", **arguments)
        finally:
            dry_run.reset(token)
        return stop.value.plan.nodes

    return planned


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(shared_data, nodes, name):
    folder = shared_data / "graphs" / name
    files = {"edges": folder / "edges.csv.gz", "labels": folder / "nodes.csv.gz"}
    assert nodes(**files, features=next(folder.glob("features.*"), None), **GRAPHS[name]) > 2700


@pytest.mark.parametrize("name", LABELLED)
def test_features_with_their_labels(shared_data, nodes, name):
    assert nodes(features=shared_data / name, labels=shared_data / name, **LABELLED[name]) >= 270


def test_labels_in_a_file_of_their_own(shared_data, nodes):
    stem = shared_data / "features" / "reuters21578"
    assert nodes(features=f"{stem}.npz", labels=f"{stem}_labels.csv") == 8293
    edges, people = (
        shared_data / f"raw/lotr-{name}.csv" for name in ("networks-id-3books", "ontology")
    )
    assert nodes(edges=edges, labels=people, label_column="subtype") == 75


@pytest.mark.parametrize(
    ("name", "count", "edges"),
    [
        ("karate.mtx", 34, 78),
        ("ca-GrQc.txt.gz", 5242, 28968),
        ("cora.cites", 2708, 5429),
        ("lotr-networks-id-3books.csv", 73, 1444),
        ("hongloumeng-relation.txt", 105, 188),
    ],
)
def test_edge_files(shared_data, name, count, edges):
    with reader() as opened:
        found = opened.edges(shared_data / "raw" / name)
    assert (len(found.ids), found.count) == (count, edges)
