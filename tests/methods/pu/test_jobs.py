"""PU jobs follow their inputs by updates, and end up with a fresh fit's answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dist_lp
from tests.jobs.test_jobs import Site
from tests.methods.pu.test_graphs import KNOWN, communities, edge_table, scores
from tests.methods.pu.test_updates import rows


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.options = {"prior": 0.25}
    return site


def assert_does(site, action, **inputs):
    site.save(**inputs)
    record = site.run()
    assert record["action"] == action, record["reason"]
    paths = {name: site.folder / file for name, file in site.inputs.items()}
    fresh = scores(dist_lp.fit_pu(site.folder / "fresh", **paths, **site.options))
    found = pd.read_csv(site.out, index_col="id")["score"].sort_index()
    assert list(found.index) == list(fresh.index)
    assert_allclose(found, fresh, atol=1e-3)


def ids(values):
    return pd.DataFrame({"id": values})


def test_a_job_on_edges(site):
    edges = edge_table(communities())
    assert_does(site, "fit", edges=edges[10:], positive_ids=ids(KNOWN))
    assert_does(site, "update", positive_ids=ids([*KNOWN[1:], 70]))
    assert_does(site, "update", negative_ids=ids([200, 201, 202]))
    assert_does(site, "update", negative_ids=ids([200, 201, 300]))
    assert_does(site, "update", edges=edges[:-10])
    assert_does(site, "none", edges=edges[:-10][::-1])


def test_a_job_keeps_the_negatives_that_an_update_gave(site):
    edges = edge_table(communities())
    assert_does(site, "fit", edges=edges, positive_ids=ids(KNOWN))
    dist_lp.open(site.store).update(add_negatives=[60, 61])
    site.save(edges=edges[5:])
    assert site.run()["negatives"] == 2
    site.options["prior"] = 0.2
    assert (site.run()["action"], dist_lp.open(site.store).info().negatives) == ("fit", 2)


def test_a_job_on_features(site):
    features, truth = rows(200)
    table = pd.DataFrame(features, columns=list("abcd")).assign(id=range(200))
    known = np.flatnonzero(truth)[3:30]
    site.options |= {"method": "ot", "scale": "none"}
    assert_does(site, "fit", features=table[:190], positive_ids=ids(known))
    table.loc[known[0], "a"] += 1
    assert_does(site, "update", features=table[2:], positive_ids=ids(known[:-2]))
    site.options["prior"] = 0.2
    assert_does(site, "fit")


def test_a_job_on_two_tables(site):
    unlabelled, positives = rows(200)[0], rows(40, 1, prior=1)[0]
    site.options |= {"method": "ot", "scale": "none"}
    assert_does(site, "fit", unlabelled=unlabelled[:190], positives=positives[:35])
    assert_does(site, "update", unlabelled=unlabelled, positives=positives)
    assert_does(site, "update", positives=np.delete(positives, 36, axis=0))
