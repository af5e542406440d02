"""What a manifest names: arrays, and the items that are made of them. See storage/format.md."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from dist_lp.kernels.arrays import Array


class Ref(NamedTuple):
    """A stored array. With `chunk_rows` it is a shard, of which single chunks can be read."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    compressed: bool
    crc: int
    chunk_rows: int = 0

    @property
    def chunk_path(self) -> str:
        return f"{self.path}/c" + ".0" * len(self.shape)

    @property
    def metadata_path(self) -> str:
        return f"{self.path}/zarr.json"

    @property
    def chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows) if self.chunk_rows else 1

    @property
    def nbytes(self) -> int:
        """Its size in memory."""
        bits = self.dtype.lstrip("abcdefghijklmnopqrstuvwxyz")
        return math.prod(self.shape) * int(bits or 8) // 8


class HeldRef(Ref):
    """An array that was made up in memory. It has no file until a commit needs it."""

    array: Array


class SparseRef(NamedTuple):
    """A stored CSR matrix."""

    indptr: Ref
    indices: Ref
    data: Ref
    columns: int


class TextRef(NamedTuple):
    """Stored strings: their UTF-8 bytes end to end, and where each starts."""

    offsets: Ref
    utf8: Ref


class ListsRef(NamedTuple):
    """Stored lists of integers, such as the rows of W. Without `weights`, each entry weighs 1."""

    offsets: Ref
    entries: Ref
    weights: Ref | None = None


Plain: TypeAlias = Ref | SparseRef | TextRef | ListsRef


class Delta(NamedTuple):
    """New rows for rising `slots` of a column. Of two for one slot, the higher `serial` wins."""

    serial: int
    slots: Ref
    rows: Plain


class Patch(NamedTuple):
    """The rows of a delta, from `start` up to `stop`, that belong to the block from slot `first`.

    For a matrix in panels, `columns` says which column each of theirs is, as a panel's does.
    """

    delta: Delta
    first: int
    start: int
    stop: int
    columns: tuple[int, ...] = ()


class Patched(NamedTuple):
    """A block whose rows have changed since its base was written, and its size with the changes."""

    base: Plain
    patches: tuple[Patch, ...]  # oldest first
    rows: int
    entries: int


class Panels(NamedTuple):
    """A matrix kept as groups of columns, so that one column can be replaced alone.

    `columns[p][j]` is the matrix column held by column j of `arrays[p]`, or -1 once replaced.
    Entries that no panel and no patch holds are zero.
    """

    arrays: tuple[Ref, ...] = ()
    columns: tuple[tuple[int, ...], ...] = ()
    patches: tuple[Patch, ...] = ()

    @property
    def held(self) -> set[int]:
        """The columns of the matrix that a panel or a patch holds."""
        return set().union(*self.columns, *(patch.columns for patch in self.patches)) - {-1}

    def renumbered(self, new: Mapping[int, int]) -> "Panels":
        """Give each column its number in `new`, and drop those that have none."""

        def numbers(columns: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(new.get(column, -1) for column in columns)

        columns = list(map(numbers, self.columns))
        kept = [p for p, panel in enumerate(columns) if max(panel) >= 0]
        patches = (patch._replace(columns=numbers(patch.columns)) for patch in self.patches)
        return Panels(
            tuple(self.arrays[p] for p in kept),
            tuple(columns[p] for p in kept),
            tuple(patch for patch in patches if max(patch.columns) >= 0),
        )

    def with_panel(self, array: Ref, columns: tuple[int, ...]) -> "Panels":
        rest = self.renumbered({column: column for column in self.held.difference(columns)})
        return Panels((*rest.arrays, array), (*rest.columns, columns), rest.patches)


Item: TypeAlias = Plain | Patched | Panels
Fields: TypeAlias = Mapping[str, Item]


def patches_of(item: Item | None) -> tuple[Patch, ...]:
    return item.patches if isinstance(item, Patched | Panels) else ()


def base_of(item: Item) -> Plain:
    assert not isinstance(item, Panels), "a matrix in panels is read by its columns"
    return item.base if isinstance(item, Patched) else item


def base_refs(item: Item) -> tuple[Ref, ...]:
    """Return an item's arrays, without those of its deltas."""
    if isinstance(item, Panels):
        return item.arrays
    base = base_of(item)
    return (base,) if isinstance(base, Ref) else tuple(p for p in base if isinstance(p, Ref))


def delta_refs(delta: Delta) -> tuple[Ref, ...]:
    return delta.slots, *base_refs(delta.rows)


def refs_of(item: Item) -> tuple[Ref, ...]:
    """Return all the arrays that an item needs."""
    return *base_refs(item), *(ref for patch in patches_of(item) for ref in delta_refs(patch.delta))


def item_bytes(item: Item) -> int:
    """Return about the size in memory of an item's rows."""
    return sum(ref.nbytes for ref in base_refs(item))


def row_count(item: Item) -> int:
    if isinstance(item, Patched):
        return item.rows
    rows = max((ref.shape[0] for ref in base_refs(item)[:1]), default=0)
    return rows if isinstance(item, Ref | Panels) else rows - 1


def entry_count(item: Item) -> int:
    """Return the number of values in all of an item's rows."""
    if isinstance(item, Patched):
        return item.entries
    return sum(math.prod(ref.shape) for ref in base_refs(item)[-1:])
