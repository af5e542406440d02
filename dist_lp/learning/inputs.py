"""What the models see of a node. None of it depends on the labels.

`embedding` is a node's features as a short row. `diffused` solves propagation's system with the
embedding in place of Y, and `nearby` gives the mean of the neighbours' first few values.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from dist_lp.evaluation.sampling import shuffle_keys
from dist_lp.execution.work import Work
from dist_lp.features.embedding import Embedding
from dist_lp.features.transform import Transform
from dist_lp.graph.blocks import graph_rows, read_graph, root_degrees
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.model.column import Written
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.gather import Gathered, gather_rows
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.columns import solve_into
from dist_lp.propagation.state import LabelState
from dist_lp.propagation.system import System
from dist_lp.solvers.linear import or_one, unit_rows
from dist_lp.storage.draft import Draft

NEARBY_WIDTH = 16
_WIDTH = 128
_WIDEST = 384  # for sparse features and many classes, each of which needs some directions
_WIDEST_TABLE = 512  # columns, which may all be kept
_SAMPLE_ROWS = 20_000
_SLICE_VALUES = 2**21
_DIFFUSION_TOL = 0.03
_ROUGH_TOL, MANY_NODES = 0.12, 150_000  # where the diffusion is the largest cost of a fit
_STEP = 1e-3  # so small an α gives a node's own row and its neighbours' mean, and little more
_NEARBY = System(_STEP, 0.5, dense=Field.EMBEDDING)
_LOCAL_STEPS = 35  # after which an error among new rows has fallen below the tolerance
_PREFIX = "embedding_"


class Inputs(Protocol):
    """Some nodes, or some rows that are not in the store."""

    @property
    def own(self) -> Array: ...

    @property
    def diffused(self) -> Array: ...

    @property
    def nearby(self) -> Array: ...

    @property
    def edges(self) -> Matrix:
        """Their rows of W, with a column for each slot."""

    def solved(self, name: str, count: int) -> Array:
        """Return their rows of D^-1/2 F, for a solution F that is stored in panels."""


@dataclass(frozen=True)
class StoredInputs:
    rows: Selection

    @cached_property
    def own(self) -> Array:
        if not self.rows.version.column(Field.EMBEDDING):
            return np.empty((len(self.rows), 0), np.float32)
        return np.asarray(self.rows.read(Field.EMBEDDING))

    @cached_property
    def diffused(self) -> Array:
        rows = self.solved(Field.DIFFUSED, self.own.shape[1], np.float32)
        return _as_seen(self.rows.version, rows)

    @cached_property
    def nearby(self) -> Array:
        own = self.own[:, :NEARBY_WIDTH]
        return (self.solved(Field.NEARBY, own.shape[1]) / (1 - _STEP) - own) / _STEP

    @cached_property
    def edges(self) -> Matrix:
        version, block = self.rows.version, self.rows.block
        graph = (
            graph_rows(version, self.rows.slots) if block is None else read_graph(version, block)
        )
        rows = graph.values.astype(float), graph.indices, graph.indptr
        return csr_array(rows, shape=(len(self.rows), version.slots))

    def solved(self, name: str, count: int, dtype: type = float) -> Array:
        if not count:
            return np.empty((len(self.rows), 0))
        roots: Array = root_degrees(self.rows).astype(dtype)[:, None]
        return np.asarray(self.rows.panel(name, range(count), dtype) / roots)


@dataclass(frozen=True)
class QueryInputs:
    """Rows that are not in the store. Each takes one step of the solves from its neighbours."""

    version: Version
    own: Array
    edges: Matrix

    @classmethod
    def of(cls, work: Work, version: Version, features: Matrix) -> "QueryInputs":
        """In a graph that was given as edges, new rows have no neighbours."""
        from dist_lp.neighbours.query import weighted_query

        edges = csr_array((features.shape[0], version.slots))
        if version.source == "features":
            slots, _, weights = weighted_query(work, version, version.graph, features)
            rows, places = np.nonzero(weights)
            edges = csr_array((weights[rows, places], (rows, slots[rows, places])), edges.shape)
        if not version.column(Field.EMBEDDING):
            return cls(version, np.empty((features.shape[0], 0), np.float32), edges)
        return cls(version, embed(version, features), edges)

    @property
    def diffused(self) -> Array:
        system, degree = _diffusion(self.version), or_one(self.edges.sum(axis=1))[:, None]
        own = (1 - system.alpha) * self.own * degree ** (system.power - 0.5)
        from_neighbours = system.alpha * self.solved(Field.DIFFUSED, self.own.shape[1])
        return _as_seen(self.version, own + from_neighbours)

    @property
    def nearby(self) -> Array:
        links, neighbours = self._neighbours
        return np.asarray(links @ neighbours.own[:, :NEARBY_WIDTH])

    def solved(self, name: str, count: int) -> Array:
        links, neighbours = self._neighbours
        return np.asarray(links @ neighbours.solved(name, count))

    @cached_property
    def _neighbours(self) -> tuple[Matrix, StoredInputs]:
        slots = np.unique(self.edges.indices)
        return means_over(self.edges, slots), StoredInputs(Selection(self.version, slots))


def means_over(edges: Matrix, slots: Array) -> Matrix:
    """Return the columns `slots`, which rise, of D^-1 W for some rows of W."""
    rows = np.repeat(np.arange(edges.shape[0]), np.diff(edges.indptr))
    kept = np.isin(edges.indices, slots)
    shares = edges.data[kept] / edges.sum(axis=1)[rows[kept]]
    cells = rows[kept], np.searchsorted(slots, edges.indices[kept])
    return csr_array((shares, cells), shape=(edges.shape[0], len(slots)))


def with_inputs(work: Work, version: Version, *, nearby: bool = False) -> Version:
    """Add the columns that are missing. The embedding is fitted unless the version has one."""
    if not version.column(Field.FEATURES):
        return version
    if not version.array_names(_PREFIX):
        version = _with_embedding(work, version)
    if not version.column(Field.EMBEDDING):
        task = partial(_embed_block, work.draft, version)
        version = version.with_blocks(work.map("features", task, version.blocks))
    width = version.column(Field.EMBEDDING).width
    if not version.column(Field.DIFFUSED):
        tol = _ROUGH_TOL if version.nodes > MANY_NODES else _DIFFUSION_TOL
        version = solve_into(work, version, _diffusion(version), Field.DIFFUSED, width, tol)
    if nearby and not version.column(Field.NEARBY):
        version = solve_into(work, version, _NEARBY, Field.NEARBY, min(width, NEARBY_WIDTH), 1e-5)
    return version


def with_inputs_at(work: Work, version: Version, slots: Array) -> Version | None:
    """Bring some rows, which rise, up to date. Returns None if their neighbours need much memory.

    The other rows stay as they are, so this suits only a small change.
    """
    if not version.column(Field.EMBEDDING) or not len(slots):
        return version
    rows, width = Selection(version, slots), version.column(Field.EMBEDDING).width
    edges = StoredInputs(rows).edges
    near = np.union1d(edges.indices, slots)
    if 32 * width * len(near) > work.plan.room:
        return None
    own = embed(version, rows.read(Field.FEATURES))
    own[~_described(rows)] = 0
    version = version.with_rows(work.draft, Field.EMBEDDING, slots, own)
    links, places = means_over(edges, near), np.searchsorted(near, slots)
    degree = or_one(rows.read(Field.DEGREE))
    solves = (
        (Field.DIFFUSED, _diffusion(version), own),
        (Field.NEARBY, _NEARBY, own[:, :NEARBY_WIDTH]),
    )
    for name, system, values in solves:
        if version.column(name):
            u = StoredInputs(Selection(version, near)).solved(name, values.shape[1])
            seeds = values * system.scale(system.alpha, degree)
            for _ in range(_LOCAL_STEPS):
                u[places] = system.alpha * (links @ u) + seeds
            scores = u[places] * np.sqrt(degree)[:, None]
            version = version.with_rows(work.draft, name, slots, scores, range(values.shape[1]))
    return version


def widest_embedding(version: Version) -> int:
    """Return the most columns that the version's embedding has, or will have."""
    features = version.column(Field.FEATURES)
    return min(features.width, _WIDEST_TABLE) if features else 0


def is_projected(version: Version) -> bool:
    """Tell whether the embedding's columns are directions, of which the first matter most."""
    return version.array_values(_PREFIX + "components") > 0


def without_inputs(version: Version) -> Version:
    """Drop the columns that a change to the graph or the features has made stale."""
    return version.without_columns(*owned_by(Owner.MODEL_INPUTS))


def without_embedding(version: Version) -> Version:
    """Also drop the fitted embedding."""
    return without_inputs(version).without_arrays(_PREFIX)


def embedding_at(work: Work, version: Version, slots: Array) -> Gathered:
    read = partial(_embedding, version)
    return gather_rows(work, "learn", version.column(Field.EMBEDDING), slots, read)


def _embedding(version: Version, slots: Array) -> Array:
    return StoredInputs(Selection(version, slots)).own


def sample_slots(work: Work, version: Version, count: int) -> Array:
    """Return about `count` nodes that have features, in input order."""
    draw = partial(_draw, version, count / version.nodes)
    slots, ranks = np.hstack(work.map("features", draw, version.blocks))
    if len(slots) < min(count, version.nodes) // 4 and count < version.nodes:
        return sample_slots(work, version, 4 * count)  # few of the nodes have features
    return np.asarray(slots[np.argsort(ranks)])


def _draw(version: Version, share: float, block: int) -> Array:
    rows = Selection.of_block(version, block)
    ranks = rows.read(Field.RANK)
    drawn = (ranks >= 0) & (shuffle_keys(ranks) < share) & _described(rows)
    return np.array([rows.slots[drawn], ranks[drawn]])


def _described(rows: Selection) -> Array:
    if not rows.version.column(Field.DESCRIBED):
        return np.ones(len(rows), bool)
    return np.asarray(rows.read(Field.DESCRIBED) > 0)


def _diffusion(version: Version) -> System:
    """Neighbours that were found from the features agree with them, so they may spread further.

    Classes do better if hubs count for less. Numbers need a plain mean, which keeps their scale.
    """
    alpha = 0.9 if version.source == "features" else 0.8
    return System(alpha, 0.5 if version.solve.numeric else 0.0, dense=Field.EMBEDDING)


def _as_seen(version: Version, diffused: Array) -> Array:
    return (diffused if version.solve.numeric else unit_rows(diffused)).astype(np.float32)


def _with_embedding(work: Work, version: Version) -> Version:
    features = version.column(Field.FEATURES)
    classes = len(LabelState.of(version).classes)
    width = int(np.clip(4 * classes, _WIDTH, _WIDEST)) if features.sparse else _WIDTH
    row_bytes = 32 * (features.values // version.slots + width)
    count = int(np.clip(work.plan.room // 2 // row_bytes, 2 * width, _SAMPLE_ROWS))
    slots = sample_slots(work, version, count)
    slots = slots if len(slots) else np.arange(1)  # no node has features any more
    sample = gather_rows(work, "features", features, slots)
    with work.phase("features"):
        return work.runtime.call(_stored_embedding, work.draft, version, width, sample)


def _stored_embedding(draft: Draft, version: Version, width: int, sample: Gathered) -> Version:
    arrays = _fit_embedding(version, width, Transform.load(version).apply(sample()))._asdict()
    return version.with_arrays(draft, **{_PREFIX + name: arrays[name] for name in arrays})


def _fit_embedding(version: Version, width: int, sample: Matrix) -> Embedding:
    if version.schema.is_table and version.graph.scale == "auto" and not version.graph.pca:
        unscaled = version.schema.numbers if version.scaling.scale == "none" else 0
        return Embedding.of_table(sample, unscaled, _WIDEST_TABLE)
    weighted = version.scaling.scale != "none"
    is_narrow = not version.embedder.name and version.column(Field.FEATURES).width <= _WIDEST_TABLE
    widest = _WIDEST_TABLE if is_narrow else 0
    if version.solve.numeric:  # a projection to rows of length 1 would lose their scale
        width = max(width, widest)
    return Embedding.fit(sample, width, version.graph.seed, widest=widest, weighted=weighted)


def embed(version: Version, features: Matrix) -> Array:
    embedding = Embedding(*(version.array(_PREFIX + name) for name in Embedding._fields))
    scaling, column = Transform.load(version), version.column(Field.FEATURES)
    step = max(1, _SLICE_VALUES // (_WIDEST if column.sparse else max(column.width, _WIDTH)))
    starts = range(0, max(1, features.shape[0]), step)
    parts = (in_form(features[start : start + step], column.sparse) for start in starts)
    rows = np.vstack([embedding.apply(scaling.apply(part)) for part in parts])
    if version.search.lone_texts:
        rows[features[:, -1] > 0] = 0  # an empty text says nothing
    return rows


def _embed_block(draft: Draft, version: Version, block: int) -> Written:
    rows = embed(version, version.column(Field.FEATURES).block(block, keep=False))
    rows[~_described(Selection.of_block(version, block))] = 0
    return {Field.EMBEDDING: draft.put(Field.EMBEDDING, rows)}
