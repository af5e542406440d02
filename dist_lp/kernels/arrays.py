"""Array types, and small NumPy helpers that need no compiler."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any  # scipy.sparse.csr_array, which ships no types
Matrix: TypeAlias = Any  # an Array with two dimensions, or a Sparse
EdgeArrays: TypeAlias = tuple[Array, Array, Array | None]  # sources, targets, and any weights


def aligned_zeros(shape: tuple[int, int], dtype: Any) -> Array:
    """Return zeros that start on a cache line, so that no 64-byte row straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    offset = -raw.ctypes.data % 64
    aligned: Array = raw[offset : offset + size].view(dtype).reshape(shape)
    return aligned


def equal_runs(total: int, count: int) -> list[range]:
    """Split so many blocks or slots into at most `count` runs of about equal length."""
    cuts = np.ceil(np.linspace(0, total, min(count, total) + 1) - 0.5).astype(int).tolist()
    return [range(*ends) for ends in pairwise(cuts)]
