"""What the features show of the labels: that a column gives them away, or that rows have moved."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.ids import Ids, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.formats.frames import counts_rows
from dist_lp.readers.names import key
from dist_lp.readers.roles.features import Features
from dist_lp.readers.roles.meaning import spelling
from dist_lp.readers.table import Table

_NO_CHANCE = 20  # rows: fewer may be alike by chance
_COMPARED = 100  # columns
_FEW = 5  # rows
_SPLITS = 3  # such as validation and test, on the rows without a label
_PAIRS = 200  # of a label and a cell, in each chunk
_BATCH_VALUES, _BATCHES = 2**18, 8
_MOST_LABELS, _MOST_SOUGHT = 200, 50  # that are compared: of rows read in passing, or one by one
_NEIGHBOURS = 3
_PERMUTATIONS = 4000
_UNLIKELY, _LIKELY = 0.001, 0.1
_WORD_START = re.compile(r"(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?<=^is)|(?<=^has)")


@dataclass
class _Suspect:
    """A column that may give the labels away, with what it holds on the rows read so far."""

    fillers: set[str] = field(default_factory=set)  # on the rows without a label
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # of a label and a cell

    def add(self, values: pa.Array, rows: Array, labels: list[str]) -> None:
        """The first of the labelled `rows` have these `labels`."""
        cells = take_ids(values, rows[: len(labels)]).to_pylist()
        for (label, cell), count in Counter(zip(labels, cells, strict=True)).items():
            self.pairs[label, _cell(cell)] += count
        others = np.delete(np.arange(len(values)), rows)
        for some in (others[:64], others):  # the first few nearly always differ
            if len(self.fillers) <= _SPLITS:
                self.fillers |= set(map(_cell, take_ids(values, some).unique()[:9].to_pylist()))

    def is_copy(self) -> bool:
        """Whether it equals the labels or, where it has gaps, is a code for them."""
        if all(cell in ("", label) for label, cell in self.pairs):
            return True
        return self.is_code() and "" in self.fillers - {cell for _, cell in self.pairs}

    def is_code(self) -> bool:
        """Whether each label has one cell, which no other label has."""
        labels, cells = {label for label, _ in self.pairs}, {cell for _, cell in self.pairs}
        return len(labels) == len(cells) == len(self.pairs)

    def counts_classes(self) -> bool:
        """Whether its cells number the classes, as encoders of labels do. A few may have no label.

        Other numbers that tell the classes apart are a fine feature, as a count of legs is.
        """
        highest = len(self.pairs) + len(self.pairs) // 3
        return all(cell.isdecimal() and int(cell) <= highest for _, cell in self.pairs)

    def is_flag(self, unlabelled: int) -> bool:
        """Whether it sets labelled rows apart, as `split`, `annotator` and `is_fraud` do."""
        marked = sum(count for (_, cell), count in self.pairs.items() if cell not in self.fillers)
        if len(self.fillers) > 1:
            few = len(self.fillers) <= _SPLITS and unlabelled >= _NO_CHANCE
            return few and marked == self.pairs.total()
        like_unlabelled = {label for label, cell in self.pairs if cell in self.fillers}
        follows_label = len(dict(list(self.pairs))) == len(self.pairs) and len(like_unlabelled) < 2
        too_often = marked >= _FEW and marked * unlabelled >= _NO_CHANCE * self.pairs.total()
        too_often &= bool(self.fillers) or len({cell for _, cell in self.pairs}) < _NO_CHANCE
        return self.is_copy() or follows_label or too_often

    def tells(self) -> bool:
        """Whether it holds anything that could give a label away."""
        cells = {cell for _, cell in self.pairs} - {""}
        return len(cells) > 1 or bool(cells - self.fillers)

    def is_constant(self, classes: int) -> bool:
        like_unlabelled = {label for label, cell in self.pairs if cell in self.fillers}
        return len(like_unlabelled) >= min(classes, _NO_CHANCE) and not self.tells()


def _cell(value: object) -> str:
    text = "" if value is None else spelling(str(value))
    return "" if names.is_missing(text) else text


def _is_named_after(heading: str, labels_key: str) -> bool:
    """Whether a header speaks of the labels. `ageCode` does of `age`, and `mortgage` does not."""
    if "label" in key(heading) or "target" in key(heading):
        return True
    tails = (key(heading[word.start() :]) for word in _WORD_START.finditer(heading))
    return len(labels_key) > 2 and any(tail.startswith(labels_key) for tail in tails)


def copies_of_labels(
    table: Table, columns: list[int], rows: int, positions: Array, labels: Ids, header: str | None
) -> list[int]:
    """Find the `columns` that give away the labels of the rows at `positions`, under any header.

    A fine feature may equal a few labels of two classes by chance, and a matrix has no column
    that is filled in by mistake. Reading stops when no column is left in doubt.
    """
    if not columns or len(positions) < _FEW:
        return []
    columns = sorted({*columns[: 1 if table.nameless else _COMPARED], columns[-1]})
    counts = to_numbers(pc.value_counts(labels).field(1))
    many = len(labels) - counts.max() >= 10 and (len(counts) > 2 or len(labels) >= 50)
    recur, unlabelled = 2 * len(counts) <= len(labels), rows - len(positions)

    def is_suspect(column: int, own: _Suspect) -> bool:
        if own.is_constant(len(counts)):
            return False
        if not table.nameless:
            is_named = _is_named_after(table.heading(column), key(header or ""))
            is_recoded = recur and own.is_code() and (is_named or (many and own.counts_classes()))
            if is_recoded or (many and own.is_copy()):
                return True
        return unlabelled >= _FEW and own.is_flag(unlabelled)

    order, suspects, start = np.argsort(positions), {column: _Suspect() for column in columns}, 0
    for chunk in table.chunks(columns):
        first, last = np.searchsorted(positions, [start, start + len(chunk[0])], sorter=order)
        own = np.random.default_rng(0).permutation(order[first:last])
        spelled = [spelling(str(label)) for label in take_ids(labels, own[:_PAIRS]).to_pylist()]
        for column, cells in zip(columns, chunk, strict=True):
            suspect = suspects.pop(column, None)
            if suspect is not None and not pa.types.is_nested(cells.values.type):
                suspect.add(cells.values, positions[own] - start, spelled)
                if is_suspect(column, suspect):
                    suspects[column] = suspect
        start += len(chunk[0])
        if not suspects:
            break
    return [column for column, suspect in suspects.items() if suspect.tells()]


def chance_of_fit(features: Features, labels: Ids, rows: Array, rivals: Array, reach: int) -> float:
    """Return how often chance alone lets labels fit the rows `rivals` so much better than `rows`.

    Labels fit where they agree with those of the nearest labelled rows. This is a permutation
    test. Only the first `reach` rows are read, unless single rows can be.
    """
    if features.matrix.step == 1 and features.rows > reach:
        reach, most = features.rows, _MOST_SOUGHT
    else:
        most = _MOST_LABELS
    chosen = np.flatnonzero((np.minimum(rows, rivals) >= 0) & (np.maximum(rows, rivals) < reach))
    chosen = np.sort(chosen[np.unique(rows[chosen], return_index=True)[1]])
    chosen = chosen[:: len(chosen) // most + 1]
    if len(chosen) <= _NEIGHBOURS or not features.columns or len(labels.unique()) == 1:
        return 1.0
    wanted, places = np.unique(np.stack([rows[chosen], rivals[chosen]]), return_inverse=True)
    points = _points(features, wanted)
    nearest = [_nearest(points[own]) for own in places.reshape(2, -1)]
    given = take_ids(labels, chosen)
    is_numeric = pa.types.is_floating(given.type)
    values = to_numbers(given if is_numeric else given.dictionary_encode().indices)
    ranks = np.searchsorted(np.sort(values), values).astype(np.int16)

    def gain(ranks: Array) -> Array:
        errors = [np.abs(ranks[:, own] - ranks[:, :, None]) for own in nearest]
        errors = errors if is_numeric else list(map(np.sign, errors))
        return np.asarray((errors[0] - errors[1]).sum(axis=(1, 2)))

    if (observed := gain(ranks[None])) <= 0:
        return 1.0
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_PERMUTATIONS, 1)), axis=1)
    return float(np.mean(gain(shuffled) >= observed))


def _points(features: Features, rows: Array) -> Array:
    """Return the features of some rows, which rise, with a deviation of 1 in each column."""
    matrix, step = features.matrix, max(_BATCH_VALUES // features.columns, 1)
    if matrix.step == 1 and rows[-1] > step * _BATCHES:
        parts = (replace(features, matrix=matrix.between(range(row, row + 1))) for row in rows)
        taken = [next(part.batches(1)) for part in parts]
    else:
        batches = zip(range(0, rows[-1] + 1, step), features.batches(step), strict=False)
        taken = [batch[rows[rows // step == start // step] - start] for start, batch in batches]
    if features.sparse:
        from scipy.sparse import vstack

        whole = vstack(taken, format="csr")
        taken = [whole[:, np.unique(whole.indices)].toarray()]
    points = np.concatenate(taken, dtype=np.float64)
    return np.asarray((points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-12))


def _nearest(points: Array) -> Array:
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1)[:, :_NEIGHBOURS]


def check_count_from_0(features: Features, labels: Ids, rows: Array) -> None:
    """Refuse labels that fit the features far better if their row numbers count from 1."""
    reach = _BATCHES * _BATCH_VALUES // max(features.columns, 1)
    if rows.all() and chance_of_fit(features, labels, rows, rows - 1, reach) <= _UNLIKELY:
        raise InputError(
            f"The rows of {features.matrix.name} are numbered from 0, but the labels fit them as "
            "if their ids counted from 1. Subtract 1 from each id, or give the rows an id column."
        )


def check_index(features: Features, labels: Ids, rows: Array, frame: Any, indexed: Any) -> None:
    """Labels for all rows of a frame go by their index, but may have been meant in their order.

    An index that only counts the frame's rows may have been reset, so then the features must
    speak for it. Otherwise it is enough that they do not speak against it.
    """
    own, index = frame.index, indexed.index
    if len(own) != len(index) or own.equals(index) or not (own.is_unique and index.is_unique):
        return
    places = index.get_indexer(own[rows])
    if counts_rows(own) and (places >= 0).all():
        is_wrong = chance_of_fit(features, labels, places, rows, features.rows) > _LIKELY
    else:
        is_wrong = chance_of_fit(features, labels, rows, places, features.rows) <= _UNLIKELY
    if is_wrong:
        raise InputError(
            "The labels and the features have their index in different orders, and one of them "
            "may have been reset. Pass labels.to_numpy() to match them by position, or "
            "labels.reindex(features.index) to match them by index."
        )
