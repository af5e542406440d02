"""An estimator's private store, and label spreading in it with the kernel "knn"."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
import numpy as np

from dist_lp.api.entry import fit
from dist_lp.api.entry import open as open_store
from dist_lp.api.model import Model
from dist_lp.config.resources import Resources
from dist_lp.errors import DistLPWarning
from dist_lp.estimators.in_memory import Spread, as_shares
from dist_lp.estimators.settings import Settings
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.neighbours.query import query
from dist_lp.operations.session import open_session
from dist_lp.propagation.readout import UNDECIDED_CLASSES, UNDECIDED_SLOTS
from dist_lp.storage.store import Store


def spread(settings: Settings, folder: Path, rows: Matrix, codes: Array) -> Spread:
    with _without_warnings_of_flags():
        model = fit(folder, features=rows, labels=codes, **settings.fit_options(codes))
    return _read(model, Store(folder))


def append(settings: Settings, folder: Path, rows: Matrix, codes: Array, start: int) -> Spread:
    """Add rows to a store that has `start` of them."""
    model: Model = open_store(folder, workers=settings.workers)
    labels = {start + int(row): int(codes[row]) for row in np.flatnonzero(codes >= 0)}
    with _without_warnings_of_flags():
        model.update(add_nodes=rows, add_labels=labels or None)
    model.gc(keep=1, grace_hours=0)
    return _read(model, Store(folder))


def nearest(settings: Settings, folder: Path, rows: Matrix) -> Array:
    """Return the numbers of the stored rows that are nearest to each of `rows`."""
    store = Store(folder)
    version = Version.open(store)
    with open_session(store, Resources(workers=settings.workers)) as session:
        work, options = session.reading(version), version.graph
        slots, _ = query(work, version, options, rows, settings.n_neighbors)
    numbers: Array = version.column(Field.IDS).whole()[slots]
    return numbers


@contextmanager
def _without_warnings_of_flags() -> Iterator[None]:
    """The engine's advice names flags and ids, which an estimator's user does not have."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DistLPWarning)
        yield


def _read(model: Model, store: Store) -> Spread:
    """A row whose scores are all within their error takes the class that the engine gave it."""
    shares, facts, version = as_shares(model.scores().compute()), model.info(), Version.open(store)
    if version.array_names(UNDECIDED_SLOTS):
        undecided = version.column(Field.IDS).whole()[version.array(UNDECIDED_SLOTS)]
        shares[undecided] = 0
        shares[undecided, version.array(UNDECIDED_CLASSES)] = 1
    return Spread(shares, facts.sweeps, facts.converged)


class PrivateFolder:
    """A temporary folder that goes when its owner does, and is copied or pickled as its files."""

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        parent = dask.config.get("temporary-directory", None)  # a cluster's workers must share it
        self.path = Path(tempfile.mkdtemp(prefix="dist-lp-", dir=parent))
        weakref.finalize(self, _remove, self.path, os.getpid())
        for name, content in (files or {}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content)

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in sorted(self.path.rglob("*")) if path.is_file())
        return PrivateFolder, ({str(f.relative_to(self.path)): f.read_bytes() for f in files},)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked process has the object too, but not the folder
        shutil.rmtree(path, ignore_errors=True)
