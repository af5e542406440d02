"""The spectral embedding of a graph, which stands in for features where there are none.

A node's row is its entries in the leading eigenvectors of (D + τ)^-1 W, scaled to length 1. With
τ, small components and dangling trees do not take up the leading ones (Qin and Rohe 2013).

They are found by subspace iteration. A round applies a Chebyshev polynomial that damps the
eigenvalues from -1 to 0, a panel at a time, and then makes the columns orthonormal again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.engine import most_teams, run_partitions
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.sinks import WriteColumn
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import steps
from dist_lp.solvers.linear import unit_rows
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Panels

WIDTH = 64
_ROUNDS, _SWEEPS = 4, 8  # more sweeps in a round would spread the columns' sizes beyond float32
_ADDED_DEGREE = 0.25  # τ, as a share of the mean degree
_NEGLIGIBLE = 1e-12  # of the largest squared size: a smaller direction is only rounding


def with_spectrum(work: Work, version: Version) -> Version:
    """Return `version` with the column `spectrum`."""
    draft, blocks, columns = work.draft, version.blocks, range(WIDTH)
    volume = sum(work.map("spectrum", partial(_volume, version), blocks))
    added = _ADDED_DEGREE * volume / version.nodes
    version = version.with_blocks(work.map("spectrum", partial(_draw, draft, version), blocks))
    for remaining in reversed(range(_ROUNDS)):
        operator = Operator(version, 1.0, np.empty(0, int), "float32", added)
        with work.phase("spectrum"):
            filtered, _ = run_partitions(
                work, operator, System(1.0, 0.0), _Filter(draft), columns, most_teams(columns)
            )
        version.column(Field.WALK).discard(draft)
        gram = np.sum(work.map("spectrum", partial(_gram, filtered), blocks), axis=0)
        sizes, directions = np.linalg.eigh(gram)
        is_real = sizes > _NEGLIGIBLE * sizes[-1]
        basis = directions * is_real / np.sqrt(np.where(is_real, sizes, 1))
        write = partial(_write_panels if remaining else _write_spectrum, draft, filtered, basis)
        version = filtered.with_blocks(work.map("spectrum", write, blocks))
        filtered.column(Field.WALK).discard(draft)
    return version


def with_new_rows(work: Work, version: Version, slots: Array) -> Version:
    """Give new nodes the mean direction of their neighbours."""
    rows, others, weights = edges_at(version, slots)
    sums = np.zeros((len(slots), WIDTH), np.float32)
    np.add.at(sums, rows, weights[:, None] * version.column(Field.SPECTRUM).rows(others))
    return version.with_rows(work.draft, Field.SPECTRUM, slots, unit_rows(sums))


@dataclass(frozen=True)
class _Filter:
    draft: Draft

    def __call__(self, partition: Partition, own: Sequence[int]) -> None:
        for first in range(0, len(own), partition.width):
            columns = own[first : first + partition.width]
            partition.load(columns, Field.WALK)
            partition.sweep(list(islice(steps(-1, 0), _SWEEPS)))
            partition.advance()
            partition.changed = set(partition.blocks)
            WriteColumn(self.draft, Field.WALK, WIDTH).take(partition, columns)


def _volume(version: Version, block: int) -> float:
    return float(version.column(Field.DEGREE).block(block).sum())


def _draw(draft: Draft, version: Version, block: int) -> Written:
    random = np.random.default_rng([version.graph.seed, block])
    rows = random.standard_normal((version.rows(block), WIDTH), np.float32)
    rows[version.column(Field.DEGREE).block(block) == 0] = 0
    return _as_panels(draft, rows)


def _iterate(version: Version, block: int) -> Array:
    return version.column(Field.WALK).panel(block, range(WIDTH), float)


def _gram(version: Version, block: int) -> Array:
    rows = _iterate(version, block)
    return np.asarray(rows.T @ rows)


def _write_panels(draft: Draft, version: Version, basis: Array, block: int) -> Written:
    return _as_panels(draft, (_iterate(version, block) @ basis).astype(np.float32))


def _write_spectrum(draft: Draft, version: Version, basis: Array, block: int) -> Written:
    rows = unit_rows(_iterate(version, block) @ basis).astype(np.float32)
    return {Field.SPECTRUM: draft.put(Field.SPECTRUM, rows), Field.WALK: None}


def _as_panels(draft: Draft, rows: Array) -> Written:
    return {Field.WALK: Panels().with_panel(draft.put_array(Field.WALK, rows), tuple(range(WIDTH)))}
