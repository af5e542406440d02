"""Estimators with scikit-learn's conventions. They need no store path."""

from dist_lp.estimators.pu import PUClassifier

__all__ = ["PUClassifier"]
