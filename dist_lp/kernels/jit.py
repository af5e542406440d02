"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and run without the GIL."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def reordering_kernel(function: F) -> F:
    """As `kernel`, but sums may be reordered and fused, which lets loops over them vectorise."""
    compiler = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
    )
    return cast(F, compiler(function))
