"""An open-addressing hash table that numbers ids in the order they first occur.

`slots` holds a code, or -1, and its length is a power of two. `keys[code]` is the id if that is
an integer. For text it is a hash, and the text is `pool[ends[code] : ends[code + 1]]`.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel

_RUN = 256


@kernel
def _home(key: int, salt: int, mask: int) -> int:
    mixed = np.uint64(key ^ salt) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(mixed >> np.uint64(31)) & mask  # type: ignore[return-value]


@kernel
def hash_texts(offsets: Array, data: Array, salt: int, hashes: Array) -> None:
    for row in range(len(hashes)):
        state = np.uint64(salt)
        for at in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(data[at])) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        hashes[row] = np.int64(state)


@kernel
def rehash(slots: Array, keys: Array, count: int, salt: int) -> None:
    """Enter the first `count` keys in empty slots."""
    mask = len(slots) - 1
    for code in range(count):
        slot = _home(keys[code], salt, mask)
        while slots[slot] >= 0:
            slot = (slot + 1) & mask
        slots[slot] = code


@kernel
def look_up(slots: Array, keys: Array, count: int, salt: int, wanted: Array, codes: Array) -> int:
    """Set the code of each wanted key, entering new ones. Return how many keys there are now.

    The first two loops of a run have no branches, so their cache misses overlap. They settle the
    keys that sit in their home slot, and bring the slots of the rest into the cache.
    """
    mask = len(slots) - 1
    settled = np.empty(_RUN, np.bool_)
    for start in range(0, len(wanted), _RUN):
        stop = min(start + _RUN, len(wanted))
        for row in range(start, stop):
            codes[row] = slots[_home(wanted[row], salt, mask)]
        for row in range(start, stop):
            settled[row - start] = (keys[max(codes[row], 0)] == wanted[row]) & (codes[row] >= 0)
        for row in range(start, stop):
            if settled[row - start]:
                continue
            slot = _home(wanted[row], salt, mask)
            while slots[slot] >= 0 and keys[slots[slot]] != wanted[row]:
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot] = count
                keys[count] = wanted[row]
                count += 1
            codes[row] = slots[slot]
    return count


@kernel
def _first_bytes(codes: Array, count: int, ends: Array, pool: Array, found: Array) -> None:
    """Read the first byte of each known text, so that the cache misses of a run overlap."""
    for row in range(len(codes)):
        found[row] = ends[min(codes[row], count)]
    for row in range(len(codes)):
        found[row] = pool[min(found[row], len(pool) - 1)]


@kernel
def keep_texts(
    offsets: Array, data: Array, codes: Array, count: int, ends: Array, pool: Array
) -> bool:
    """Store the texts whose codes are `count` or more, and compare the others with their code's.

    Return False if two different texts have one code, which means that they have one hash.
    """
    differences, touched = 0, np.empty(_RUN, np.int64)
    for row in range(len(codes)):
        if row % _RUN == 0:
            _first_bytes(codes[row : row + _RUN], count, ends, pool, touched)
        code, start, size = codes[row], offsets[row], offsets[row + 1] - offsets[row]
        if code == count:
            for at in range(size):
                pool[ends[code] + at] = data[start + at]
            count += 1
            ends[count] = ends[code] + size
        elif ends[code + 1] - ends[code] != size:
            return False
        else:
            for at in range(size):
                differences |= pool[ends[code] + at] ^ data[start + at]
    return differences == 0
