"""The columns of a table of features that are none: its ids, and the labels' own column."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import Ids, find, from_texts, is_text, row_ids, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.names import key, name_of
from dist_lp.readers.roles.column_types import Values, parsed_type
from dist_lp.readers.roles.features import Features
from dist_lp.readers.roles.ids import column_ids, has_repeats, likely_ids
from dist_lp.readers.roles.label_sources import Listing
from dist_lp.readers.roles.matching import Rows, share_found
from dist_lp.readers.roles.meaning import spelling
from dist_lp.readers.table import Table

_NO_CHANCE = 20  # rows: fewer may be distinct, or hold the labels' ids, by chance
_CODE = re.compile(r"[\w@.:/#-]+", re.ASCII)
_COMPARED = 100  # columns
_FEW = 5  # rows
_SPLITS = 3  # such as validation and test, on the rows without a label
_PAIRS = 200  # of a label and a cell, in each chunk
_BATCH_VALUES, _BATCHES = 2**18, 8  # which are read at most, from the first row on
_LEAST_LABELS, _MOST_LABELS = 12, 200
_DEVIATIONS = 3.5  # of a sign test


def with_roles(
    table: Table,
    options: ReadOptions,
    labels: Listing | None,
    *,
    is_first: bool,
    linked: Ids | None = None,
) -> Table:
    """Find the ids by their values, and spare a column that is headed as the labels are.

    `linked` are some ids of the edges, if there are any.
    """
    if is_first and not table.nameless:
        headers = ["label", name_of(options.label_column or ""), labels.header if labels else None]
        own = [c for c in table.others() if names.heads_labels(table.header or [], c, headers)]
        table = replace(table, spared=(*table.spared, *own))
    index = table.unnamed_index
    if index is not None and _restarts(table, index):
        table = replace(table, spared=(*table.spared, index))
    if not is_first or isinstance(options.id_column, str) or not table.width:
        return table
    rows = None if labels is None else labels.rows
    return replace(table, key=_id_column(table, options, rows, linked))


def holds_any(table: Table, ids: Ids) -> bool:
    """Whether a column of texts that may be the table's ids has one of these."""
    headed = table.headed(names.ID)
    columns = list(likely_ids(table, range(table.width))) if headed is None else [headed]
    found = column_ids(table, columns).values()
    return any(is_text(own) and (find(ids, own) >= 0).any() for own in found)


def _restarts(table: Table, index: int) -> bool:
    """Dask writes an index that counts from 0 again in each part."""
    if len(table.partitions) == 1 and table.sample is not None:
        return False
    ids = column_ids(table, [index]).get(index)
    return ids is not None and has_repeats(ids)


def _id_column(
    table: Table, options: ReadOptions, rows: Rows | None, linked: Ids | None
) -> int | None:
    """Return the distinct column that holds the labels' ids, or else one that is plainly ids."""
    shared = key(rows.id_header or "") if rows else ""
    headed = table.headed(names.ID)
    if headed is not None and not _may_be_elsewhere(table, headed, rows):
        return None
    named = [*options.drop_columns, *options.text_column, *options.categorical]
    named += [] if options.label_column is None else [name_of(options.label_column)]
    if rows is None and options.label_id_column is not None:
        return None
    taken = [*map(table.locate, named), table.headed(["text"])]
    column = table.headed([shared], [*taken, headed]) if shared else None
    if column is not None and names.is_like_an_id(table.heading(column)):
        return column
    free = table.others(*taken)
    if len(free) + len(options.text_column) < 2:
        return None
    likely = likely_ids(table, free)
    index = None if table.row_names in table.spared else table.row_names
    keys = [] if rows is None or not likely else rows.possible_ids()
    if not keys and likely and linked is not None:
        keys = [("", linked)]
    if keys and (found := _holding(table, list(likely), index, keys)) is not None:
        return found
    if index is not None or (rows is not None and rows.ids is not None):
        return None
    plain = [c for c in likely if _is_plainly_ids(table, c, likely[c], c == free[0])]
    filled = column_ids(table, plain)
    found = next((c for c, ids in filled.items() if not has_repeats(ids)), None)
    if found is None and free and free[0] not in filled and _are_ids_with_gaps(table, free[0]):
        return free[0]  # whose empty cells are then refused
    return found


def _are_ids_with_gaps(table: Table, column: int) -> bool:
    cells = table.head(column) if names.is_like_an_id(table.heading(column)) else []
    filled = [cell for cell in cells if cell]
    return len(set(filled)) == len(filled) > 0.9 * len(cells) and table.sample is not None


def _may_be_elsewhere(table: Table, headed: int, rows: Rows | None) -> bool:
    """Whether the labels' ids are headed as another column is, or are words beside numbers."""
    if rows is None or rows.ids is None:
        return False
    if rows.id_header and table.headed([key(rows.id_header)], [headed]) is not None:
        return True
    return is_text(rows.ids) and table.holds_numbers(headed)


def _is_plainly_ids(table: Table, column: int, cells: list[str], is_first: bool) -> bool:
    if names.is_like_an_id(table.heading(column)):
        return True
    codes = all(_CODE.fullmatch(cell) and not names.is_number(cell) for cell in cells)
    if not (is_first and codes and len(cells) >= _NO_CHANCE):
        return False
    return parsed_type(Values.of(from_texts(cells))) is None  # dates and amounts are features


def _holding(
    table: Table, likely: list[int], index: int | None, keys: list[tuple[str, Ids]]
) -> int | None:
    """Choose by the share of the labels' ids that a column holds, and then by its header."""
    columns = column_ids(table, list(dict.fromkeys(likely if index is None else [*likely, index])))
    scores: dict[int | None, tuple[float, int]] = {}
    for column, ids in columns.items():
        if has_repeats(ids):
            continue
        own = table.heading(column)
        rank = 3 if names.is_like_an_id(own) else 2 * (column == index or len(ids) >= _NO_CHANCE)
        scores[column] = max(
            (share_found(wanted, ids), 4 if own and key(header) == key(own) else rank)
            for header, wanted in keys
        )
        if index is None and None not in scores:  # the rows' numbers
            scores[None] = max(share_found(wanted, row_ids(0, len(ids))) for _, wanted in keys), 1
    best = [column for column, score in scores.items() if score == max(scores.values())]
    if not best or best[0] is None or not scores[best[0]][0]:
        return None
    if not columns[best[0]].equals(columns[best[-1] or 0]):
        raise InputError(
            f"In {table.name}, the columns {table.title(best[0])} and {table.title(best[-1] or 0)} "
            "both hold the ids of the labels. Name one as the --id-column."
        )
    return best[0]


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
        labels, cells = map(set, zip(*self.pairs, strict=True))
        return "" in self.fillers - cells and len(labels) == len(cells) == len(self.pairs)

    def is_flag(self, unlabelled: int) -> bool:
        """Whether it sets labelled rows apart, as `split`, `annotator` and `is_fraud` do."""
        apart = sum(count for (_, cell), count in self.pairs.items() if cell not in self.fillers)
        if len(self.fillers) > 1:
            few = len(self.fillers) <= _SPLITS and unlabelled >= _NO_CHANCE
            return few and apart == self.pairs.total()
        like_unlabelled = {label for label, cell in self.pairs if cell in self.fillers}
        follows_label = len(dict(list(self.pairs))) == len(self.pairs) and len(like_unlabelled) < 2
        too_often = apart >= _FEW and apart * unlabelled >= _NO_CHANCE * self.pairs.total()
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


def copies_of_labels(
    table: Table, columns: list[int], rows: int, positions: Array, labels: Ids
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
    unlabelled = rows - len(positions)

    def is_suspect(own: _Suspect) -> bool:
        if many and not table.nameless and own.is_copy():
            return not own.is_constant(len(counts))
        return unlabelled >= _FEW and own.is_flag(unlabelled) and not own.is_constant(len(counts))

    order, suspects, start = np.argsort(positions), {column: _Suspect() for column in columns}, 0
    for chunk in table.chunks(columns):
        first, last = np.searchsorted(positions, [start, start + len(chunk[0])], sorter=order)
        own = np.random.default_rng(0).permutation(order[first:last])
        spelled = [spelling(str(label)) for label in take_ids(labels, own[:_PAIRS]).to_pylist()]
        for column, cells in zip(columns, chunk, strict=True):
            suspect = suspects.pop(column, None)
            if suspect is not None and not pa.types.is_nested(cells.values.type):
                suspect.add(cells.values, positions[own] - start, spelled)
                if is_suspect(suspect):
                    suspects[column] = suspect
        start += len(chunk[0])
        if not suspects:
            break
    return [column for column, suspect in suspects.items() if suspect.tells()]


def refuse_shifted(features: Features, rows: Array, labels: Ids) -> None:
    """Refuse labels that agree far better among neighbours if each is moved up by a row."""
    step = _BATCH_VALUES // max(features.columns, 1)
    chosen = np.flatnonzero(rows < step * _BATCHES)
    chosen = chosen[np.unique(rows[chosen], return_index=True)[1]][:_MOST_LABELS]
    if len(chosen) < _LEAST_LABELS or not features.columns or rows.min() < 1:
        return
    rows, values = rows[chosen], labels.dictionary_encode()
    codes = to_numbers(values.indices if is_text(labels) else labels)[chosen]
    wanted, taken = np.union1d(rows - 1, rows), []
    for start, batch in zip(range(0, rows[-1] + 1, step), features.batches(step), strict=False):
        own = batch[wanted[wanted // step == start // step] - start]
        taken.append(own.toarray() if features.sparse else own)
    points = np.concatenate(taken, dtype=np.float64)
    points /= np.maximum(points.std(axis=0), 1e-12)
    errors = [_errors(points[np.searchsorted(wanted, own)], codes) for own in (rows, rows - 1)]
    better = np.sign(errors[0] - errors[1])
    if better.sum() > _DEVIATIONS * np.sqrt(np.count_nonzero(better)):
        raise InputError(
            f"The rows of {features.matrix.name} are numbered from 0, but the labels fit them as "
            "if their ids counted from 1. Subtract 1 from each id, or give the rows an id column."
        )


def _errors(points: Array, labels: Array) -> Array:
    """Return how far each label is from that of its nearest other point."""
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    errors: Array = np.abs(labels - labels[distances.argmin(axis=1)])
    return errors if labels.dtype.kind == "f" else np.sign(errors)
