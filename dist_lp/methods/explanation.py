"""What a node's answer rests on: given labels, and the columns of a table.

A column's effect is by how much the answer falls, on average, when the node's cell is replaced by
those of other rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dist_lp.config.schema import FeatureSchema, Reading
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form, is_dense, stack
from dist_lp.learning.inputs import sample_slots
from dist_lp.methods.base import Facts
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.influence import influence
from dist_lp.propagation.labels import class_values
from dist_lp.propagation.readout import ReadOut
from dist_lp.propagation.state import LabelState

_OTHER_ROWS = 8, 48  # the least, for wide tables, and the most
_BATCH_ROWS = 1000
_MOST_COLUMNS = 512


def explain_scores(work: Work, readout: ReadOut, slot: int, count: int | None) -> Facts:
    """The shares of a class's labels add up to the node's score for it, less any `from_prior`."""
    version, given = readout.version, readout.given
    row = Selection(version, np.array([slot]))
    [found], [total] = readout.scores(row).astype(float), readout.totals(row)
    shares, scores = np.zeros(len(given.slots)), _scores(readout, found, total)
    has_prior = bool(LabelState.of(version).prior)
    if _is_linked(readout, slot):
        system, expected = given.system(version.solve, None), 0 if has_prior else total
        shares = influence(work, version, system, slot, expected, version.solve.tol)
    if has_prior:
        sums = np.bincount(given.columns, shares, len(given.classes))
        for column, score in scores.items():
            score["from_prior"] = max(0.0, score["score"] - float(sums[column]))
    listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
    ids = ids_at(version, given.slots[listed]).to_pylist()
    entries = zip(ids, given.columns[listed].tolist(), shares[listed].tolist(), strict=True)
    return {
        "scores": list(scores.values()),
        "contributions": [
            {"id": source, "label": given.classes[column], "share": share}
            for source, column, share in entries
        ],
    }


def _is_linked(readout: ReadOut, slot: int) -> bool:
    """Tell whether some path leads from a node to a given label."""
    slots = np.append(readout.given.slots, slot)
    components = readout.version.column(Field.COMPONENT).rows(slots)
    return bool(components[-1] in components[:-1])


def _scores(readout: ReadOut, scores: Array, total: float) -> dict[int, dict[str, Any]]:
    """Describe the scores that are not zero by column, from the best class down."""
    classes = readout.given.classes
    [values] = class_values(scores[None], readout.gains, readout.shares, np.array([total]))
    return {
        c: {"label": classes[c], "score": float(scores[c]), "read_out": float(values[c])}
        for c in np.argsort(-values, kind="stable").tolist()
        if scores[c]
    }


def deciding_columns(
    work: Work, version: Version, slot: int, answer: Callable[[Matrix], Array]
) -> list[dict[str, Any]]:
    """List a `column`, its `value` and its `effect`, the largest first. Only tables have any.

    `answer` gives a number for each of some rows of raw features.
    """
    features, schema = version.column(Field.FEATURES), version.schema
    described = version.column(Field.DESCRIBED)
    if not features or not 0 < len(schema.readings) <= _MOST_COLUMNS:
        return []
    if described and not described.rows(np.array([slot]))[0]:
        return []
    count = int(np.clip(2 * _BATCH_ROWS // len(schema.readings), *_OTHER_ROWS))
    slots = np.append(slot, sample_slots(work, version, count))
    rows = features.rows(slots)
    text = ", ".join(schema.text_columns)  # their one vector follows the other columns
    origins = np.array(schema.origins() + [text] * (features.width - schema.columns))
    effects = effects_of(rows, origins, answer)
    [cells], readings = np.asarray(in_form(rows[:1], False)), dict(schema.titled)
    return [
        {
            "column": title,
            "value": _value(schema, readings.get(title), cells, origins == title),
            "effect": effects[title],
        }
        for title in sorted(effects, key=lambda title: -abs(effects[title]))
    ]


def effects_of(rows: Matrix, origins: Array, answer: Callable[[Matrix], Array]) -> dict[str, float]:
    """Return the effects on the first row's answer. `origins` has a title for each column."""
    row, others = rows[[0] * (rows.shape[0] - 1)], rows[1:]
    titles = list(dict.fromkeys(origins.tolist()))
    varied = stack([rows[:1], *(_mixed(row, others, origins == title) for title in titles)])
    starts = range(0, varied.shape[0], _BATCH_ROWS)
    answers = np.concatenate([answer(varied[at : at + _BATCH_ROWS]) for at in starts]).astype(float)
    effects = answers[0] - answers[1:].reshape(len(titles), -1).mean(axis=1)
    pairs = zip(titles, effects.tolist(), strict=True)
    return {title: effect for title, effect in pairs if np.isfinite(effect)}


def _mixed(rows: Any, others: Any, replaced: Array) -> Any:
    """Return `rows`, with the columns `replaced` taken from `others`."""
    if not is_dense(rows):
        return rows.multiply(~replaced) + others.multiply(replaced)
    return np.where(replaced, others, rows)


def _value(schema: FeatureSchema, reading: Reading | None, row: Array, is_own: Array) -> Any:
    """Return a cell as the user knows it, or None if it is missing, or is a text or a vector."""
    cells, flags = row[: len(is_own)][is_own], slice(schema.columns - len(schema.flagged), None)
    if reading is None or row[flags][is_own[flags]].any():
        return None
    if reading.type == "number":
        return float(str(cells[0]))  # without the digits that float32 would gain
    if reading.type == "date":
        return str(np.datetime64(int(np.floor(cells[0])), "D"))
    chosen = np.flatnonzero(cells[: len(reading.categories)])
    return reading.categories[chosen[0]] if len(chosen) else None
