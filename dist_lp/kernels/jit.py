"""How every kernel is compiled.

Kernels that every command loads avoid NumPy's reductions: loading one of those imports SciPy.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _Ready:
    """A target context that is ready to run compiled code, and has not been set up to compile.

    Numba's cache calls `refresh` before it loads, which imports the whole compiler and SciPy: half
    a second of every command. Compiled code needs only the runtime, and compiling refreshes anyway.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, _Ready(target_context))


def kernel(function: F, **options: Any) -> F:
    """Compile on first use, cache on disk, and run without the GIL. `options` go to Numba."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is
        dispatcher._cache = _QuickCache(function)
        dispatcher._compilation_chain_init_hook = lambda: None  # it imports others' extensions
    return cast(F, dispatcher)
