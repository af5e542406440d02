"""A 64-bit digest of each row of a matrix, the same for every type and for dense or sparse."""

import numpy as np

from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.jit import kernel

_VALUES_AT_ONCE = 2**18


def row_digests(matrix: Matrix) -> Array:
    """Return Σ_j mix(j, x[i, j]) over the non-zero entries of each row i, modulo 2^64."""
    rows, width = matrix.shape
    if not isinstance(matrix, np.ndarray):
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        return _digests(matrix.data.astype(np.float64).view(np.uint64), starts, columns)
    step, parts = max(1, _VALUES_AT_ONCE // width), [np.empty(0, np.uint64)]
    for first in range(0, rows, step):
        values = matrix[first : first + step].astype(np.float64, "C").reshape(-1)
        starts = np.arange(0, len(values) + 1, width)
        parts.append(_digests(values.view(np.uint64), starts, np.empty(0, np.int64)))
    return np.concatenate(parts)


@kernel
def _digests(bits: Array, starts: Array, columns: Array) -> Array:
    """`columns` is empty for dense rows."""
    digests = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(digests)):
        total = np.uint64(0)
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry] if len(columns) else entry - starts[row]
            if bits[entry] << np.uint64(1):  # neither 0.0 nor -0.0
                total += _mix(_mix(bits[entry]) + np.uint64(column))
        digests[row] = total
    return digests


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64: every bit of the input reaches every bit of the output."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
