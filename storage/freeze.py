"""Write the sample stores of the current format, each version's export beside them.

    python storage/freeze.py [--replace] [FOLDER]

The samples of a released format stand for users' stores: never replace them. Inputs are given in
memory, so that no path enters a manifest.
"""

import shutil
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import dist_lp
from dist_lp.model import id_index
from dist_lp.operations import erasure
from dist_lp.storage import chunks, garbage
from dist_lp.storage.manifest import FORMAT
from dist_lp.storage.store import Store


def blobs(rows, centres, seed):
    """Return points in the plane. Row i lies near centre i mod `centres`."""
    noise = np.random.default_rng(seed).normal(size=(rows, 2))
    return (noise + 3 * (np.arange(rows) % centres)[:, None]).round(2)


def features(store):
    """Text ids, scaling and cells, then an update that shares arrays and leaves an empty slot."""
    table = pd.DataFrame(blobs(26, 2, seed=0), columns=["x", "y"])
    table.insert(0, "id", ["007", "né", *(f"n{row}" for row in range(2, 26))])
    labels = {"007": "low", "né": "high", "n2": "low"}
    model = dist_lp.fit(
        store,
        features=table[:24],
        labels=labels,
        method="poisson",
        k=4,
        scale="standard",
        search="approx",
    )
    model.update(add_nodes=table[24:], remove_nodes=["n5"], add_labels={"n25": "high"})


def edges(store):
    """Two blocks, an unreached pair, a replaced column of scores, and a version that gc dropped."""
    path = [(node, node + 10, 1 + node % 3 / 2) for node in range(10, 100, 10)]
    model = dist_lp.fit(
        store, edges=[*path, (7, 8, 1.0)], labels={10: 0, 100: 1}, method="poisson", block_rows=8
    )
    model.add_labels({80: 1})
    model.gc(keep=1, grace_hours=0)


def keep_top(store):
    """Sparse features, numbered rows, and two scores kept of four."""
    points = csr_array(blobs(24, 4, seed=1).clip(0))
    labels = dict(enumerate("abcd"))
    dist_lp.fit(
        store, features=points, labels=labels, k=7, weights="binary", method="poisson", keep_top=2
    )


def pu(store):
    """The default method, with its forest."""
    positives, unlabelled = blobs(12, 1, seed=2), blobs(24, 2, seed=3)
    dist_lp.fit_pu(store, positives=positives, unlabelled=unlabelled, prior=0.5, k=4)


def two_paths(nodes):
    """Return the edges of a path of the even nodes and one of the odd nodes, joined at one end."""
    return [(0, 1), *((node, node + 2) for node in range(nodes - 2))]


@patch.object(erasure, "SMALL_STORE", 0)
def deltas(store):
    """Shards, an id index, and deltas of ids, ranks, W and F. The sizes are scaled down."""
    with patch.object(chunks, "CHUNK_BYTES", 64), patch.object(id_index, "MOST_UNINDEXED", 1):
        labels = {node: node % 2 for node in range(0, 320, 5)}
        model = dist_lp.fit(store, edges=two_paths(320), labels=labels, method="poisson", alpha=0.5)
        model.update(add_edges=[(1000, 100, 2.5), (1001, 1000, 1.0)], remove_nodes=[319])
        model.update(add_edges=[(201, 207)], add_labels={1001: 1})
        garbage.collect(Store(store), keep=1)  # `gc` would also erase node 319, and fold the deltas


def tags(store):
    """Several labels to a node."""
    labels = pd.DataFrame({"id": [0, 0, 1, 2], "label": list("abbc")})
    dist_lp.fit(store, edges=two_paths(12), labels=labels, method="poisson", multi_label=True)


def prior(store):
    """Another model's scores."""
    scores = pd.DataFrame({"id": range(12), "a": [0.8, 0.3] * 6, "b": [0.2, 0.7] * 6})
    dist_lp.fit(
        store,
        edges=two_paths(12),
        labels={0: "a", 1: "b"},
        prior_scores=scores,
        method="zhou",
        alpha=0.8,
    )


def two_sided(store):
    """Sources and targets that have the same numbers."""
    edges = [(node, target) for node in range(8) for target in (node // 2, node // 2 + 1)]
    dist_lp.fit(store, edges=edges, labels={0: "a", 7: "b"}, method="poisson", bipartite=True)


def learned(store):
    """Features beside edges that say nothing of the classes, so that learned models win."""
    path = [(node, node + 1) for node in range(79)]
    labels = {node: "ab"[node % 2] for node in range(40)}
    dist_lp.fit(store, edges=path, features=blobs(80, 2, seed=4), labels=labels)


def numbers(store):
    """Numeric labels, with features and edges."""
    points = blobs(80, 2, seed=5)
    labels = dict(enumerate(points[:40].sum(axis=1)))
    dist_lp.fit(store, edges=two_paths(80), features=points, labels=labels, numeric=True)


def text(store):
    """Texts beside a number, embedded by tf-idf, and then one more."""
    topics = "my card was stolen", "what is the exchange rate"
    texts = [f"{topics[row % 2]} {'on day ' * (row % 3)}{row}" for row in range(13)]
    table = pd.DataFrame({"id": range(13), "text": texts, "size": blobs(13, 1, seed=6)[:, 0]})
    options = {"text_column": "text", "embedder": "tfidf", "k": 3}
    model = dist_lp.fit(store, features=table[:12], labels={0: "card", 1: "rate"}, **options)
    model.add_nodes(table[12:])
    model.gc(keep=1, grace_hours=0)


def pu_graph(store):
    """Positives among the nodes of a graph, and then one more."""
    model = dist_lp.fit_pu(store, edges=two_paths(40), positive_ids=range(10, 30, 4), prior=0.4)
    model.update(add_positives=[32])
    model.gc(keep=1, grace_hours=0)


def table(store):
    """A raw table, with an id, money, a date, a category, gaps and its own labels."""
    rows = np.arange(90)
    columns = {
        "customer_id": [f"C{row:03}" for row in rows],
        "paid": [None if row % 11 == 0 else f"${900 + 200 * (row % 2) + row:,}.50" for row in rows],
        "joined": np.datetime64("2024-01-01") + 3 * rows,
        "plan": [("basic", "plus", "pro")[row % 3] for row in rows],
        "left": [("no", "yes")[row % 2] if row < 60 else None for row in rows],
    }
    dist_lp.fit(store, features=pd.DataFrame(columns), label_column="left", k=4)


def links(store):
    """Edges with directions, two kinds and an amount."""
    edges = pd.DataFrame(two_paths(60), columns=["source", "target"]).assign(kind="pays")
    others = pd.DataFrame({"source": range(59), "target": range(1, 60), "kind": "calls"})
    edges = pd.concat([edges, others], ignore_index=True)
    labels = {node: "ab"[node % 2] for node in range(30)}
    dist_lp.fit(store, edges=edges.assign(amount=edges["source"] % 7 + 0.5), labels=labels)


def unlabelled(store):
    """Features without any label."""
    dist_lp.fit(store, features=blobs(24, 2, seed=7), k=4)


def names(store):
    """Texts with the names of their classes, and no label."""
    topics = "my card was stolen", "what is the exchange rate"
    texts = pd.DataFrame({"text": [f"{topics[row % 2]} {row}" for row in range(12)]})
    options = {"text_column": "text", "embedder": "tfidf", "k": 3}
    dist_lp.fit(store, features=texts, class_names=["stolen_card", "exchange_rate"], **options)


def pu_negatives(store):
    """Known positives, and known negatives of which one came from an update."""
    known = {"positive_ids": range(0, 24, 2), "negative_ids": [1, 3]}
    model = dist_lp.fit_pu(store, features=blobs(48, 2, seed=8), **known, prior=0.4, k=4)
    model.update(add_negatives=[5])
    model.gc(keep=1, grace_hours=0)


SAMPLES = (
    features,
    edges,
    keep_top,
    pu,
    deltas,
    tags,
    prior,
    two_sided,
    learned,
    numbers,
    text,
    pu_graph,
    table,
    links,
    unlabelled,
    names,
    pu_negatives,
)


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite samples that exist.")
def freeze(folder, replace):
    folder = folder or Path(__file__).parent / "frozen" / f"format-{FORMAT}"
    for make in SAMPLES:
        name = make.__name__.replace("_", "-")
        store = folder / name
        if store.exists():
            if not replace:
                raise click.UsageError(f"{store} exists. Give --replace if it was never released.")
            shutil.rmtree(store)
        make(store)
        kept = [entry.version for entry in dist_lp.open(store).history() if entry.kept]
        for version in kept:
            out = folder / f"{name}.{version}.csv"
            has_scores = make not in (pu, pu_graph, pu_negatives, numbers, tags, unlabelled)
            dist_lp.open(store, at=version).export(out, scores=has_scores)


if __name__ == "__main__":
    freeze()
