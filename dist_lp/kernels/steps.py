"""Steps of an iterate, rounded to 8 bits.

A rounded step is code · 2^exponent · unit. Each entry has a code, each row an exponent, and each
column a unit. A row is a byte for its exponent, and then its codes. Rows lie end to end.
"""

from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, converted, greatest, load, maximum, minimum, splat, store

_MOST_EXPONENT = 100  # in either direction: beyond it a step is cut short, or is zero
_POWERS = (2.0 ** np.arange(-_MOST_EXPONENT, _MOST_EXPONENT + 1)).astype(np.float32)
_MOST_CODE = 127


@kernel
def decoded(steps: Array, at: int, x: Array, lanes: Lanes) -> Any:
    """Return the row that starts at byte `at`, in units, as a vector of the type of `x`."""
    codes = converted(load(steps, at + 1, lanes), x)
    return codes * splat(_POWERS[np.uint64(_MOST_EXPONENT + steps[np.uint64(at)])], codes)


@kernel
def encode(row: Any, steps: Array, at: int) -> None:
    """Round a vector, which is in units, into the row that starts at byte `at`."""
    bits = int(np.float32(greatest(abs(row))).view(np.int32))
    exponent = (bits >> 23) - 127 - 6  # of a float's bits, 23 are lower. Codes are below 2⁷.
    exponent = max(-_MOST_EXPONENT, min(exponent, _MOST_EXPONENT))
    codes = row * splat(_POWERS[np.uint64(_MOST_EXPONENT - exponent)], row)
    steps[np.uint64(at)] = exponent
    most = splat(_MOST_CODE, row)
    store(steps, at + 1, converted(minimum(maximum(codes, splat(-_MOST_CODE, row)), most), steps))


@kernel
def pack_steps(steps: Array, rows: Array, size: int, packed: Array, lanes: Lanes) -> None:
    """Copy the first `size` bytes of these rows. `packed` has room for all lanes of the last."""
    for place, row in enumerate(rows):
        packed[np.uint64(place * size)] = steps[np.uint64(row), 0]
        store(packed, place * size + 1, load(steps, row * (1 + len(lanes)) + 1, lanes))


@kernel
def add_steps(steps: Array, size: int, units: Array, x: Array, lanes: Lanes) -> None:
    """Add a step of `size` bytes to each row of `x`. A lane past the codes has the unit 0."""
    unit = load(units, 0, lanes)
    for row in range(len(x)):
        step = decoded(steps, row * size, x, lanes) * unit
        store(x, row * len(lanes), load(x, row * len(lanes), lanes) + step)
