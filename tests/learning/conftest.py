from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dist_lp
from tests.methods.conftest import run  # noqa: F401

CLASSES = np.array(["ant", "bee", "cow"])
NODES, KNOWN = 600, 90


@dataclass
class Network:
    """Three classes, of which the features and the edges each tell a part. The first are known."""

    store: Path
    features: pd.DataFrame
    edges: pd.DataFrame
    classes: pd.Series
    numbers: pd.Series

    def truth(self, numeric):
        return self.numbers if numeric else self.classes

    def fit(self, numeric=False, **options):
        labels = self.truth(numeric)[:KNOWN].to_dict()
        inputs = {"features": self.features, "edges": self.edges, "labels": labels}
        return dist_lp.fit(self.store, **inputs | {"block_rows": 256} | options, numeric=numeric)

    def score(self, model):
        """Return the accuracy, or R², on the nodes that are not known."""
        numeric = model.info().options["numeric"]
        truth = self.truth(numeric)[KNOWN:]
        found = model.predictions().compute().set_index("id").reindex(truth.index)
        if numeric:
            return 1 - ((found["value"] - truth) ** 2).mean() / truth.var()
        return (found["label"] == truth).fillna(False).mean()

    def save(self, folder, numeric=False):
        self.features.to_csv(folder / "features.csv", index=False)
        self.edges.to_csv(folder / "edges.csv", index=False)
        self.truth(numeric)[:KNOWN].to_csv(folder / "labels.csv")
        self.truth(numeric).to_csv(folder / "truth.csv")


@pytest.fixture
def network(tmp_path):
    rng, ids = np.random.default_rng(0), pd.Index([f"n{i}" for i in range(NODES)], name="id")
    columns = np.arange(NODES) % 3
    x = rng.normal(size=(NODES, 6)) + 1.5 * np.eye(3, 6)[columns]
    sources = np.tile(np.arange(NODES), 3)
    steps = 3 * rng.integers(1, NODES // 3, len(sources)) + (rng.random(len(sources)) < 0.3)
    edges = pd.DataFrame({"source": ids[sources], "target": ids[(sources + steps) % NODES]})
    features = pd.DataFrame(x, ids, list("abcdef")).reset_index().sample(frac=1, random_state=0)
    numbers = 100 + 10 * (columns + x[:, 5]) + 3 * rng.normal(size=NODES)
    labels = (pd.Series(values, ids, name="label") for values in (CLASSES[columns], numbers))
    return Network(tmp_path / "store", features, edges, *labels)
