"""Brute force in float64, and readers that put a store's lists and graph in input order."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dist_lp.graph.blocks import read_graph
from dist_lp.model.nodes import input_order
from dist_lp.neighbours.build import build_lists
from dist_lp.neighbours.index import read_lists
from dist_lp.neighbours.weights import build_graph
from dist_lp.readers.formats.matrices import sliced
from dist_lp.readers.reader import Features, FeatureSchema
from dist_lp.readers.row_values import RowIds


def source_of(matrix, ids=None):
    return Features(
        sliced(matrix, "the rows"), ids and RowIds.of(ids), FeatureSchema(matrix.shape[1])
    )


def fit(work, matrix, options, ids=None):
    return build_graph(work, build_lists(work, source_of(matrix, ids), options), options)


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).astype(np.float64)


def all_distances(a, b, metric="euclidean"):
    """Infinite to and from a row that has no direction."""
    return np.nan_to_num(cdist(dense(a), dense(b), metric), nan=np.inf, posinf=np.inf)


def true_lists(matrix, k, metric="euclidean", rows=None):
    rows = np.arange(matrix.shape[0]) if rows is None else rows
    distances = all_distances(matrix[rows], matrix, metric)
    distances[np.arange(len(rows)), rows] = np.inf
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(k, matrix.shape[0] - 1)]
    distances = np.take_along_axis(distances, nearest, axis=1)
    return np.where(np.isfinite(distances), nearest, -1), distances


def true_graph(matrix, k, weights, metric="euclidean", gamma=None):
    graph = np.zeros((matrix.shape[0],) * 2)
    cosines = 1 - all_distances(matrix, matrix, "cosine")
    for row, (nearest, far) in enumerate(zip(*true_lists(matrix, k, metric), strict=True)):
        nearest, far = nearest[nearest >= 0], far[nearest >= 0]
        if len(far):
            graph[row, nearest] = {
                "gaussian": np.exp(-4 * (far / far[-1]) ** 2) if far[-1] else 1,
                "binary": 1,
                "cosine": np.maximum(cosines[row, nearest], 0),
                "rbf": np.maximum(np.exp(-(gamma or 1 / matrix.shape[1]) * far**2), 1e-150),
            }[weights]
    return (graph + graph.T) / 2 if weights == "gaussian" else np.maximum(graph, graph.T)


def rows_of_slots(work, version):
    """Each slot's row among the nodes that are left, -2 if it is removed, and -1 for slot -1."""
    order = input_order(version)
    rows = np.append(np.full(version.slots, -2), -1)
    rows[order] = np.arange(len(order))
    return order, rows


def lists_of(work, version):
    blocks = [read_lists(version, b) for b in version.blocks]
    slots, distances = map(np.concatenate, zip(*blocks, strict=True))
    order, rows = rows_of_slots(work, version)
    assert (slots[rows[:-1] == -2] == -1).all()
    return rows[slots[order]], distances[order]


def graph_of(work, version):
    blocks = [read_graph(version, block) for block in version.blocks]
    graph = sparse.vstack(
        [
            sparse.csr_array((b.values, b.indices, b.indptr), (len(b.indptr) - 1, version.slots))
            for b in blocks
        ],
        format="csr",
    )
    order, _ = rows_of_slots(work, version)
    kept = graph[order][:, order]
    assert graph.shape[0] == version.slots and kept.nnz == graph.nnz
    return kept


def recall(work, version, matrix, rows, metric="euclidean"):
    """The share of these rows' neighbours that are truly as near as the k-th, by brute force."""
    found = lists_of(work, version)[0][rows]
    assert found.min() >= 0 and (found != rows[:, None]).all()
    assert (np.diff(np.sort(found, axis=1), axis=1) > 0).all()
    distances = all_distances(matrix[rows], matrix, metric)
    distances[np.arange(len(rows)), rows] = np.inf
    radii = np.partition(distances, found.shape[1] - 1, axis=1)[:, found.shape[1] - 1, None]
    return np.mean(np.take_along_axis(distances, found, axis=1) <= radii * (1 + 1e-9) + 1e-14)


def curved(rows, seed=0, columns=24, inner=5):
    """Rows near a curved surface of few dimensions, as real features are."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
    flat = rng.normal(size=(rows, inner)) @ shape.normal(size=(inner, columns)) / 3
    return (np.sin(flat) + 0.01 * rng.normal(size=flat.shape)).astype(np.float32)
