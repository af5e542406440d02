"""Arithmetic on slots and blocks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dist_lp.kernels.arrays import Array


def by_block(slots: Array, block_rows: int) -> Iterator[tuple[int, Array, Array]]:
    """Yield each block that holds some of `slots`, their places in `slots`, and their rows."""
    blocks = slots // block_rows
    # A stable sort of 16-bit keys is a radix sort.
    order = np.argsort(blocks.astype(np.min_scalar_type(blocks.max(initial=0))), kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(blocks)))
    for block in np.flatnonzero(np.diff(starts)).tolist():
        places = order[starts[block] : starts[block + 1]]
        yield block, places, slots[places] - block * block_rows


def take_rows(read_block: Callable[[int], Array], block_rows: int, slots: Array) -> Array:
    """Return the rows at `slots` (at least one) of a matrix that is computed block by block."""
    rows = None
    for block, places, local in by_block(slots, block_rows):
        part = read_block(block)[local]
        rows = np.empty((len(slots), *part.shape[1:]), part.dtype) if rows is None else rows
        rows[places] = part
    assert rows is not None
    return rows


def balanced_runs(sizes: Sequence[int], count: int) -> list[range]:
    """Split blocks of these sizes into at most `count` runs of about equal size."""
    ends = np.cumsum(sizes)
    middles = ends - np.asarray(sizes) / 2
    cuts = np.unique(np.searchsorted(middles, np.linspace(0, ends[-1], count + 1)))
    return [range(cuts[i], cuts[i + 1]) for i in range(len(cuts) - 1)]
