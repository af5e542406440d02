"""Small inputs as a user would keep them, and the command line as a user would call it."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import main
from dist_lp.errors import noting, run_notes

# Plain propagation, for tests of anything but the choice of a method: it is quick, and exact.
fit_poisson = partial(dist_lp.fit, method="poisson")
POISSON = "--method", "poisson"


def planted(nodes, seed=0):
    """Edges and labels of three communities."""
    random = np.random.default_rng(seed)
    sources = np.repeat(np.arange(nodes), 5)
    hops = 3 * random.integers(1, nodes // 3, len(sources)) + (random.random(len(sources)) < 0.1)
    edges = pd.DataFrame({"source": sources, "target": (sources + hops) % nodes})
    edges["weight"] = random.integers(1, 9, len(edges)) / 4
    ids = np.arange(0, nodes, 10)
    return edges, pd.DataFrame({"id": ids, "label": np.array(["ant", "bee", "cat"])[ids % 3]})


def blobs(rows, seed=0):
    """Features and labels of three clouds."""
    values = np.random.default_rng(seed).normal(size=(rows, 4))
    values[np.arange(rows), np.arange(rows) % 3] += 3
    features = pd.DataFrame(values, columns=list("abcd"))
    features.insert(0, "id", np.arange(rows))
    return features, planted(rows)[1]


def command(*arguments):
    return [sys.executable, "-m", "dist_lp", *map(str, arguments)]


def dist_lp_json(*arguments, before=(), **keywords):
    """Run the command in a process of its own, and return what it printed."""
    words = [*before, *command(*arguments, "--json")]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def scores_by_id(store):
    model = dist_lp.open(store)
    return pd.DataFrame(np.asarray(model.scores()), model.ids(), model.classes).sort_index()


def assert_same_model(store, expected, tol=1e-3):
    """Each column is within `tol` of the exact one, so within twice that of the other's."""
    found, wanted = scores_by_id(store), scores_by_id(expected)
    assert list(found.index) == list(wanted.index)
    assert list(found.columns) == list(wanted.columns)
    errors = np.linalg.norm(found - wanted, axis=0) / np.linalg.norm(wanted, axis=0)
    assert errors.max() <= 2.01 * tol


@contextmanager
def noted(pattern):
    """Expect a note that matches, in a summary or beside it."""
    with noting():
        run_notes.set(notes := _Kept())
        yield
    assert any(re.search(pattern, text) for text in notes), notes


class _Kept(list):
    def clear(self):
        """Keep the notes that a summary has taken."""


def exit_status(*words):
    """Run a command in this process."""
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code
