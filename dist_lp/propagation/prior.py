"""Starting from another model's probabilities Z: correct and smooth (Huang et al. 2020).

Correct: spread the errors E = Y - Z of the labelled nodes, and add them to Z, each row scaled to
the mean size of an error. Smooth: solve the store's system, with the result as Y's unlabelled rows.

`LabelState.prior` names the columns of the column "prior". Rows that it lacks are zero.
"""

from dataclasses import dataclass, replace

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at
from dist_lp.ids import as_ids, find
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.gather import values_at
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.columns import solve_into
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import LabelState
from dist_lp.propagation.system import System
from dist_lp.storage.draft import Draft

_CORRECTED = "corrected"  # a block field that lasts for one solve
_ERROR_ALPHA = 0.8
_ALPHAS = ((0.95, 0.8), (0.8, 0.5), (0.6, 0.2))  # by the neighbours' share of the own row's lead
_LEAST_ALPHA = 0.001  # which leaves Z as it is, but for nodes that it lacks
_LEAST_TO_JUDGE = 20  # labels
_SAMPLE = 2000
_MOST_NEIGHBOURS = 50_000
_ERROR_TOL = 3e-5
_MOST_SCALE = 100.0  # a smaller spread error is mostly the solver's own error
_LEAST_ERROR = 1e-6


def _prior_of(nodes: Selection) -> Array:
    """Return Z's rows. A removed node has none."""
    column = nodes.version.column(Field.PRIOR)
    if nodes.block is None:
        rows = column.rows(nodes.slots)
    else:
        rows = column.padded(nodes.block, np.zeros((len(nodes), column.width), np.float32))
    return np.where(nodes.read(Field.RANK)[:, None] < 0, 0, rows)


def smoothing_alpha(version: Version, given: GivenLabels) -> float:
    """Return an α that suits how well a node's neighbours tell its class, beside its own row of Z.

    The other model may have been trained on the labels. So its lead over chance on them is scaled
    by how much less sure it is of the other nodes.
    """
    if len(given.slots) < _LEAST_TO_JUDGE:
        return _ALPHAS[0][1]
    sample = given.take(np.arange(0, len(given.slots), 1 + len(given.slots) // _SAMPLE))
    places, others, weights = edges_at(version, sample.slots)
    kept = slice(None, None, 1 + len(others) // _MOST_NEIGHBOURS)
    own, theirs = (_prior_of(Selection(version, slots)) for slots in (sample.slots, others[kept]))
    around = np.zeros(own.shape)
    np.add.at(around, places[kept], weights[kept, None] * theirs)
    columns = find(as_ids(given.classes), as_ids(LabelState.of(version).prior))
    chance = sample.counts().max() / len(sample.slots)

    def lead(rows: Array) -> float:
        right = (columns[rows.argmax(axis=1)] == sample.columns)[rows.any(axis=1)]
        return float(right.mean() - chance) if len(right) else 0.0

    def sureness(rows: Array) -> float:
        rows = rows[rows.any(axis=1)]
        return float(np.mean(rows.max(axis=1) - rows.mean(axis=1))) if len(rows) else 0.0

    spread = np.arange(0, version.slots, 1 + version.slots // _SAMPLE)
    elsewhere = sureness(_prior_of(Selection(version, spread)))
    own_lead = lead(own) * min(1, elsewhere / sureness(own)) if sureness(own) else elsewhere
    return next((a for share, a in _ALPHAS if lead(around) >= share * own_lead), _LEAST_ALPHA)


def correct(
    work: Work, version: Version, given: GivenLabels, system: System
) -> tuple[Version, System]:
    """Write the corrected Z, and return `system` with that as its dense part."""
    columns = find(as_ids(given.classes), as_ids(LabelState.of(version).prior))
    slots, places = np.unique(given.slots, return_inverse=True)
    errors = np.zeros((len(slots), len(given.classes)))
    errors[:, columns] = -values_at(work, "solve", version, _prior_of, slots)
    predicted = errors.any(axis=1)
    errors[places, given.columns] += 1
    errors[~predicted] = 0
    rows, classes = np.nonzero(np.abs(errors) > _LEAST_ERROR)
    spreading = System(_ERROR_ALPHA, 0.0, slots[rows], classes, errors[rows, classes])
    solved = solve_into(work, version, spreading, "errors", len(given.classes), _ERROR_TOL)
    size = float(np.abs(errors).sum() / max(1, predicted.sum()))
    if version.asked_method == AUTO:  # neighbours that do not share labels do not share errors
        size *= min(1, version.solve.alpha / _ERROR_ALPHA)
    step = _Correction(work.draft, solved, given, columns, size, bool(version.solve.keep_top))
    written, components = zip(*work.map("solve", step, version.blocks), strict=True)
    assert system.reached is not None
    reached = np.unique(np.concatenate([system.reached, *components]))
    system = replace(system, dense=_CORRECTED, reached=reached)
    return solved.with_blocks(written), system


@dataclass(frozen=True)
class _Correction:
    draft: Draft
    version: Version
    given: GivenLabels
    columns: Array  # the class of each column of Z
    size: float  # the mean 1-norm of a labelled node's error
    with_sum: bool  # in a column after the classes

    def __call__(self, block: int) -> tuple[Written, Array]:
        """Returns the block's new fields, and the components of its nodes that have a row of Z."""
        prior, span = _prior_of(Selection.of_block(self.version, block)), self.version.span(block)
        classes = range(len(self.given.classes))
        spread = self.version.column("errors").panel(block, classes, "float32")
        norms = np.abs(spread).sum(axis=1, keepdims=True)
        rows = spread * (self.size / np.maximum(norms, max(self.size, _LEAST_ERROR) / _MOST_SCALE))
        rows[:, self.columns] += prior
        entries = slice(*np.searchsorted(self.given.slots, (span.start, span.stop)))
        rows[self.given.slots[entries] - span.start] = 0  # their labels are in the system
        rows = rows.clip(0, None)
        if self.with_sum:
            rows = np.column_stack([rows, rows.sum(axis=1)])
        components = np.unique(self.version.column(Field.COMPONENT).block(block)[prior.any(axis=1)])
        return {_CORRECTED: self.draft.put(_CORRECTED, rows), "errors": None}, components
