"""The manifest: one version of a store, as the names of its arrays. See storage/format.md."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import google_crc32c

from dist_lp.errors import StoreError
from dist_lp.storage.chunks import Ref
from dist_lp.storage.items import (
    Delta,
    Fields,
    Item,
    Panels,
    Patch,
    Patched,
    Plain,
    RaggedRef,
    base_refs,
    patches_of,
    row_count,
)
from dist_lp.storage.rows import Form

T = TypeVar("T")

FORMAT = 3
_ARRAY_PATH = re.compile(r"data/[\w-]+/[\w-]+")
_RAGGED: dict[Form, tuple[str, ...]] = {  # the members that hold the arrays of each form
    "lists": ("offsets", "entries", "weights"),
    "text": ("offsets", "utf8"),
    "sparse": ("indptr", "indices", "data"),
}
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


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

    def refs(self) -> Iterator[Ref]:
        """Yield every array that the version needs."""
        for item in self._items():
            yield from base_refs(item)
        for delta in self._deltas().values():
            yield from (delta.slots, *base_refs(delta.rows))

    def to_json(self) -> bytes:
        deltas = self._deltas()
        numbers = {path: number for number, path in enumerate(deltas)}
        return to_checked_json(
            {
                "format": FORMAT,
                "version": self.version,
                "created": self.created,
                "kind": self.kind,
                "summary": self.summary,
                "meta": self.meta,
                "block_rows": self.block_rows,
                "slots": self.slots,
                "arrays": _encode_fields(self.arrays, numbers),
                "blocks": [_encode_fields(fields, numbers) for fields in self.blocks],
                "deltas": [_encode(delta, numbers) for delta in deltas.values()],
            }
        )

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Read a manifest of any format. Raises one of MALFORMED if it is none."""
        kinds: dict[str, type] = {"kind": str, "meta": dict, "summary": dict, "created": str}
        head: dict[str, Any] = {name: _typed(document[name], kind) for name, kind in kinds.items()}
        head |= {name: _count(document[name]) for name in ("block_rows", "slots", "version")}
        _count(document["format"])
        deltas = [
            Delta(_count(delta["serial"]), _ref(delta["slots"]), _plain(delta["rows"]))
            for delta in document.get("deltas", ())
        ]
        size = head["block_rows"]
        blocks = [_fields(own, deltas, b * size) for b, own in enumerate(document["blocks"])]
        _require(size > 0 and len(blocks) == -(-head["slots"] // size))
        _require(all(row_count(delta.rows) == row_count(delta.slots) for delta in deltas))
        return cls(blocks=tuple(blocks), arrays=_fields(document["arrays"], [], 0), **head)

    def _items(self) -> Iterator[Item]:
        return (item for fields in (self.arrays, *self.blocks) for item in fields.values())

    def _deltas(self) -> dict[str, Delta]:
        return {p.delta.slots.path: p.delta for item in self._items() for p in patches_of(item)}


MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def to_checked_json(document: Mapping[str, Any]) -> bytes:
    """Write JSON whose last member is the CRC32C of the bytes before that member."""
    body = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()[:-1]
    return body + b',"crc":%d}' % google_crc32c.value(body)


def from_checked_json(content: bytes) -> dict[str, Any]:
    """Read JSON that ends in its checksum. Raises ValueError if it is cut or altered."""
    body, _, crc = content.rstrip().rpartition(b',"crc":')
    _require(crc == b"%d}" % google_crc32c.value(body))
    document: dict[str, Any] = json.loads(content)
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise StoreError(
            f"The store has format {document['format']}, and this dist-lp reads formats up to "
            f"{FORMAT}. Upgrade dist-lp."
        )
    return document


def _encode_fields(fields: Fields, numbers: Mapping[str, int]) -> dict[str, Any]:
    return {name: _encode(item, numbers) for name, item in fields.items()}


def _encode(value: Any, numbers: Mapping[str, int]) -> Any:
    """A Ref and a Patch are JSON lists, and the other items are objects."""
    if isinstance(value, Ref):
        return value if value.chunk_rows else value[:-1]
    if isinstance(value, Patch):
        return numbers[value.delta.slots.path], value.start, value.stop, *value.columns
    if isinstance(value, RaggedRef):
        arrays = dict(zip(_RAGGED[value.form], _encode(value.arrays, numbers), strict=False))
        return arrays | {"columns": value.columns} if value.form == "sparse" else arrays
    if hasattr(value, "_fields"):
        parts = zip(value._fields, value, strict=True)
        return {name: _encode(part, numbers) for name, part in parts}
    if isinstance(value, tuple) and value and isinstance(value[0], Ref | Patch):
        return [_encode(part, numbers) for part in value]
    return value


def _fields(fields: Mapping[str, Any], deltas: Sequence[Delta], first: int) -> dict[str, Item]:
    items = {name: _item(item, deltas, first) for name, item in fields.items()}
    if "indptr" in items:  # format 1 has a field for each array of W
        names = [name for name in ("indptr", "indices", "weights") if items.pop(name, None)]
        items["graph"] = RaggedRef(tuple(_ref(fields[name]) for name in names))
    return items


def _item(item: Any, deltas: Sequence[Delta], first: int) -> Item:
    if isinstance(item, list) or not ("base" in item or "arrays" in item):
        return _plain(item)
    patches = tuple([_patch(patch, deltas, first) for patch in item.get("patches", ())])
    if "base" in item:
        return Patched(_plain(item["base"]), patches, _count(item["rows"]), _count(item["entries"]))
    panels = Panels(
        tuple(map(_ref, item["arrays"])), tuple(map(_integers, item["columns"])), patches
    )
    _require([ref.shape[1] for ref in panels.arrays] == list(map(len, panels.columns)))
    return panels


def _patch(patch: list[Any], deltas: Sequence[Delta], first: int) -> Patch:
    numbers = _integers(patch)
    number, start, stop = numbers[:3]
    if number < 0 or not 0 <= start < stop <= deltas[number].slots.shape[0]:
        raise ValueError(f"{patch!r} is not within its delta")
    return Patch(deltas[number], first, start, stop, numbers[3:])


def _plain(item: Any) -> Plain:
    if isinstance(item, list):
        return _ref(item)
    (form,) = (form for form, keys in _RAGGED.items() if keys[1] in item)
    arrays = tuple(_ref(item[key]) for key in _RAGGED[form] if key != "weights" or key in item)
    return RaggedRef(arrays, form, _count(item["columns"]) if form == "sparse" else 0)


def _ref(ref: list[Any]) -> Ref:
    path, shape, dtype, compressed, crc, *chunk_rows = ref
    _require(_ARRAY_PATH.fullmatch(path) and _DTYPE.fullmatch(dtype) and shape)
    numbers = map(_count, (crc, *chunk_rows))
    return Ref(path, tuple(map(_count, shape)), dtype, _typed(compressed, bool), *numbers)


def _integers(values: list[Any]) -> tuple[int, ...]:
    for value in values:
        if type(value) is not int:
            raise TypeError(f"{value!r} is not an integer")
    return tuple(values)


def _count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value


def _typed(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not a {kind.__name__}")
    return value


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("not a manifest")
