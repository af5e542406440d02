"""The default method of `fit`, as a classifier and a regressor."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dist_lp.api.entry import fit
from dist_lp.api.entry import open as open_store
from dist_lp.errors import InputError
from dist_lp.estimators.in_store import PrivateFolder
from dist_lp.estimators.settings import is_label, seed_of
from dist_lp.kernels.arrays import Array

_ROW = "dist_lp_row"  # the column of ids that a table is given, so that none of its own is taken


class _SemiSupervised(BaseEstimator):  # type: ignore[misc]
    _numeric: ClassVar[bool]

    def __init__(
        self,
        method: str = "auto",
        *,
        k: int = 10,
        scale: str = "auto",
        memory: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.k = k
        self.scale = scale
        self.memory = memory
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fit(self, rows: Any, is_labelled: Array, labels: Array) -> Any:
        """Store the fit, and return its predictions."""
        if not is_labelled.any():
            raise InputError("No row of y has a label. Label some rows of each kind.")
        options, folder = self.get_params(), PrivateFolder()
        options |= {"seed": seed_of(options.pop("random_state")), "numeric": self._numeric}
        if isinstance(rows, pd.DataFrame):
            options["id_column"] = _ROW
        given = pd.DataFrame({"id": np.flatnonzero(is_labelled), "label": labels})
        model = fit(folder.path, features=rows, labels=given, **options)
        self._folder, self.summary_ = folder, model.info()
        return model.predictions().compute()

    def _predict(self, X: Any, **options: Any) -> Any:
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        return open_store(self._folder.path, memory=self.memory).predict(rows, **options)

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """A DataFrame keeps its raw columns, unless all are numbers. The rest become a matrix."""
        is_frame = isinstance(X, pd.DataFrame)
        if reset:
            self._is_table = is_frame and not all(map(pd.api.types.is_numeric_dtype, X.dtypes))
        if not (is_frame and self._is_table):
            checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
            return validate_data(self, X, accept_sparse="csr", reset=reset, **checks)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X.rename(columns=str).reset_index(drop=True).reset_index(names=_ROW)

    def _target(self, X: Any, y: Any) -> Array:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
            y = np.array(y, object)  # or NumPy would turn a NaN among them into text
        values = column_or_1d(y, warn=True)
        check_consistent_length(X, values)
        return np.asarray(values)


class SemiSupervisedClassifier(ClassifierMixin, _SemiSupervised):  # type: ignore[misc]
    """Learns classes from all the rows of `X`. In `y`, -1, None or NaN marks a row without one.

    `X` is a matrix, or a DataFrame of raw columns: numbers, categories, dates and texts, with
    gaps. The parameters are those of `dist_lp.fit`. After `fit`, `transduction_` has the label of
    each training row, and `summary_` the estimated accuracy and how each column was read.
    """

    _numeric = False

    def fit(self, X: Any, y: Any) -> Self:
        """Label every row of `X`."""
        rows, y = self._rows(X, reset=True), self._target(X, y)
        is_labelled = is_label(y)
        labels = np.asarray(pd.Series(y[is_labelled]).infer_objects())
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        found = self._fit(rows, is_labelled, codes)
        self.class_prior_ = np.bincount(codes) / len(codes)
        commonest = self.class_prior_.argmax()  # for the rows that no label reaches
        self.transduction_ = self.classes_[found["label"].fillna(commonest).to_numpy(int)]
        return self

    def predict(self, X: Any) -> Array:
        """Label new rows."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> Array:
        """Return a blend's probabilities, or else the confidence of propagation's label."""
        found = self._predict(X, scores=True)
        scores = found.filter(like="score_").to_numpy(float).clip(0)
        if not self.summary_.get("weights"):
            scores = _around_confidence(scores, found)
        scores[found["label"].isna()] = self.class_prior_
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label."""
        y = self._target(X, y)
        kept = is_label(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        return float(np.average(self.predict(X)[kept] == y[kept], weights=weights))


class SemiSupervisedRegressor(RegressorMixin, _SemiSupervised):  # type: ignore[misc]
    """Learns numbers from all the rows of `X`. In `y`, None or NaN marks a row without one.

    The rest is as in `SemiSupervisedClassifier`.
    """

    _numeric = True

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate every row of `X`."""
        rows, y = self._rows(X, reset=True), self._target(X, y)
        is_labelled = ~pd.isna(y)
        values = y[is_labelled].astype(float)
        found = self._fit(rows, is_labelled, values)
        self.mean_ = float(values.mean())  # for the rows that no label reaches
        self.transduction_ = found["value"].fillna(self.mean_).to_numpy()
        return self

    def predict(self, X: Any) -> Array:
        """Estimate new rows."""
        return np.asarray(self._predict(X)["value"].fillna(self.mean_))

    def predict_interval(self, X: Any) -> Array:
        """Return the low and the high end of each new row's 90% interval."""
        return np.asarray(self._predict(X)[["low", "high"]])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a number."""
        y = self._target(X, y)
        kept = ~pd.isna(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        return float(r2_score(y[kept].astype(float), self.predict(X)[kept], sample_weight=weights))


def _around_confidence(scores: Array, found: Any) -> Array:
    """Give each label its confidence, and the rest to the others by score. It stays the best."""
    own = np.arange(len(scores)), found["label"].fillna(0).to_numpy(int)
    sure, rest = found["confidence"].to_numpy(float), scores + 1e-12
    rest[own] = 0
    rest *= ((1 - sure) / rest.sum(axis=1).clip(1e-300))[:, None]
    rest[own] = np.maximum(sure, rest.max(axis=1) + 1e-6)
    return rest
