"""Edges with directions, kinds, amounts and times: their table, and what is derived from it."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.errors import InputError
from dist_lp.features.of_edges import edge_feature_names, edge_features
from dist_lp.graph.blocks import edges_at
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.model.nodes import ids_at, input_order
from dist_lp.model.selection import Selection
from tests.workloads import assert_same_model, fit_poisson

LABELS = {0: "a", 1: "b", 2: "a", 3: "b"}


def payments(nodes=300, count=1500, seed=0):
    random = np.random.default_rng(seed)
    edges = pd.DataFrame(random.integers(0, nodes, (count, 2)), columns=["source", "target"])
    edges["kind"] = random.choice(["card", "wire", "cash"], count, p=[0.6, 0.3, 0.1])
    edges["amount"] = np.where(random.random(count) < 0.05, np.nan, random.normal(9, 9, count))
    edges["time"] = random.integers(1, 99, count)
    edges = pd.concat([edges, edges[:100], edges[:50].assign(time=7)], ignore_index=True)
    return edges[edges.source != edges.target].reset_index(drop=True)


def features_of(model):
    version = model._version
    slots = input_order(version)
    rows, names = edge_features(Selection(version, slots)), edge_feature_names(version.edge_schema)
    return (
        pd.DataFrame(rows, ids_at(version, slots).to_pylist(), names)
        .sort_index()
        .sort_index(axis=1)
    )


def weights_of(model):
    version = model._version
    slots = input_order(version)
    rows, others, weights = edges_at(version, slots)
    ends = (ids_at(version, end).to_pylist() for end in (slots[rows], others))
    return dict(zip(zip(*ends, strict=True), weights, strict=True))


def assert_same_edges(model, expected):
    assert weights_of(model) == weights_of(expected)
    pd.testing.assert_frame_equal(features_of(model), features_of(expected), atol=1e-3)


def test_the_features_are_those_of_a_group_by(tmp_path, executor):
    edges = payments()
    edges.to_csv(tmp_path / "e.csv", index=False)
    model = fit_poisson(tmp_path / "s", edges=tmp_path / "e.csv", labels=LABELS, block_rows=128)
    wanted = {}
    for way, end, other in (("out", "source", "target"), ("in", "target", "source")):
        groups = edges.groupby(end)
        columns = {"edges": groups.size(), "distinct partners": groups[other].nunique()}
        columns |= {"sum of amount": groups.amount.sum(), "mean amount": groups.amount.mean()}
        columns |= {"least amount": groups.amount.min(), "largest amount": groups.amount.max()}
        columns |= {"first time": groups.time.min(), "last time": groups.time.max()}
        columns |= {f"{k} edges": own.groupby(end).size() for k, own in edges.groupby("kind")}
        wanted |= {f"{name} {way}": column for name, column in columns.items()}
    wanted = pd.DataFrame(wanted).fillna(0).sort_index().sort_index(axis=1)
    pd.testing.assert_frame_equal(features_of(model), wanted, check_dtype=False, atol=1e-3)
    plain = fit_poisson(tmp_path / "p", edges=edges[["source", "target"]], labels=LABELS)
    assert weights_of(model) == weights_of(plain)


@pytest.mark.parametrize("more", [{}, {"weight": 2.0}, {"value": 2.0}, {"Type": "undirected"}])
def test_a_plain_graph_stores_no_links(tmp_path, more):
    edges = payments()[["source", "target"]].assign(**more)
    assert not fit_poisson(tmp_path, edges=edges, labels=LABELS)._version.column("links")


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["kind", "amount", "time"], {}),
        (["kind", "weight"], {"duplicates": "sum"}),
        ([], {"directed": True}),
    ],
)
def test_updates_and_a_rebuild_equal_a_fresh_fit(tmp_path, columns, options):
    edges = payments(count=600).assign(weight=lambda own: own.time / 4)
    edges = edges[["source", "target", *columns]]
    options = {"labels": LABELS, "block_rows": 128, "nodes": range(300), **options}
    model = fit_poisson(tmp_path / "s", edges=edges[:-200], **options)
    model.update(add_edges=edges[-200:-3])
    more = pd.concat([edges[-3:], edges[:1].assign(target=1000)])
    model.update(add_edges=more, remove_edges=edges[300:310], remove_nodes=[gone := 299])
    edges = pd.concat([edges.drop(range(300, 310)), more[-1:]])
    edges = edges[(edges.source != gone) & (edges.target != gone)]
    fresh = fit_poisson(tmp_path / "f", edges=edges, **options | {"nodes": range(299)})
    assert_same_edges(model, fresh)
    assert_same_model(tmp_path / "s", tmp_path / "f")
    model.recompute()
    assert_same_edges(model, fresh)
    model.verify()


def test_a_row_removes_the_edges_that_agree_with_it(tmp_path):
    rows = [(0, 1, "x", 5), (0, 1, "x", 5), (0, 1, "y", 6), (0, 1, "y", 7), (1, 0, "x", 5)]
    rows += [(2, 3, "x", 1), (2, 3, "y", 2), (2, 0, "y", 2)]
    edges = pd.DataFrame(rows, columns=["source", "target", "kind", "amount"])
    model = fit_poisson(tmp_path / "s", edges=edges, labels=LABELS)
    with pytest.raises(InputError, match="direction, kind or amount must match"):
        model.update(remove_edges=[(3, 2)])
    with pytest.raises(InputError, match=r"lacks columns .* 'kind', 'amount'"):
        model.update(add_edges=[(3, 2)])
    model.update(remove_edges=edges[:1])
    model.update(remove_edges=edges.iloc[2:3, :3])
    model.update(remove_edges=[(2, 3)], add_edges=(new := edges[5:6].assign(kind="z")))
    model.update(add_edges=edges[2:3])
    rest = pd.concat([edges.iloc[[1, 2, 4, 7]], new])
    assert_same_edges(model, fit_poisson(tmp_path / "f", edges=rest, labels=LABELS))


def test_a_second_kind_is_not_merged_with_the_only_one(tmp_path):
    edges = payments()[["source", "target"]].assign(type="friend")
    model = fit_poisson(tmp_path, edges=edges[:-2], labels=LABELS)
    model.update(add_edges=edges[-2:])
    with pytest.raises(InputError, match="keeps no kinds"):
        model.update(add_edges=edges[-2:].assign(type="spam"))
    with pytest.raises(InputError, match="keeps no directions"):
        model.update(add_edges=edges[-2:], directed=True)


def test_a_job_updates_what_changed_in_the_table(tmp_path):
    edges = payments()
    pd.Series(LABELS).rename_axis("id").rename("label").to_csv(tmp_path / "labels.csv")
    job = tmp_path / "job.toml"
    job.write_text(
        'store = "s"\n[inputs]\nedges = "e.csv"\nlabels = "labels.csv"\n'
        '[options]\nmethod = "poisson"\nblock_rows = 128\n'
    )

    def run(table):
        table.to_csv(tmp_path / "e.csv", index=False)
        return run_job(read_job(job, Resources()))["action"]

    assert run(edges) == "fit"
    assert run(edges[::-1]) == "none"
    edges.loc[0, "amount"], edges.loc[1, "kind"], edges.loc[2, "target"] = 1e6, "cash", 777
    edges = edges[(edges.source != 50) & (edges.target != 50)]
    assert run(edges) == "update"
    fresh = fit_poisson(tmp_path / "f", edges=edges, labels=LABELS)
    assert_same_edges(dist_lp.open(tmp_path / "s"), fresh)
    assert run(edges.drop(columns="time")) == "fit"


@pytest.mark.parametrize(
    "cells",
    [
        ["1200.5,2024-02-01", "-3,2024-02-13"],
        ['"$1,200.50",01/02/2024', "($3.00),13/02/2024"],
        ['"1.200,50 €",2/1/2024', "-3 €,2/13/2024"],
        ["1200.5,1 Feb 2024", "-3,13 Feb 2024"],
    ],
)
def test_amounts_and_dates_are_read_as_people_write_them(tmp_path, cells):
    path = tmp_path / "e.csv"
    path.write_text(
        f"tx_id,from,to,sum,on,is_fraud\n7,0,1,{cells[0]},0\n8,0,2,{cells[1]},1\n9,0,3,,,0\n"
    )
    row = features_of(fit_poisson(tmp_path / "s", edges=path, labels=LABELS)).loc[0]
    assert (row["largest sum out"], row["least sum out"], row["edges out"]) == (1200.5, -3, 3)
    assert row["last on out"] - row["first on out"] == 12 * 86_400
    assert not any("fraud" in name or "tx_id" in name for name in row.index)


def test_dates_in_an_unknown_order_are_refused(tmp_path):
    edges = pd.DataFrame({"source": [0, 2], "target": [1, 3], "date": ["1/2/2024", "1/3/2024"]})
    with pytest.raises(InputError, match="--date-order"):
        fit_poisson(tmp_path, edges=edges, labels=LABELS)
    model = fit_poisson(tmp_path, edges=edges, labels=LABELS, date_order="day-first")
    model.update(add_edges=edges[1:].assign(source=0))
    row = features_of(model).loc[0]
    assert row["last date out"] - row["first date out"] == 29 * 86_400
    assert "first date out" not in features_of(
        fit_poisson(tmp_path, edges=edges, labels=LABELS, drop_columns="date", directed=True)
    )


def test_dropped_columns_may_be_of_the_edges_or_of_the_features(tmp_path):
    edges = payments().assign(weight=2.0, type=np.arange(len(payments())) % 2).drop(columns="kind")
    features = pd.DataFrame(np.eye(300, 3), columns=["height", "weight", "time"])
    given = {"edges": edges, "labels": LABELS, "kind_column": "none"}
    for own, dropped in ((features, "amount,weight,time"), (features.to_numpy(), "amount,time")):
        version = fit_poisson(tmp_path, features=own, drop_columns=dropped, **given)._version
        assert version.edge_schema.is_plain and version.edge_schema.weighted
        assert version.schema.columns == (1 if own is features else 3)
    with pytest.raises(InputError, match="no column 'amout'"):
        fit_poisson(tmp_path, drop_columns="amout", **given)


def test_a_value_beside_a_time_is_no_weight_in_an_update_either(tmp_path):
    edges = payments().rename(columns={"amount": "value"})
    model = fit_poisson(tmp_path, edges=edges[:-9], labels=LABELS, drop_columns="value")
    model.update(add_edges=edges[-9:])
    assert set(weights_of(model).values()) == {1}
