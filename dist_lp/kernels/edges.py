"""From lists of pairs to rows of W. An empty `weights` array means that all weights are 1."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel

_SHORT_ROW = 48


@kernel
def route(
    sources: Array, targets: Array, weights: Array, block_rows: int, blocks: int
) -> tuple[Array, Array, Array]:
    """List each pair in both directions, grouped by the block of its row.

    Returns the (row, column) pairs, their weights, and where each block's pairs start.
    """
    size = np.uint32(block_rows)
    starts = np.zeros(blocks + 1, np.int64)
    for e in range(len(sources)):
        starts[np.uint32(sources[e]) // size + 1] += 1
        starts[np.uint32(targets[e]) // size + 1] += 1
    for block in range(blocks):
        starts[block + 1] += starts[block]
    cursor = starts.copy()
    pairs = np.empty((2 * len(sources), 2), np.int32)
    values = np.empty(2 * len(weights), weights.dtype)
    for e in range(len(sources)):
        row, column = sources[e], targets[e]
        for _ in range(2):
            owner = np.uint32(row) // size
            place = cursor[owner]
            cursor[owner] = place + 1
            pairs[place, 0], pairs[place, 1] = row, column
            if len(weights):
                values[place] = weights[e]
            row, column = column, row
    return pairs, values, starts


@kernel
def group_keys(keys: Array, size: int) -> tuple[Array, Array, Array]:
    """Sort keys by their range of `size`, and keep their order within one.

    Returns each key's new place, the sorted keys as counted within their ranges, and where each
    range starts.
    """
    width, largest = np.uint32(size), 0
    for key in keys:
        largest = max(largest, key)
    starts = np.zeros(largest // size + 2, np.int64)
    for key in keys:
        starts[np.uint32(key) // width + 1] += 1
    for later in range(1, len(starts)):
        starts[later] += starts[later - 1]
    cursor, places, within = starts.copy(), np.empty_like(keys), np.empty_like(keys)
    for i in range(len(keys)):
        number = np.uint32(keys[i]) // width
        places[i], within[cursor[number]] = cursor[number], keys[i] - number * width
        cursor[number] += 1
    return places, within, starts


@kernel
def ungroup(grouped: Array, keys: Array, size: int, cursor: Array) -> Array:
    """Undo the sort of `group_keys` for some values. `cursor` has where each range starts."""
    values, width = np.empty(len(keys), grouped.dtype), np.uint32(size)
    for i in range(len(keys)):
        number = np.uint32(keys[i]) // width
        values[i] = grouped[np.uint64(cursor[number])]
        cursor[number] += 1
    return values


@kernel
def group_rows(pairs: Array, weights: Array, first: int, rows: int) -> tuple[Array, Array, Array]:
    """Return the pairs of rows `first` onwards as CSR, each row's columns in arrival order."""
    indptr = np.zeros(rows + 1, np.int64)
    for e in range(len(pairs)):
        indptr[pairs[e, 0] - first + 1] += 1
    for row in range(rows):
        indptr[row + 1] += indptr[row]
    cursor = indptr.copy()
    indices = np.empty(len(pairs), np.int32)
    values = np.empty(len(weights), weights.dtype)
    for e in range(len(pairs)):
        row = pairs[e, 0] - first
        indices[cursor[row]] = pairs[e, 1]
        if len(weights):
            values[cursor[row]] = weights[e]
        cursor[row] += 1
    return indptr, indices, values


@kernel
def merge_rows(indptr: Array, indices: Array, values: Array, add: bool) -> int:
    """In place: sort each row, and merge repeats by their sum or maximum. Returns the entries left.

    A long row must be sorted already. Entries of weight zero are dropped.
    """
    weighted = len(values) > 0
    columns = np.empty(_SHORT_ROW, np.int32)
    held = np.empty(_SHORT_ROW, values.dtype)
    kept, start = 0, 0
    for row in range(len(indptr) - 1):
        stop = indptr[row + 1]
        count = stop - start
        if count <= _SHORT_ROW:  # place each by counting the smaller ones: no branch to mispredict
            for a in range(count):
                columns[a] = indices[start + a]
                if weighted:
                    held[a] = values[start + a]
            for a in range(count):
                place = start
                for b in range(count):
                    place += (columns[b] < columns[a]) | ((columns[b] == columns[a]) & (b < a))
                indices[place] = columns[a]
                if weighted:
                    values[place] = held[a]
        first = kept
        for e in range(start, stop):
            if weighted and values[e] == 0:
                continue
            if kept == first or indices[kept - 1] != indices[e]:
                indices[kept] = indices[e]
                if weighted:
                    values[kept] = values[e]
                kept += 1
            elif weighted and add:
                values[kept - 1] += values[e]
            elif weighted:
                values[kept - 1] = max(values[kept - 1], values[e])
        indptr[row + 1], start = kept, stop
    return kept


def to_csr(
    pairs: Array, weights: Array, first: int, rows: int, add: bool
) -> tuple[Array, Array, Array]:
    """Return rows `first` onwards as CSR with sorted columns and no repeats."""
    indptr, indices, values = group_rows(pairs, weights, first, rows)
    lengths = np.diff(indptr)
    long = lengths > _SHORT_ROW
    if long.any():
        places = np.flatnonzero(np.repeat(long, lengths))
        keys = np.repeat(np.flatnonzero(long) << 32, lengths[long]) | indices[places]
        order = places[np.argsort(keys)]
        indices[places] = indices[order]
        if len(values):
            values[places] = values[order]
    kept = merge_rows(indptr, indices, values, add)
    return indptr, indices[:kept].copy(), values[:kept].copy()


@kernel
def row_sums(indptr: Array, weights: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for row in range(len(sums)):
        for e in range(indptr[row], indptr[row + 1]):
            sums[row] += weights[e]
    return sums


@kernel
def overwrite(
    indptr: Array, indices: Array, weights: Array, rows: Array, columns: Array, values: Array
) -> tuple[Array, Array, Array]:
    """Return CSR with entries set to `values`, or deleted where 0. They come sorted, and once."""
    places, held = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    growth = np.zeros(len(indptr), np.int64)
    for i, row in enumerate(rows):
        start, stop = indptr[row], indptr[row + 1]
        while start < stop:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if indices[middle] < columns[i] else (start, middle)
        places[i], held[i] = start, start < indptr[row + 1] and indices[start] == columns[i]
        growth[row + 1] += (values[i] > 0) - held[i]
    for row in range(1, len(growth)):
        growth[row] += growth[row - 1]
    size = len(indices) + growth[-1]
    new_indices, new_weights = np.empty(size, np.int32), np.empty(size, weights.dtype)
    read, kept = 0, 0
    for i in range(len(rows) + 1):
        count = (places[i] if i < len(rows) else len(indices)) - read
        _copy(indices[read : read + count], new_indices[kept:])
        _copy(weights[read : read + count], new_weights[kept:])
        read, kept = read + count, kept + count
        if i < len(rows):
            read += held[i]
            if values[i] > 0:
                new_indices[kept], new_weights[kept] = columns[i], values[i]
                kept += 1
    return growth + indptr, new_indices, new_weights


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def drop_void_edges(sources: Array, targets: Array, weights: Array) -> tuple[int, int]:
    """Move the edges up over self-loops and weights of zero. Count those kept, and the loops."""
    kept = loops = 0
    for e in range(len(sources)):
        source, target = sources[e], targets[e]
        sources[kept], targets[kept], wanted = source, target, source != target
        loops += not wanted
        if len(weights):
            weights[kept] = weights[e]
            wanted &= weights[e] > 0
        kept += wanted
    return kept, loops


@kernel
def count_links(offsets: Array, others: Array, codes: Array, kinds: int) -> Array:
    """Count for each row, out and in: its links, its partners, and its links of the first `kinds`.

    `others` rise within a row.
    """
    counts = np.zeros((len(offsets) - 1, 2, 2 + kinds), np.float32)
    last = np.empty(2, np.int64)
    for row in range(len(counts)):
        last[:] = -1
        for e in range(offsets[row], offsets[row + 1]):
            kind, way = codes[e] >> 1, codes[e] & 1
            counts[row, way, 0] += 1
            counts[row, way, 1] += others[e] != last[way]
            last[way] = others[e]
            if kind < kinds:
                counts[row, way, 2 + kind] += 1
    return counts


@kernel
def summarise(offsets: Array, codes: Array, values: Array) -> Array:
    """Return for each row, out and in: the sum, mean, least and largest value, without NaNs."""
    found = np.zeros((len(offsets) - 1, 2, 4), np.float32)
    for row in range(len(found)):
        for way in range(2):
            count, total, least, largest = 0, 0.0, np.inf, -np.inf
            for e in range(offsets[row], offsets[row + 1]):
                if codes[e] & 1 == way and not np.isnan(values[e]):
                    count, total = count + 1, total + values[e]
                    least, largest = min(least, values[e]), max(largest, values[e])
            if count:
                found[row, way, 0], found[row, way, 1] = total, total / count
                found[row, way, 2], found[row, way, 3] = least, largest
    return found
