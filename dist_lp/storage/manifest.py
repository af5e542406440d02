"""The manifest: one version of a store, as the names of its arrays. See storage/format.md."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import google_crc32c

from dist_lp.errors import StoreError

FORMAT = 1
_ARRAY_PATH = re.compile(r"data/[\w-]+/[\w-]+")


class Ref(NamedTuple):
    """A stored array."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    packed: bool
    crc: int

    @property
    def chunk_path(self) -> str:
        return f"{self.path}/c" + ".0" * len(self.shape)

    @property
    def metadata_path(self) -> str:
        return f"{self.path}/zarr.json"

    @property
    def nbytes(self) -> int:
        """Its size in memory."""
        bits = self.dtype.lstrip("abcdefghijklmnopqrstuvwxyz")
        return math.prod(self.shape) * int(bits or 8) // 8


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


class Panels(NamedTuple):
    """A matrix kept as groups of columns, so that one column can be replaced alone.

    `columns[p][j]` is the matrix column held by column j of `arrays[p]`, or -1 once replaced.
    Entries that no panel holds are zero.
    """

    arrays: tuple[Ref, ...] = ()
    columns: tuple[tuple[int, ...], ...] = ()

    def renumbered(self, new: Mapping[int, int]) -> "Panels":
        """Give each column its number in `new`, and drop those that have none."""
        columns = [tuple(new.get(column, -1) for column in panel) for panel in self.columns]
        kept = [p for p, panel in enumerate(columns) if max(panel) >= 0]
        return Panels(tuple(self.arrays[p] for p in kept), tuple(columns[p] for p in kept))

    def with_panel(self, array: Ref, columns: tuple[int, ...]) -> "Panels":
        held = {column for panel in self.columns for column in panel}
        rest = self.renumbered({column: column for column in held.difference(columns)})
        return Panels((*rest.arrays, array), (*rest.columns, columns))


Item: TypeAlias = Ref | SparseRef | TextRef | Panels
Fields: TypeAlias = Mapping[str, Item]


def refs_of(item: Item) -> tuple[Ref, ...]:
    if isinstance(item, Ref):
        return (item,)
    if isinstance(item, Panels):
        return item.arrays
    return tuple(part for part in item if isinstance(part, Ref))


def item_bytes(item: Item) -> int:
    return sum(ref.nbytes for ref in refs_of(item))


@dataclass(frozen=True)
class Manifest:
    """Nodes sit in `slots` numbered places. Block b holds slots from b · `block_rows` on."""

    kind: str  # "propagation" or "pu"
    block_rows: int
    slots: int = 0
    blocks: tuple[Fields, ...] = ()  # arrays with one row per slot, by name
    arrays: Fields = field(default_factory=dict)  # arrays of the whole model, by name
    meta: Mapping[str, Any] = field(default_factory=dict)  # plain JSON: options, classes, bounds
    summary: Mapping[str, Any] = field(default_factory=dict)  # what the run that made it reported
    version: int = 0  # 0 until committed
    created: str = ""

    def span(self, block: int) -> slice:
        """The slots of a block."""
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, self.slots))

    def rows(self, block: int) -> int:
        return min(self.block_rows, self.slots - block * self.block_rows)

    def with_slots(self, slots: int) -> Self:
        """Grow to `slots`, appending blocks that have no fields yet."""
        missing = -(-slots // self.block_rows) - len(self.blocks)
        return replace(self, slots=slots, blocks=self.blocks + ({},) * missing)

    def with_fields(self, changes: Mapping[int, Mapping[str, Item | None]]) -> Self:
        """Set fields of some blocks. None removes a field."""
        blocks = list(self.blocks)
        for block, fields in changes.items():
            blocks[block] = _merged(blocks[block], fields)
        return replace(self, blocks=tuple(blocks))

    def without_fields(self, *names: str) -> Self:
        return self.with_fields(dict.fromkeys(range(len(self.blocks)), dict.fromkeys(names)))

    def with_arrays(self, **arrays: Item | None) -> Self:
        return replace(self, arrays=_merged(self.arrays, arrays))

    def with_meta(self, **meta: Any) -> Self:
        return replace(self, meta=_merged(self.meta, meta))

    def refs(self) -> Iterator[Ref]:
        for fields in (self.arrays, *self.blocks):
            for item in fields.values():
                yield from refs_of(item)

    def to_json(self) -> bytes:
        return sealed(
            {
                "format": FORMAT,
                "version": self.version,
                "created": self.created,
                "kind": self.kind,
                "summary": self.summary,
                "meta": self.meta,
                "block_rows": self.block_rows,
                "slots": self.slots,
                "arrays": _encode_fields(self.arrays),
                "blocks": [_encode_fields(fields) for fields in self.blocks],
            }
        )

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        plain = ("kind", "block_rows", "slots", "meta", "summary", "version", "created")
        return cls(
            blocks=tuple(_decode_fields(fields) for fields in document["blocks"]),
            arrays=_decode_fields(document["arrays"]),
            **{name: document[name] for name in plain},
        )


def sealed(document: Mapping[str, Any]) -> bytes:
    """Write JSON whose last member is the CRC32C of the bytes before that member."""
    body = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()[:-1]
    return body + b',"crc":%d}' % google_crc32c.value(body)


def unsealed(content: bytes) -> dict[str, Any]:
    """Read what `sealed` wrote. Raises ValueError if it is cut or altered."""
    document: dict[str, Any] = json.loads(content)
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise StoreError(
            f"The store has format {document['format']}, and this dist-lp reads formats up to "
            f"{FORMAT}. Upgrade dist-lp."
        )
    if document.get("crc") != google_crc32c.value(content[: content.rfind(b',"crc":')]):
        raise ValueError("wrong checksum")
    return document


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**old, **new}.items() if value is not None}


def _encode_fields(fields: Fields) -> dict[str, Any]:
    """A Ref is a JSON list, and the other items are objects."""
    return {
        name: item if isinstance(item, Ref) else item._asdict() for name, item in fields.items()
    }


def _decode_fields(fields: Mapping[str, Any]) -> dict[str, Item]:
    return {name: _decode_item(item) for name, item in fields.items()}


def _decode_item(item: Any) -> Item:
    if isinstance(item, list):
        return _decode_ref(item)
    if "utf8" in item:
        return TextRef(_decode_ref(item["offsets"]), _decode_ref(item["utf8"]))
    if "indptr" in item:
        indptr, indices, data = (_decode_ref(item[name]) for name in ("indptr", "indices", "data"))
        return SparseRef(indptr, indices, data, item["columns"])
    return Panels(tuple(map(_decode_ref, item["arrays"])), tuple(map(tuple, item["columns"])))


def _decode_ref(ref: list[Any]) -> Ref:
    path, shape, dtype, packed, crc = ref
    if not _ARRAY_PATH.fullmatch(path):
        raise ValueError(f"{path!r} is not the path of an array")
    return Ref(path, tuple(shape), dtype, packed, crc)
