"""Labels: the cells of a table, a mapping, a Series or an array, then joined to their nodes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.reading import LabelType, ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, listing_problems, note, refuse
from dist_lp.ids import (
    Ids,
    as_ids,
    from_numbers,
    is_blank,
    quote,
    row_ids,
    show,
    take_ids,
    to_arrow,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.cells import (
    Cells,
    IdColumn,
    NotANumberError,
    is_absent,
    is_marked,
    numbers,
    spelled,
    tidy,
    unescaped,
    weights_of,
)
from dist_lp.readers.formats.frames import is_series, matrix_table
from dist_lp.readers.formats.matrices import MatrixPlan, sliced
from dist_lp.readers.formats.matrix_files import svmlight_files, svmlight_labels
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.names import LABEL, Expected, heads_labels, key
from dist_lp.readers.roles.columns import (
    Columns,
    Role,
    expected_features,
    feature_columns,
    id_columns,
    label_columns,
)
from dist_lp.readers.roles.ids import column_ids, distinct, is_table, listed_ids, open_ids
from dist_lp.readers.roles.matching import Rows, matched, node_ids
from dist_lp.readers.roles.meaning import LabelColumn, are_marks, as_classes, as_marks, as_numbers
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.roles.notations import DECIMAL_MARKS, amounts
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace, read_partitions
from dist_lp.readers.table import RowAccount, Table, Tally

_NAME, _POSITIVES = "the labels", "the positive ids"
_LARGEST = 1e100  # of a number to estimate, whose square must be finite
_CURRENCIES = [{sign} for sign in "$€£¥₹"]
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Listing:
    """Row `owners[i]` of `rows` holds `labels[i]`, whose meaning is not yet settled."""

    rows: Rows
    owners: Array
    labels: Ids
    weights: Array | None = None
    skipped: int = 0
    header: str | None = None  # of the labels' column
    written: bool = False
    in_array: bool = False


class _FilledCells:
    """Gathers the cells of a column that are not empty. A list gives one for each of its items."""

    def __init__(self, options: ReadOptions, numeric: bool) -> None:
        self._marks = [options.missing_label] if options.missing_label else []
        self._numeric, self._texts, self._numbers = numeric, IdColumn(), [np.empty(0)]
        self.written = False

    def add(self, cells: Cells) -> Array:
        """Return the row of each cell that was taken."""
        rows: Array = np.arange(len(cells))
        self.written = cells.written
        if pa.types.is_nested(cells.values.type) and not pa.types.is_struct(cells.values.type):
            rows = to_numbers(pc.list_parent_indices(cells.values))
            items, places = tidy(cells.values.flatten()), np.asarray(cells.places)[rows]
            cells = replace(cells, values=items, places=places)
        filled: Array = np.flatnonzero(~(is_blank(cells.values) | is_marked(cells, self._marks)))
        cells = cells.take(filled)
        if not self._numeric:
            self._texts.add(cells)
            return rows.take(filled)
        values = _quantities(cells)
        if (huge := np.abs(values) >= _LARGEST).any():
            row = huge.argmax()
            raise InputError(
                f"{cells.where(row)} holds {cells.shown(row)}. Give a number within ±{_LARGEST:g}."
            )
        self._numbers.append(values[~np.isnan(values)])
        return rows.take(filled[~np.isnan(values)])

    def extend(self, later: Self) -> None:
        self._texts.extend(later._texts)
        self._numbers += later._numbers
        self.written |= later.written

    def finish(self) -> Ids:
        if self._numeric:
            return from_numbers(np.concatenate(self._numbers))
        return self._texts.finish()


def _quantities(cells: Cells) -> Array:
    """Read numbers, which may be prices in one currency."""
    try:
        return numbers(cells).astype(float)
    except NotANumberError:
        texts = spelled(cells)
        for mark in DECIMAL_MARKS[cells.decimal_comma :]:
            values, units = amounts(texts, mark)
            read = ~np.isnan(values)
            if (read | is_absent(texts)).all() and set(units[read]) in _CURRENCIES:
                return values
        raise


def list_labels(
    source: Any, workspace: Workspace, kind: LabelType, features: MatrixPlan | Table | None = None
) -> Listing:
    """If the source has been opened as `features`, its rows are theirs, and need no ids."""
    options = workspace.options
    numeric, multi_label = kind is LabelType.NUMBER, kind is LabelType.TAGS
    from_values = partial(_from_values, options=options, numeric=numeric)
    if hasattr(source, "to_arrow") and hasattr(source, "to_frame"):  # a Polars Series
        source = source.to_arrow()
    if isinstance(source, Mapping) and features is None:
        return from_values(Rows(_NAME, len(source), as_ids(source)), list(source.values()))
    if is_series(source):
        series = source.compute() if hasattr(source, "compute") else source
        rows = Rows(_NAME, len(series), indexed=source)
        if not _has_plain_index(source):
            rows = Rows(_NAME, len(series), as_ids(series.index), _text(series.index.name))
        return replace(from_values(rows, series), header=_text(series.name))
    if files := svmlight_files(source, workspace):
        cells = svmlight_labels(files, workspace)
        return from_values(Rows(str(source), len(cells)), cells, written=True)
    listed = isinstance(source, list | tuple | range) and not _is_pairs(source, multi_label)
    if listed or isinstance(source, pa.Array | pa.ChunkedArray):
        return replace(from_values(Rows(_NAME, len(source)), source), in_array=True)
    matrix = open_matrix(source, _NAME, workspace, "y")
    if matrix is None and isinstance(features, Table):
        table = features
    elif matrix is None:
        named = (options.label_id_column, options.label_column)
        expected = Expected("labels", (*names.LOOSE_ID, *names.LABEL, *names.LABEL_WEIGHT), named)
        expected = expected if features is None else expected_features(options, True, None)
        table = open_table(source, expected, workspace)
    else:
        values = matrix.load(workspace)
        rows = Rows(matrix.name, len(values))
        if values.ndim == 1 or values.shape[1:] == (1,):
            return replace(from_values(rows, values.ravel()), in_array=True)
        if values.ndim > 2:
            raise InputError(
                f"{matrix.name} has the shape {values.shape}. Give one label for each row."
            )
        # A column for each class. As (id, label) pairs, zeros and ones fill two rows at most.
        if not numeric and (multi_label or len(values) > 2) and np.isin(values, (0, 1)).all():
            owners, classes = np.nonzero(values)
            return Listing(rows, owners, as_ids(classes))
        table, source = matrix_table(sliced(values, matrix.name), workspace.chunk_bytes), values
    if not table.width:
        empty = _FilledCells(options, numeric).finish()
        return Listing(Rows(table.name, 0, row_ids(0, 0)), np.empty(0, np.int64), empty)
    if features is None:
        return _from_table(source, label_columns(table, options), workspace, numeric)
    columns = feature_columns(table, options, has_labels=True)
    columns.found.pop("id", None)
    listing = _from_table(source, columns, workspace, numeric)
    return replace(listing, rows=Rows(table.name, listing.rows.count))


def list_marks(source: Any, workspace: Workspace) -> Listing:
    """A source has a mark for some ids or for each row, or else it lists the positives."""
    options = workspace.options
    if isinstance(source, Mapping):
        return list_labels(source, workspace, LabelType.CLASS)
    if is_table(source, workspace):
        table = open_ids(source, workspace)
        if not table.width:
            return Listing(Rows(table.name, 0, as_ids([])), np.arange(0), as_ids([]))
        columns = id_columns(table, options, marked=True)
        if columns["label"] is not None:
            return _from_table(source, columns, workspace, False)
        listed, skipped = listed_ids(columns, workspace, False)
        ids = listed.read()
        header = table.heading(columns.found["id"]) or None
        listing = Listing(Rows(table.name, len(ids)), np.arange(len(ids)), ids, None, skipped)
        if names.key(header or "") not in names.LOOSE_ID and are_marks(ids):
            return replace(listing, header=header)
    else:
        several = hasattr(source, "__iter__") or hasattr(source, "__fspath__")
        source = source if several or isinstance(source, pa.Array) else [source]
        if not hasattr(source, "shape") and not isinstance(source, str | os.PathLike):
            source = list(source)
        listing = list_labels(source, workspace, LabelType.TAGS)
        name, header = listing.rows.name.replace(_NAME, _POSITIVES), listing.header
        listing = replace(listing, rows=replace(listing.rows, name=name))
        if len(listing.labels) < listing.rows.count or are_marks(listing.labels):
            return listing
    ids = listing.labels
    rows = Rows(listing.rows.name, len(ids), ids, header)
    ones = from_numbers(np.ones(len(ids), np.int64))
    return Listing(rows, np.arange(len(ids)), ones, skipped=listing.skipped)


def _text(name: Any) -> str | None:
    return None if name is None else str(name)


def _has_plain_index(source: Any) -> bool:
    """Whether a pandas or Dask object has an index of integers without a name."""
    index: Any = getattr(getattr(source, "_meta", source), "index", None)
    return hasattr(index, "nlevels") and index.name is None and index.dtype.kind in "iu"


def _is_pairs(rows: Any, multi_label: bool) -> bool:
    """Tuples are (id, label) pairs. So are lists, unless a node may have a list of labels."""
    kinds = tuple if multi_label else (tuple, list)
    if not rows or not all(isinstance(row, kinds) and len(row) in (2, 3) for row in rows):
        return False
    return len(rows) <= 2 or any(cell not in (0, 1) for row in rows for cell in row)


def _from_values(
    rows: Rows, values: Any, options: ReadOptions, numeric: bool, written: bool = False
) -> Listing:
    owners = np.arange(len(values))
    if _holds_groups(values):
        groups = [_group(value) for value in values]
        owners = np.repeat(owners, [len(group) for group in groups])
        values = [label for group in groups for label in group]
    filled = _FilledCells(options, numeric)
    taken = filled.add(Cells(tidy(to_arrow(values)), "1", rows.name, owners, written=written))
    return Listing(rows, owners[taken], filled.finish(), written=written)


def _holds_groups(values: Any) -> bool:
    objects = not hasattr(values, "dtype") or str(values.dtype) == "object"
    return objects and any(issubclass(kind, _SEVERAL) for kind in set(map(type, values)))


def _group(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, _SEVERAL) else [value]


class _LabelRows:
    """The ids, labels and weights of one partition of a table."""

    def __init__(
        self,
        numeric: bool,
        columns: Mapping[Role, int],
        options: ReadOptions,
        table: Table,
        tally: Tally,
    ) -> None:
        self.ids, self.rows = sides.NodeColumn(table, columns.get("id"), options), 0
        self.labels = _FilledCells(options, numeric)
        self.owners, self.weights = [np.empty(0, np.int64)], [np.empty(0)]
        wanted = [columns[role] for role in ("label", "weight") if role in columns]
        chunks = table.chunks(self.ids.columns + wanted, tally)
        if table.headed([names.GUESS, "confidence"]) is not None:  # a sheet, or an export
            chunks = (list(map(unescaped, chunk)) for chunk in chunks)
        for cells, *weight in map(self.ids.add, chunks):
            taken = self.labels.add(cells)
            if weight:
                rows, places = np.unique(taken, return_inverse=True)
                given = weights_of(weight[0].take(rows), "Mend the row, or remove the column.")
                self.weights.append(given[places])
            self.owners.append(self.rows + taken)
            self.rows += len(cells)

    def extend(self, later: Self) -> None:
        self.ids.extend(later.ids)
        self.labels.extend(later.labels)
        self.owners += [self.rows + owners for owners in later.owners]
        self.weights += later.weights
        self.rows += later.rows


def _from_table(source: Any, columns: Columns, workspace: Workspace, numeric: bool) -> Listing:
    table, indexed = columns.table, source if _has_plain_index(source) else None
    if indexed is not None and columns["id"] == table.index:
        columns.found.pop("id", None)
    read = partial(_LabelRows, numeric, columns.found, workspace.options)
    in_tasks = table.portable and workspace.workers_see(source)
    (found, *others), skipped = read_partitions(read, table, workspace, in_tasks=in_tasks)
    for later in others:
        found.extend(later)
    headers = {} if table.nameless else {r: table.heading(c) for r, c in columns.found.items()}
    ids = found.ids.finish(workspace.known)
    rows = Rows(table.name, found.rows, ids, headers.get("id"), indexed=indexed)
    is_sheet = ids is not None and table.headed([names.GUESS]) is not None
    if not is_sheet and not isinstance(workspace.options.label_id_column, str):
        read_ids = partial(column_ids, workspace, False)
        rows = replace(rows, table=table, others=columns.free_data, column_ids=read_ids)
    weights = np.concatenate(found.weights) if "weight" in columns.found else None
    labels, owners = found.labels.finish(), np.concatenate(found.owners)
    header, written = headers.get("label"), found.labels.written
    return Listing(rows, owners, labels, weights, skipped, header, written)


@dataclass(frozen=True)
class Labels:
    """One entry for each distinct (id, label). `listed` has the ids without a label too."""

    ids: Ids
    labels: Ids
    weights: Array
    listed: RowIds | None = None


def no_labels(*, numeric: bool) -> Labels:
    ids = row_ids(0, 0)
    return Labels(ids, from_numbers(np.empty(0)) if numeric else ids, np.empty(0))


def note_unread_labels(schema: FeatureSchema, options: ReadOptions) -> None:
    for name in schema.ignored:
        if key(name) in LABEL and name not in options.drop_columns:
            note(f"The column {quote(name)} is not read. For its labels, name the --label-column.")


def settle(
    listing: Listing,
    nodes: Nodes,
    kind: LabelType | None,
    options: ReadOptions,
    stored: Ids | None,
) -> tuple[Labels, RowAccount]:
    """A refusal lists what is wrong with the join, with the labels, and between them."""
    rows, problems = listing.rows, list[str]()
    listed, entries, labels = None, np.arange(len(listing.labels)), listing.labels
    with listing_problems(problems):
        listed = sides.named_rows(node_ids(rows, nodes), options)
    owned = listed if listed is None or rows.ids is None else RowIds.of(distinct(listed.read()))
    is_whole = True if rows.ids is None else None
    column = LabelColumn(
        rows.name,
        labels,
        listing.owners,
        has_blanks=_count_rows(listing.owners) < rows.count,
        is_whole=is_whole if nodes.count is None else rows.count >= nodes.count,
        one_row_each=listed is None or owned is None or owned.rows == listed.rows,
        written=listing.written,
        in_array=listing.in_array,
        missing_label=options.missing_label,
        stored=stored,
    )
    with listing_problems(problems):
        entries, labels = _meaning(column, kind, is_fit=nodes.unknown != "refused")
    if nodes.unknown == "refused":
        problems += _leaks(listing, nodes)
    if listed is None:
        raise InputError("\n".join(problems))
    ids, weights = listed.take(listing.owners[entries]), np.ones(len(entries))
    if listing.weights is not None:
        weights = listing.weights[entries]
    used = weights > 0
    with listing_problems(problems):
        ids, known = matched(rows.name, ids, nodes)
        used &= known
    if not used.all():
        ids, labels, weights = take_ids(ids, used), take_ids(labels, used), weights[used]
    with listing_problems(problems):
        kept = _distinct_pairs(rows.name, ids, labels, weights, kind)
    refuse(problems)
    labelled = _count_rows(listing.owners[entries[used]])
    repeated, skipped = len(ids) - len(kept), listing.skipped + rows.count - labelled
    return (
        Labels(take_ids(ids, kept), take_ids(labels, kept), weights[kept], owned),
        RowAccount(rows.name, "labels", len(kept), repeated=repeated, skipped=skipped),
    )


def _count_rows(owners: Array) -> int:
    return int(np.count_nonzero(np.diff(owners, prepend=-1)))


def _leaks(listing: Listing, nodes: Nodes) -> list[str]:
    """A store that was fitted before these labels came may have their column as a feature."""
    features = (nodes.schema and nodes.schema.names) or []
    return [
        f"The labels of {listing.rows.name} are headed {quote(name)}, as is a stored feature. "
        "Fit again with that column as the --label-column, or in --drop-columns. If it is another "
        "thing, head the labels `label`."
        for column, name in enumerate(features)
        if name != "label" and heads_labels(features, column, [listing.header])
    ]


def _meaning(column: LabelColumn, kind: LabelType | None, is_fit: bool) -> tuple[Array, Ids]:
    if kind is None:
        return as_marks(column.name, column.labels, any_word=is_fit)
    if kind is LabelType.NUMBER:
        return as_numbers(column)
    return as_classes(column, kind is LabelType.TAGS)


def _distinct_pairs(
    name: str, ids: Ids, labels: Ids, weights: Array, kind: LabelType | None
) -> Array:
    """Return the entries to keep: of a repeated (id, label), the one with the largest weight."""
    classes, nodes = labels.dictionary_encode(), ids.dictionary_encode()
    count = len(classes.dictionary)
    if len(nodes.dictionary) == len(ids):
        return np.arange(len(ids))
    node = to_numbers(nodes.indices).astype(np.int64)
    pairs = node * count + to_numbers(classes.indices)
    order = np.lexsort((-weights, pairs))
    kept = order[np.diff(pairs[order], prepend=-1) > 0]
    clashes = np.flatnonzero(np.diff(node[kept]) == 0)
    if len(clashes) and kind is not LabelType.TAGS:
        several = ", or pass --multi-label" if kind is LabelType.CLASS else ""
        both, others = kept[clashes[0] : clashes[0] + 2], distinct(take_ids(ids, kept[clashes]))[1:]
        more = f" So do {show(others)}." if len(others) else ""
        raise InputError(
            f"In {name}, the id {show(take_ids(ids, both[:1]))} has different labels: "
            f"{show(take_ids(labels, both))}.{more} Keep one{several}."
        )
    return np.sort(kept)
