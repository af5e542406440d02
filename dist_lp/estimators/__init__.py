"""Estimators with scikit-learn's conventions. They need no store path."""

from dist_lp.estimators.pu import PUClassifier
from dist_lp.estimators.spreading import LabelSpreading

__all__ = ["LabelSpreading", "PUClassifier"]
