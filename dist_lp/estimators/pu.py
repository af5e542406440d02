"""PU learning as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dist_lp.api.entry import fit_pu
from dist_lp.api.entry import open as open_store
from dist_lp.errors import InputError, OptionError, warn
from dist_lp.estimators.in_store import PrivateFolder
from dist_lp.estimators.settings import seed_of
from dist_lp.kernels.arrays import Array

_FIX = "Give `prior`, or rank the rows by `predict_proba`."


class PUClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from known positives and unlabelled rows. The parameters are those of `fit_pu`.

    `y` has two values. `pos_label` marks a known positive, and the other an unlabelled row, or in
    predictions a negative one. Of two numbers it is by default the greater. Texts need it.

    After `fit`, `transduction_` has the label of each training row, `prior_` the share of positives
    among the unlabelled ones, and `prior_interval_` its interval if it was estimated. If the data
    do not pin the prior down, `prior_` is None: give `prior`, or rank the rows by `predict_proba`.
    `predict` then refuses and `transduction_` is None, unless the features say nothing at all, so
    that no row is taken for a positive.
    """

    def __init__(
        self,
        prior: float | None = None,
        *,
        method: str = "auto",
        noise: float | None = None,
        scale: str | None = None,
        k: int | None = None,
        eta_lap: float | None = None,
        eta_gl: float | None = None,
        group_norm: str | None = None,
        shard_rows: int | None = None,
        random_state: Any = 0,
        pos_label: Any = None,
    ) -> None:
        self.prior = prior
        self.method = method
        self.noise = noise
        self.scale = scale
        self.k = k
        self.eta_lap = eta_lap
        self.eta_gl = eta_gl
        self.group_norm = group_norm
        self.shard_rows = shard_rows
        self.random_state = random_state
        self.pos_label = pos_label

    def fit(self, X: Any, y: Any) -> Self:
        """Label the unlabelled rows of `X`."""
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        classes, known = np.unique(y, return_inverse=True)
        if len(classes) != 2:
            raise InputError(
                f"Only binary classification is supported, and y has {len(classes)} class(es). "
                "Give 1 for each known positive and 0 for each unlabelled row."
            )
        options, folder = self.get_params(), PrivateFolder()
        positive = _positive_class(classes, options.pop("pos_label"))
        seed = seed_of(options.pop("random_state"))
        known = known == positive
        positives = np.flatnonzero(known)
        model = fit_pu(folder.path, features=X, positive_ids=positives, seed=seed, **options)
        known[~known] = _is_positive(model.predictions().compute())
        self.classes_, self._positive = classes, positive
        self.transduction_: Array | None = classes[np.where(known, positive, 1 - positive)]
        self.prior_, self.prior_interval_ = model.prior, model.prior_interval
        if model.prior is None and list(model.prior_interval or ()) == [0, 1]:
            warn(f"The features do not tell the positives apart, so none is predicted. {_FIX}")
        elif model.prior is None:
            self.transduction_ = None
        self._folder = folder
        return self

    def predict(self, X: Any) -> Array:
        """Label new rows."""
        chosen = self.predict_proba(X).argmax(axis=1)
        if self.transduction_ is None:
            raise OptionError(f"The data do not tell how many positives there are. {_FIX}")
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> Array:
        """Return the scores, stretched so that the threshold lies at one half. Not calibrated."""
        check_is_fitted(self)
        rows = validate_data(self, X, accept_sparse="csr", reset=False)
        model = open_store(self._folder.path)
        found, facts = model.predict(rows), model.info()
        scores, positive = found["score"].to_numpy(float), _is_positive(found)
        cut = facts.threshold if facts.method in ("auto", "knn") else 0.5
        cut = 1.0 if facts.prior is None else cut
        above = np.maximum(np.interp(scores, [cut, 1], [0.5, 1]), 0.5 + 1e-9)
        below = np.minimum(scores / (2 * cut or 1), 0.5 - 1e-9)
        chances = np.where(positive, above, below)
        return np.column_stack([1 - chances, chances] if self._positive else [chances, 1 - chances])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags


def _is_positive(rows: Any) -> Array:
    return np.asarray(rows["label"].fillna(0), bool)


def _positive_class(classes: Array, pos_label: Any) -> int:
    """Return the place in `classes` of the one that marks known positives."""
    names = classes.tolist()
    if pos_label is not None:
        if pos_label not in names:
            raise OptionError(
                f"pos_label is {pos_label!r}, but y holds {names[0]!r} and {names[1]!r}."
            )
        return int(names.index(pos_label))
    if isinstance(names[1], str):
        raise OptionError(
            f"Say which of {names[0]!r} and {names[1]!r} marks the known positives, with pos_label."
        )
    return 1
