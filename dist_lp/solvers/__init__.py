"""Iterative methods. A solver sees an operator or arrays, never a store."""

import importlib
import threading
from collections.abc import Mapping
from typing import Any, TypeAlias

from dist_lp.kernels.arrays import Array

Parameters: TypeAlias = Mapping[str, Array]  # of a trained model
_IMPORTING = threading.Lock()


def scikit_learn(module: str) -> Any:
    """Import a module of it when it is needed. Two threads that do so at once can both fail."""
    with _IMPORTING:
        return importlib.import_module(f"sklearn.{module}")
