"""Write the sample stores of the current format, each version's export beside them.

    python storage/freeze.py [--replace] [FOLDER]

The samples of a released format stand for users' stores: never replace them. Inputs are given in
memory, so that no path enters a manifest.
"""

import shutil
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import dist_lp
from dist_lp.storage.manifest import FORMAT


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
        store, features=table[:24], labels=labels, k=4, scale="standard", search="approx"
    )
    model.update(add_nodes=table[24:], remove_nodes=["n5"], add_labels={"n25": "high"})


def edges(store):
    """Two blocks, an unreached pair, a replaced column of scores, and a version that gc dropped."""
    path = [(node, node + 10, 1 + node % 3 / 2) for node in range(10, 100, 10)]
    model = dist_lp.fit(store, edges=[*path, (7, 8, 1.0)], labels={10: 0, 100: 1}, block_rows=8)
    model.add_labels({80: 1})
    model.gc(keep=1, grace_hours=0)


def keep_top(store):
    """Sparse features, numbered rows, and two scores kept of four."""
    points = csr_array(blobs(24, 4, seed=1).clip(0))
    labels = dict(enumerate("abcd"))
    dist_lp.fit(store, features=points, labels=labels, k=7, weights="binary", keep_top=2)


def pu(store):
    """The default method, with its forest."""
    positives, unlabelled = blobs(12, 1, seed=2), blobs(24, 2, seed=3)
    dist_lp.fit_pu(store, positives=positives, unlabelled=unlabelled, prior=0.5, k=4)


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite samples that exist.")
def freeze(folder, replace):
    folder = folder or Path(__file__).parent / "frozen" / f"format-{FORMAT}"
    for make in (features, edges, keep_top, pu):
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
            dist_lp.open(store, at=version).export(out, scores=make is not pu)


if __name__ == "__main__":
    freeze()
