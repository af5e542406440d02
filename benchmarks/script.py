"""The rival: what a user would write with a neighbour library and SciPy, on every core.

python -m benchmarks.script FEATURES.npy|EDGES.parquet LABELS.csv OUT.csv
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import scipy.sparse as sp

ALPHA, TOL, K = 0.99, 1e-3, 10
CORES = os.cpu_count() or 1


def neighbour_graph(features):
    from pynndescent import NNDescent

    fastest = {"n_trees": 4, "n_jobs": -1, "low_memory": False}  # at a recall of 0.95
    index = NNDescent(features, n_neighbors=K + 1, random_state=0, **fastest)
    neighbours, distances = (array[:, 1:] for array in index.neighbor_graph)
    weights = np.exp(-4 * (distances / np.where(distances[:, -1:] > 0, distances[:, -1:], 1)) ** 2)
    n = len(features)
    w = sp.csr_array((weights.ravel(), neighbours.ravel(), np.arange(0, n * K + 1, K)), (n, n))
    return (w + w.T) / 2


def edge_graph(edges):
    ends = edges.to_numpy(np.int32)
    ends, n = ends[ends[:, 0] != ends[:, 1]], ends.max() + 1
    w = sp.csr_array((np.ones(len(ends), np.float32), ends.T), (n, n))
    w = w + w.T
    w.data[:] = 1
    return w


def poisson_system(w, rows, columns):
    """Return S and Y in float32."""
    degree = w.sum(axis=1)
    scale = np.where(degree > 0, degree, 1).astype(np.float32) ** -0.5
    s = sp.csr_array(w, dtype=np.float32, copy=True)
    s.data *= np.repeat(scale, np.diff(s.indptr)) * scale[s.indices]
    y = np.zeros((len(scale), columns.max() + 1), np.float32)
    y[rows, columns] = scale[rows]
    return s, y


def conjugate_gradients(s, y, threads=CORES):
    """Solve all columns at once, to the tolerance of dist-lp. Returns F and the iterations."""
    cuts = np.linspace(0, len(y), threads + 1).astype(int)
    spans = [slice(*cuts[i : i + 2]) for i in range(threads)]
    stripes = [-ALPHA * s[span] for span in spans]
    x, r = np.zeros_like(y), (1 - ALPHA) * y
    p, q = r.copy(), [None] * threads

    def dot(a, b):
        return np.einsum("ij,ij->j", a, b)

    def multiply(i):
        q[i] = stripes[i] @ p
        q[i] += p[spans[i]]
        return dot(p[spans[i]], q[i])

    def advance(i):
        x[spans[i]] += step * p[spans[i]]
        q[i] *= step
        r[spans[i]] -= q[i]
        return np.array([dot(r[spans[i]], r[spans[i]]), dot(x[spans[i]], x[spans[i]])])

    def turn(i):
        p[spans[i]] *= ratio
        p[spans[i]] += r[spans[i]]

    squares = dot(r, r)
    with ThreadPoolExecutor(threads) as pool:
        for iteration in range(1, 5000):
            step = squares / sum(pool.map(multiply, range(threads)))
            before, (squares, sizes) = squares, sum(pool.map(advance, range(threads)))
            if (np.sqrt(squares) / (1 - ALPHA) <= TOL * np.sqrt(sizes)).all():
                return x, iteration
            ratio = squares / before
            list(pool.map(turn, range(threads)))
    raise RuntimeError("conjugate gradients did not converge")


def main(graph, labels, out):
    w = (
        neighbour_graph(np.load(graph))
        if graph.endswith(".npy")
        else edge_graph(pd.read_parquet(graph))
    )
    given = pd.read_csv(labels)
    classes, columns, counts = np.unique(given["label"], return_inverse=True, return_counts=True)
    scores, _ = conjugate_gradients(*poisson_system(w, given["id"].to_numpy(), columns))
    predicted = (scores - counts / counts.sum() * scores.sum(axis=1, keepdims=True)).argmax(axis=1)
    predicted[given["id"]] = columns
    pd.DataFrame({"id": np.arange(len(predicted)), "label": classes[predicted]}).to_csv(
        out, index=False
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
