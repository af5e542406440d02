"""Estimators with scikit-learn's conventions. They need no store path."""

from dist_lp.estimators.pu import PUClassifier
from dist_lp.estimators.semi_supervised import SemiSupervisedClassifier, SemiSupervisedRegressor
from dist_lp.estimators.spreading import LabelPropagation, LabelSpreading

__all__ = [
    "LabelPropagation",
    "LabelSpreading",
    "PUClassifier",
    "SemiSupervisedClassifier",
    "SemiSupervisedRegressor",
]
