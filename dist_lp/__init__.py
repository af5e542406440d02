"""Label propagation and PU learning, out of core. The names here and `estimators` are public."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from dist_lp.about import __version__
from dist_lp.errors import DistLPError, DistLPWarning

if sys.platform == "win32":
    raise ImportError(
        "dist-lp does not run on Windows itself. Run it in WSL, the Windows Subsystem for Linux: "
        "`wsl --install`, and then install dist-lp there."
    )

if TYPE_CHECKING:
    from dist_lp.api.entry import fit, fit_pu, knn, open
    from dist_lp.api.model import Model, PUModel

__all__ = [
    "DistLPError",
    "DistLPWarning",
    "Model",
    "PUModel",
    "__version__",
    "fit",
    "fit_pu",
    "knn",
    "open",
]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'dist_lp' has no attribute {name!r}")
    return getattr(importlib.import_module("dist_lp.api.entry"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
