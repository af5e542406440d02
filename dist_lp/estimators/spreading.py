"""Label spreading (Zhou et al. 2004) and propagation (Zhu and Ghahramani 2002), as estimators."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from dist_lp.errors import InputError, OptionError, warn
from dist_lp.estimators import in_memory, in_store
from dist_lp.estimators.in_store import PrivateFolder
from dist_lp.estimators.settings import Settings, is_label
from dist_lp.kernels.arrays import Array, Matrix

_MOST_PAIRS = 10**9  # of rows, beyond which the nearest is looked for in a sample


class _Propagating(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What the two estimators share."""

    classes_: Array
    X_: Matrix
    _settings: Settings
    _folder: PrivateFolder | None
    _known: Array  # the classes that have a label, in the order in which they came
    _codes: Array  # each row's place in `_known`, or -1

    def fit(self, X: Any, y: Any) -> Self:
        """Label every row of `X`, and forget any earlier rows."""
        return self._learn(X, y, None, first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Append rows, labelled or not. The result is that of `fit` on all the rows so far.

        A new class may appear at any time. `classes` gives columns to those yet to come.
        """
        return self._learn(X, y, classes, first=not hasattr(self, "classes_"))

    def predict(self, X: Any) -> Array:
        """Label new rows."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> Array:
        """Return the mean of the training rows' distributions, weighted by the kernel."""
        check_is_fitted(self, "classes_")
        rows = validate_data(self, X, accept_sparse="csr", reset=False)
        distributions = self.label_distributions_
        if self._folder is None:
            sums = in_memory.weighted_sums(self._settings, self.X_, distributions, rows)
        else:
            sums = np.zeros((rows.shape[0], len(self.classes_)))
            for column in in_store.nearest(self._settings, self._folder.path, rows).T:
                sums += distributions[column]
        sums[~sums.any(axis=1)] = 1  # no label reaches these rows
        return in_memory.as_shares(sums)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _learn(self, X: Any, y: Any, declared: Any, *, first: bool) -> Self:
        settings = Settings.of(self)
        if settings.kernel == "precomputed" and not first:
            raise OptionError("With kernel='precomputed', call `fit` on the whole matrix.")
        X, y = validate_data(
            self, X, y, accept_sparse="csr", reset=first, ensure_min_samples=2 if first else 1
        )
        known = y[:0] if first else self._known
        known, codes = _encode(y, known)
        listed = [part for part in (None if first else self.classes_, declared) if part is not None]
        classes = unique_labels(known, *(np.asarray(part) for part in listed))
        classes = classes[is_label(classes)]
        rows, every = (X, codes) if first else (_stack(self.X_, X), np.append(self._codes, codes))
        folder = None
        if settings.kernel != "knn":
            spread = in_memory.spread(settings, rows, every)
        elif first or self._folder is None or settings != self._settings:
            folder = PrivateFolder()
            spread = in_store.spread(settings, folder.path, rows, every)
        else:
            folder = self._folder
            spread = in_store.append(settings, folder.path, X, codes, len(self._codes))
        self._settings, self._folder, self._known, self._codes = settings, folder, known, every
        self.X_, self.classes_ = rows, classes
        self._read(spread)
        return self

    def _read(self, spread: in_memory.Spread) -> None:
        columns = np.searchsorted(self.classes_, self._known)
        self.label_distributions_ = np.zeros((len(self._codes), len(self.classes_)))
        self.label_distributions_[:, columns] = self._with_all_rows(spread.distributions)
        self.transduction_ = self.classes_[self.label_distributions_.argmax(axis=1)]
        self.n_iter_ = min(max(1, spread.sweeps), self._settings.max_iter)
        if not spread.converged:
            most = self._settings.max_iter
            message = f"max_iter={most} was reached without convergence. Raise it, or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _with_all_rows(self, distributions: Array) -> Array:
        """A row with no path to a label takes the distribution of the nearest row that has one.

        A precomputed kernel has no distances, so there it takes the classes' shares of the labels.
        """
        is_reached = distributions.any(axis=1)
        reached, unreached = np.flatnonzero(is_reached), np.flatnonzero(~is_reached)
        if not len(unreached):
            return distributions
        if self._settings.kernel == "precomputed":
            counts = np.bincount(self._codes[self._codes >= 0])
            distributions[unreached], source = counts / counts.sum(), "the commonest class"
        else:
            some = reached[:: 1 + len(reached) * len(unreached) // _MOST_PAIRS]
            _, labelled = np.unique(self._codes[reached], return_index=True)  # one of each class
            some = np.union1d(some, reached[labelled])
            nearest = pairwise_distances_argmin(self.X_[unreached], self.X_[some])
            distributions[unreached] = distributions[some[nearest]]
            source = "the class of the nearest row that has one"
        warn(
            f"{len(unreached):,} rows have no path to a label, and take {source}. Label some, or "
            "link more rows."
        )
        return distributions


class LabelSpreading(_Propagating):
    """A drop-in for `sklearn.semi_supervised.LabelSpreading` that also takes more rows later.

    In `y`, -1 marks a row without a label. `kernel` is "rbf" for the complete graph with weights
    exp(-gamma dist²), "knn" for edges between each row and its `n_neighbors` - 1 nearest others,
    "precomputed" if `X` holds the weights themselves (for new rows, those to the training rows),
    or a function of two matrices that returns the weights between their rows. Only "knn"
    suits large data. `alpha` is how far labels spread. The solve ends when the
    scores' absolute errors provably sum to less than `tol`, or after `max_iter` sweeps.

    After `fit`, `label_distributions_` has each row's scores as shares, `transduction_` the class
    of the largest, and `n_iter_` the sweeps taken.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        alpha: float = 0.2,
        max_iter: int = 30,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs


class LabelPropagation(_Propagating):
    """A drop-in for `sklearn.semi_supervised.LabelPropagation`, which holds given labels fixed.

    Each other row gets the weighted mean of its neighbours. The rest is as in `LabelSpreading`.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs


def _encode(y: Array, known: Array) -> tuple[Array, Array]:
    """Return the classes in the order of the store's columns, and each row's column or -1."""
    labelled = is_label(y)
    codes = np.full(len(y), -1)
    if not labelled.any():
        if not len(known):
            raise InputError("Every label is -1. Label at least one of the first rows.")
        return known, codes
    check_classification_targets(y[labelled])
    names, places = np.unique(y[labelled], return_inverse=True)
    known = np.append(known, np.setdiff1d(names, known))
    order = np.argsort(known)
    codes[labelled] = order[np.searchsorted(known, names, sorter=order)][places]
    return known, codes


def _stack(old: Matrix, new: Matrix) -> Any:
    if sparse.issparse(old) or sparse.issparse(new):
        return sparse.vstack([sparse.csr_matrix(old), sparse.csr_matrix(new)], format="csr")
    return np.vstack([old, new])
