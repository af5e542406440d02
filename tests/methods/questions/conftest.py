from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from tests.oracle import knn_graph
from tests.workloads import fit_poisson

CLASSES = np.array(["ant", "bee", "cow"])


@dataclass
class Blobs:
    """Three overlapping clouds of 50 rows. The first 24 rows are labelled."""

    store: object
    x: np.ndarray
    truth: np.ndarray
    labels: dict
    w: np.ndarray

    def fit(self, source="features", **options):
        options = {"labels": self.labels, "block_rows": 64} | options
        if source == "features":
            return fit_poisson(self.store, features=self.x, k=5, **options)
        sources, targets = np.nonzero(np.triu(self.w))
        edges = {"source": sources, "target": targets, "weight": self.w[sources, targets]}
        nodes = np.arange(len(self.x))
        return fit_poisson(self.store, edges=pd.DataFrame(edges), nodes=nodes, **options)

    def prior(self):
        """A weak model's probabilities."""
        noise = np.random.default_rng(1).random((len(self.x), 3))
        z = noise + 0.3 * (self.truth[:, None] == CLASSES)
        return pd.DataFrame(z / z.sum(axis=1, keepdims=True), columns=CLASSES)

    def files(self):
        return {path: path.read_bytes() for path in self.store.rglob("*") if path.is_file()}


@pytest.fixture
def blobs(tmp_path):
    columns = np.arange(150) % 3
    x = (np.random.default_rng(0).normal(size=(150, 3)) + 2 * np.eye(3)[columns]).astype(np.float32)
    truth = CLASSES[columns]
    return Blobs(
        tmp_path / "store", x, truth, dict(enumerate(truth[:24].tolist())), knn_graph(x, 5)
    )
