"""Label propagation by dense linear algebra, short enough to check by eye."""

import numpy as np
from scipy.sparse.csgraph import connected_components

METHODS = ("poisson", "balanced", "zhou", "pagerank", "harmonic")


def exact_scores(w, labels, method, alpha=0.99, weights=None):
    """Return F* for a dense W and a dict from row to label. Columns are the sorted labels."""
    classes = sorted(set(labels.values()))
    d = np.where(w.sum(1) > 0, w.sum(1), 1)
    s = w / np.sqrt(d)[:, None] / np.sqrt(d)
    entry = {
        "zhou": d**0,
        "poisson": d**-0.5,
        "balanced": d**-0.5,
        "pagerank": d**-0.5,
        "harmonic": d**0.5 / (1 - alpha),
    }
    y = np.zeros((len(w), len(classes)))
    for row, label in labels.items():
        y[row, classes.index(label)] = entry[method][row] * (weights or {}).get(row, 1)
    if method == "harmonic":
        s[list(labels)] = 0
    return np.linalg.solve(np.eye(len(w)) - alpha * s, (1 - alpha) * y)


def read_out(scores, labels, method):
    _, counts = np.unique(list(labels.values()), return_counts=True)
    if method == "poisson":
        return scores - counts / counts.sum() * scores.sum(1, keepdims=True)
    if method == "balanced":
        return read_out(scores, labels, "poisson") / np.sqrt(counts / counts.sum())
    return scores / counts if method == "pagerank" else scores


def knn_graph(x, k, weights="gaussian"):
    """Return dense W. Ties in distance go to the earlier row."""
    distances = np.linalg.norm(x[:, None].astype(float) - x, axis=2)
    np.fill_diagonal(distances, np.inf)
    w = np.zeros_like(distances)
    for row, own in enumerate(distances):
        nearest = np.argsort(own, kind="stable")[: len(x) - 1 if k == "all" else min(k, len(x) - 1)]
        scale = own[nearest].max(initial=0) or 1
        w[row, nearest] = np.exp(-4 * (own[nearest] / scale) ** 2) if weights == "gaussian" else 1
    return (w + w.T) / 2 if weights == "gaussian" else np.maximum(w, w.T)


def assert_solves(model, w, labels, method, alpha=0.99, tol=1e-3, weights=None):
    """Check a model's scores, labels and statuses. `w` and `labels` go by row of ids()."""
    exact = exact_scores(w, labels, method, alpha, weights)
    assert model.classes == sorted(set(labels.values()))
    error = np.linalg.norm(model.scores().compute() - exact, axis=0)
    assert (error <= tol * np.linalg.norm(exact, axis=0)).all()

    rows = model.predictions(proof=True).compute()
    assert rows["id"].tolist() == model.ids().tolist()
    component = connected_components(w > 0, directed=False)[1]
    reached = np.isin(component, component[list(labels)])
    assert ((rows["status"] != "unreached") == reached).all()
    assert (rows["label"].notna() == reached).all()
    assert rows["label"][rows["status"] == "given"].to_dict() == labels
    assert rows["confidence"].between(0, 1).all()
    proved = rows["proved"].to_numpy(bool)
    best = np.array(model.classes)[read_out(exact, labels, method).argmax(1)]
    assert rows["label"][proved].tolist() == best[proved].tolist()
    assert {s: n for s, n in model.info().statuses.items() if n} == rows[
        "status"
    ].value_counts().to_dict()
