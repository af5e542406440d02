"""A version of a store as a typed value. Only this module reads or writes a manifest's `meta`."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import AUTO, GraphOptions, SolveOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.config.text import Embedder
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Column, Written
from dist_lp.model.fields import Field
from dist_lp.storage.chunks import damaged
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Fields, Item, base_of, base_refs, item_bytes, value_count
from dist_lp.storage.manifest import MALFORMED, Manifest
from dist_lp.storage.migration import migrated
from dist_lp.storage.store import Store, version_path

ID_INDEX = "id_index"  # how the names of the arrays of `id_index.py` start


@dataclass(frozen=True)
class Scaling:
    """How features were scaled. `sparse` is their form, and `dtype` that of the result."""

    scale: str = "none"
    sparse: bool = False
    dtype: str = "float64"


@dataclass(frozen=True)
class Search:
    """How the neighbours were found. Stored distances are multiples of `unit`."""

    metric: str = "euclidean"
    unit: float = 1.0
    k: int = 0
    method: str = "exact"
    recall: float | None = None
    probes: float | None = None  # the mean number of cells that a row searched
    cells: int | None = None
    lone_texts: bool | None = None  # rows are only texts, and the last column marks empty ones


def meta_field(default: Any, key: str = "", *, always: bool = False) -> Any:
    """Declare a member of `meta`. Unless `always`, it is left out while it has its default."""
    return field(default=default, metadata={"key": key, "always": always})


@dataclass(frozen=True)
class Version:
    """Nodes sit in numbered slots. Block b holds the slots from b · `block_rows` on.

    A step takes a version and returns another, with more columns. It has a `number` once it is
    committed. It pickles with its store's location, so tasks can read through it.
    """

    store: Store
    block_rows: int
    slots: int = 0
    kind: str = "propagation"  # or "pu"
    number: int = 0
    created: str = ""
    summary: Mapping[str, Any] = field(default_factory=dict)  # what its run reported
    _blocks: tuple[Fields, ...] = ()
    _arrays: Fields = field(default_factory=dict)
    _state: Mapping[str, Any] = field(default_factory=dict)  # of `meta`, what a `State` reads

    graph: GraphOptions = field(default_factory=GraphOptions)
    solve: SolveOptions = field(default_factory=SolveOptions)  # with what `auto` has chosen
    asked_method: str = meta_field(AUTO, always=True)
    asked_alpha: float | None = meta_field(None)
    tuned: Sequence[str] = meta_field(())  # options that jobs keep, as those that `tune` set

    nodes: int = meta_field(0, always=True)  # the slots in use
    next_rank: int = meta_field(0, always=True)
    source: str = meta_field("features", always=True)  # or "edges"
    reading: ReadOptions = meta_field(ReadOptions(), always=True)  # how later files are read
    built_slots: int = meta_field(0)  # the slots when the nodes were last put in order
    integer_slots: int = meta_field(0)  # two-sided: slots with integer ids; -1 if any is text
    job_updates: int = meta_field(0)  # made by a job since it last fitted
    own_table: bool = meta_field(False)  # some nodes came in a second table, and have made-up ids
    edge_schema: EdgeSchema = meta_field(EdgeSchema())
    kind_weights: Sequence[float] = meta_field(())  # by kind: the factors in W, if any were learned

    schema: FeatureSchema = meta_field(FeatureSchema(0))
    embedder: Embedder = meta_field(Embedder())
    scaling: Scaling = meta_field(Scaling(), "transform")
    search: Search = meta_field(Search())
    next_id: int | None = meta_field(None)  # for a new row that has no id

    @classmethod
    def open(cls, store: Store, at: int | None = None) -> Self:
        """Return version `at` of a store, or its newest."""
        return cls.parse(store, store.manifest(at))

    @classmethod
    def parse(cls, store: Store, manifest: Manifest) -> Self:
        try:
            manifest = migrated(store, manifest)
            values = _parse_meta(manifest)
        except MALFORMED:
            raise damaged(
                store.files, version_path(manifest.version), "is not a manifest"
            ) from None
        head = manifest.block_rows, manifest.slots, manifest.kind, manifest.version
        contents = manifest.summary, manifest.blocks, manifest.arrays
        return cls(store, *head, manifest.created, *contents, **values)

    def to_manifest(self) -> Manifest:
        meta = dict(self._state)
        meta.setdefault("options", self.graph.to_dict() | self.solve.to_dict())
        for member in _MEMBERS:
            value = getattr(self, member.name)
            if member.metadata["always"] or value != member.default:
                meta[member.metadata["key"] or member.name] = _to_json(value)
        contents = self._blocks, self._arrays, meta, self.summary
        return Manifest(
            self.kind, self.block_rows, self.slots, *contents, self.number, self.created
        )

    @property
    def options(self) -> dict[str, Any]:
        """The options of the fit, by name."""
        if "options" in self._state:  # the method has options of its own
            return dict(self._state["options"])
        options = self.graph.to_dict() | self.asked.to_dict()
        return options | {"alpha": None} if self.searches_alpha else options

    @property
    def searches_alpha(self) -> bool:
        """Whether α is left to `auto`."""
        return self.asked_method == AUTO and self.asked_alpha is None

    @property
    def asked(self) -> SolveOptions:
        """`solve` as it was asked for, before `auto` chose a method and α."""
        if self.asked_method != AUTO:
            return self.solve
        return replace(self.solve, method=AUTO, alpha=self.asked_alpha or SolveOptions.alpha)

    @property
    def blocks(self) -> range:
        return range(len(self._blocks))

    def span(self, block: int) -> slice:
        """The slots of a block."""
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, self.slots))

    def rows(self, block: int) -> int:
        return min(self.block_rows, self.slots - block * self.block_rows)

    def column(self, name: str) -> Column:
        """Return a column, which is false if the version lacks it."""
        return Column(self.store, name, self.block_rows, self.slots, self._blocks)

    def block_items(self, block: int) -> Fields:
        """Return how each column of a block is stored."""
        return self._blocks[block]

    def array(self, name: str) -> Any:
        """Return an array of the whole model, or None if the version lacks it."""
        return self.store.get(self._arrays[name]) if name in self._arrays else None

    def array_rows(self, name: str, places: Array) -> Any:
        """Return some rows of an array of the whole model, at distinct and rising `places`."""
        return self.store.items.rows(base_of(self._arrays[name]), places)

    def array_values(self, name: str) -> int:
        """Return the number of values in an array of the whole model, without reading it."""
        return value_count(self._arrays[name]) if name in self._arrays else 0

    def array_items(self) -> Fields:
        return self._arrays

    def array_names(self, prefix: str = "") -> list[str]:
        return [name for name in self._arrays if name.startswith(prefix)]

    def row_bytes(self) -> float:
        """Return the bytes of a slot's values in all columns, as the first block has them."""
        sizes = {base_refs(item)[:1]: item_bytes(item) for item in self._blocks[0].values()}
        return sum(sizes.values()) / max(1, self.rows(0))  # two names for one array count once

    def changed_blocks(self, old: "Version", names: Sequence[str] | None = None) -> list[int]:
        """Return the blocks in which these columns, or any, are not the arrays that `old` has."""
        pairs = zip_longest(
            self._blocks, old._blocks[: len(self._blocks)], fillvalue=dict[str, Item]()
        )
        return [
            block
            for block, (now, then) in enumerate(pairs)
            if any(now.get(name) != then.get(name) for name in names or now)
        ]

    def with_graph_of(self, built: "Version") -> Self:
        """Take the nodes, columns and arrays of a graph that was built, in place of its own."""
        return replace(self, **{name: getattr(built, name) for name in _OF_THE_GRAPH})

    def with_slots(self, slots: int) -> Self:
        """Grow to `slots`, appending blocks that hold nothing yet."""
        missing = -(-slots // self.block_rows) - len(self._blocks)
        return replace(self, slots=slots, _blocks=self._blocks + ({},) * missing)

    def with_blocks(self, written: Mapping[int, Written] | Sequence[Written]) -> Self:
        """Add the items that tasks have written: given by block, or for every block in order."""
        blocks, arrays = list(self._blocks), self._arrays
        for block, items in written.items() if isinstance(written, Mapping) else enumerate(written):
            blocks[block] = _merged(blocks[block], items)
            if Field.IDS in items:  # other nodes may be in its slots now
                arrays = _merged(arrays, dict.fromkeys(self.array_names(ID_INDEX)))
        return replace(self, _blocks=tuple(blocks), _arrays=arrays)

    def with_rows(
        self, draft: Draft, name: str, slots: Array, values: Any, columns: Sequence[int] = ()
    ) -> Self:
        """Give `slots` new rows in a column. For a matrix in panels, they have these `columns`."""
        written = self.column(name).write_rows(draft, slots, values, columns)
        return replace(self.with_blocks(written), _arrays=self._arrays)

    def with_alias(self, name: str, of: str) -> Self:
        """Make one column another name for a second."""
        return self.with_blocks([{name: fields.get(of)} for fields in self._blocks])

    def with_columns_of(self, source: "Version", *names: str) -> Self:
        """Take columns of a version that has the same nodes in the same slots."""
        return self.with_blocks([{name: b.get(name) for name in names} for b in source._blocks])

    def without_columns(self, *names: str) -> Self:
        return self.with_blocks([dict.fromkeys(names)] * len(self._blocks))

    def with_arrays(self, draft: Draft, **arrays: Any) -> Self:
        """Store arrays of the whole model, unless they are unchanged. None drops one."""
        items: Written = {}
        for name, value in arrays.items():
            dense = isinstance(value, np.ndarray)
            if dense and self.array_values(name) == value.size and _same(self.array(name), value):
                continue
            items[name] = None if value is None else draft.put(name, value, compressed=dense)
        return self.with_array_items(items)

    def with_array_items(self, items: Mapping[str, Item | None]) -> Self:
        """Add arrays of the whole model that tasks have written. None drops one."""
        return replace(self, _arrays=_merged(self._arrays, dict(items)))

    def without_arrays(self, prefix: str) -> Self:
        return self.with_array_items(dict.fromkeys(self.array_names(prefix)))

    def without_states(self) -> Self:
        return replace(self, _state={})

    def with_arrays_of(self, source: "Version", prefix: str) -> Self:
        """Take the arrays of `source` whose names start with `prefix`, in the place of its own."""
        taken = {name: source._arrays[name] for name in source.array_names(prefix)}
        return self.without_arrays(prefix).with_array_items(taken)


_OF_THE_GRAPH = (
    *("block_rows", "slots", "_blocks", "_arrays", "nodes", "next_rank", "built_slots"),
    *("integer_slots", "job_updates", "scaling", "search", "edge_schema", "kind_weights"),
)
_MEMBERS = [member for member in fields(Version) if member.metadata]
_KEYS = {member.metadata["key"] or member.name for member in _MEMBERS}


@dataclass(frozen=True)
class State:
    """What a method keeps in `meta`. Each field of a subclass is a member, with a default."""

    key: ClassVar[str] = ""  # of the object in `meta` that has the members, if not `meta` itself

    @classmethod
    def of(cls, version: Version) -> Self:
        stored = version._state.get(cls.key, {}) if cls.key else version._state
        defaults = vars(cls())
        try:
            names = defaults.keys() & stored.keys()
            return cls(**{name: _from_json(stored[name], defaults[name]) for name in names})
        except MALFORMED:
            path = version_path(version.number)
            raise damaged(version.store.files, path, "is not a manifest") from None

    @classmethod
    def put(cls, version: Version, **members: Any) -> Version:
        """Return `version` with these members changed."""
        return replace(cls.of(version), **members).on(version)

    def on(self, version: Version) -> Version:
        """Return `version` with this state in place of its own."""
        members = {name: _to_json(value) for name, value in vars(self).items()}
        state = {self.key: members} if self.key else members
        return replace(version, _state={**version._state, **state})


def _parse_meta(manifest: Manifest) -> dict[str, Any]:
    values: dict[str, Any] = {}
    meta = manifest.meta
    for member in _MEMBERS:
        value = meta.get(member.metadata["key"] or member.name, MISSING)
        if value is not MISSING:
            values[member.name] = _from_json(value, member.default)
    options, state = meta["options"], {key: meta[key] for key in meta.keys() - _KEYS}
    if manifest.kind == "propagation":
        values["solve"] = SolveOptions.pick(state.pop("options"))
    return values | {"graph": GraphOptions.pick(options), "_state": state}


def _from_json(value: Any, default: Any) -> Any:
    """Return a member of `meta` as the type of its default, or raise TypeError."""
    if value is None and default is None:
        return None
    if hasattr(default, "__dataclass_fields__"):
        return type(default)(**value)
    kinds = {tuple: list | tuple, float: int | float, type(None): int | float}
    if not isinstance(value, kinds.get(type(default), type(default))):
        raise TypeError(f"{value!r} is of the wrong type")
    return value


def _to_json(value: Any) -> Any:
    if isinstance(value, FeatureSchema):
        return value.to_json()
    if isinstance(value, Search):
        return {name: item for name, item in vars(value).items() if item is not None}
    return dict(vars(value)) if hasattr(value, "__dataclass_fields__") else value


def _merged(old: Fields, new: Written) -> Fields:
    return {name: item for name, item in {**old, **new}.items() if item is not None}


def _same(old: Any, new: Array) -> bool:
    return isinstance(old, np.ndarray) and old.dtype == new.dtype and np.array_equal(old, new)
