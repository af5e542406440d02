"""Labels from a table, a mapping, a Series or an array in row order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp import ids as id_arrays
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, warn
from dist_lp.ids import Ids, is_blank, show, take_ids, to_arrow, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.accounts import RowAccount, account
from dist_lp.readers.cells import (
    Cells,
    IdColumn,
    is_marked,
    numbers,
    tidy,
    unescaped,
    weights_of,
)
from dist_lp.readers.formats.frames import counts_rows, matrix_table
from dist_lp.readers.formats.matrices import open_matrix, sliced
from dist_lp.readers.formats.sources import open_table
from dist_lp.readers.formats.svmlight import svmlight_files, svmlight_labels
from dist_lp.readers.formats.table import Table
from dist_lp.readers.names import Expected
from dist_lp.readers.partitions import Tally, read_partitions
from dist_lp.readers.roles.columns import feature_columns, label_columns
from dist_lp.readers.roles.feature_columns import expected_features
from dist_lp.readers.roles.ids import distinct, warn_of_strays
from dist_lp.readers.roles.label_checks import check_classes
from dist_lp.readers.roles.resolver import Role
from dist_lp.readers.roles.row_order import RowIds, ids_in_row_order
from dist_lp.readers.workspace import Workspace

_NAME = "the labels"
_LARGEST = 1e100  # of a number to estimate, whose square must be finite
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Labels:
    """One entry for each distinct (id, label). `listed` has the ids without a label too."""

    ids: Ids
    labels: Ids
    weights: Array
    listed: Ids
    id_header: str | None = None


@dataclass(frozen=True)
class Listing:
    """A source's rows: row `owners[i]` has `labels[i]`. Rows without `ids` are in row order."""

    name: str
    rows: int
    ids: Ids | None
    owners: Array
    labels: Ids
    weights: Array | None = None
    skipped: int = 0
    id_header: str | None = None


@dataclass(frozen=True)
class _Kind:
    """How cells are read as labels. `marks` stand for no label."""

    marks: tuple[str, ...]
    numeric: bool

    def in_array(self) -> "_Kind":
        """In an array of classes, -1 is no label."""
        return self if self.numeric else _Kind((*self.marks, "-1"), False)

    def present(self, cells: Cells) -> Array:
        """Return the rows that have a label."""
        rows = np.flatnonzero(~(is_blank(cells.values) | is_marked(cells, self.marks)))
        return rows[~np.isnan(numbers(cells.take(rows)))] if self.numeric else rows

    def column(self) -> "IdColumn | _NumberColumn":
        return _NumberColumn() if self.numeric else IdColumn()


class _NumberColumn:
    def __init__(self) -> None:
        self._parts = [np.empty(0)]

    def add(self, cells: Cells) -> None:
        values = numbers(cells).astype(float)
        if not (usable := np.abs(values) < _LARGEST).all():
            row = usable.argmin()
            raise InputError(
                f"{cells.where(row)} holds {cells.shown(row)}. Give a number within ±{_LARGEST:g}."
            )
        self._parts.append(values)

    def extend(self, later: Self) -> None:
        self._parts += later._parts

    def finish(self) -> Ids:
        return id_arrays.from_numbers(np.concatenate(self._parts))


def read_labels(
    source: Any,
    workspace: Workspace,
    row_ids: RowIds,
    *,
    multi_label: bool,
    numeric: bool,
    in_features: bool,
) -> tuple[Labels, RowAccount]:
    missing = workspace.options.missing_label
    kind = _Kind(() if missing is None else (missing,), numeric)
    listing = _listing(source, workspace, kind, multi_label, row_ids, in_features)
    if not numeric:
        classes = pc.value_counts(listing.labels)
        check_classes(listing.name, classes.field(0), to_numbers(classes.field(1)))
    if listing.ids is None:
        listed = ids_in_row_order(listing.name, listing.rows, row_ids)
    else:
        listed = sides.named(listing.ids, workspace.options)
    ids = take_ids(listed, listing.owners)
    weights = np.ones(len(ids)) if listing.weights is None else listing.weights
    kept = _distinct_pairs(listing, ids, weights, multi_label)
    listed = listed if listing.ids is None else distinct(listed)
    entries = take_ids(ids, kept), take_ids(listing.labels, kept), weights[kept]
    labels = Labels(*entries, listed, listing.id_header)
    unlabelled = listing.rows - int(np.count_nonzero(np.diff(listing.owners, prepend=-1)))
    repeated, skipped = len(ids) - len(kept), listing.skipped + unlabelled
    return labels, account(listing.name, "labels", len(kept), repeated=repeated, skipped=skipped)


def _listing(
    source: Any,
    workspace: Workspace,
    kind: _Kind,
    multi_label: bool,
    row_ids: RowIds,
    in_features: bool,
) -> Listing:
    options = workspace.options
    if hasattr(source, "to_arrow") and hasattr(source, "to_frame"):  # a Polars Series
        source = source.to_arrow()
    if isinstance(source, Mapping):
        return _from_values(_NAME, list(source.values()), id_arrays.as_ids(source), kind)
    if hasattr(source, "to_frame") and hasattr(source, "index"):
        series = source.compute() if hasattr(source, "compute") else source
        return _from_values(_NAME, series, _series_ids(series.index, row_ids), kind)
    if files := svmlight_files(source, workspace):
        return _from_values(str(source), svmlight_labels(files, workspace), None, kind, True)
    listed = isinstance(source, list | tuple | range) and not _is_pairs(source, multi_label)
    if listed or isinstance(source, pa.Array | pa.ChunkedArray):
        return _from_values(_NAME, source, None, kind.in_array())
    matrix = open_matrix(source, _NAME, workspace, "y")
    if matrix is None:
        named = (options.label_id_column, options.label_column)
        expected = Expected("labels", (*names.LOOSE_ID, *names.LABEL, *names.LABEL_WEIGHT), named)
        expected = expected_features(options, True, None) if in_features else expected
        table = open_table(source, expected, workspace)
        in_tasks = table.portable and workspace.workers_see(source)
        return _from_table(table, workspace, kind, in_features, in_tasks=in_tasks)
    values = matrix.load(workspace)
    if values.ndim == 1 or values.shape[1:] == (1,):
        return _from_values(matrix.name, values.ravel(), None, kind.in_array())
    # A column for each class. As (id, label) pairs, zeros and ones fill two rows at most.
    marked = not kind.numeric and (multi_label or len(values) > 2) and np.isin(values, (0, 1)).all()
    if values.ndim == 2 and marked:
        owners, classes = np.nonzero(values)
        return Listing(matrix.name, len(values), None, owners, id_arrays.as_ids(classes))
    if values.ndim > 2:
        raise InputError(
            f"{matrix.name} has the shape {values.shape}. Give one label for each row."
        )
    table = matrix_table(sliced(values, matrix.name), workspace.chunk_bytes)
    return _from_table(table, workspace, kind, in_features, in_tasks=False)


def _series_ids(index: Any, row_ids: RowIds) -> Ids | None:
    """Return the index as ids, or None if it only counts the rows, one for each node."""
    ids = id_arrays.as_ids(index)
    if callable(row_ids) and counts_rows(index):
        row_ids = row_ids()
    if not isinstance(row_ids, pa.Array) or len(row_ids) != len(ids):
        return ids
    in_order = counts_rows(index)
    numbered = in_order or (index.name is None and row_ids.equals(id_arrays.row_ids(0, len(ids))))
    places = id_arrays.find(row_ids, ids) if numbered else np.empty(0)
    if (places >= 0).all() and (np.diff(places) < 0).any():
        warn(
            "The labels' index and the nodes have the same ids in different orders. The labels "
            f"are matched by {'position' if in_order else 'index'}. To settle it, pass "
            "labels.to_numpy() to match by position, or labels.to_dict() to match by index."
        )
    return None if in_order else ids


def _is_pairs(rows: Any, multi_label: bool) -> bool:
    """Tuples are (id, label) pairs. So are lists, unless a node may have a list of labels."""
    kinds = tuple if multi_label else (tuple, list)
    return bool(rows) and all(isinstance(row, kinds) and len(row) in (2, 3) for row in rows)


def _from_values(
    name: str, values: Any, ids: Ids | None, kind: _Kind, written: bool = False
) -> Listing:
    rows, owners = len(values), np.arange(len(values))
    if _holds_groups(values):
        groups = [_group(value) for value in values]
        owners = np.repeat(owners, [len(group) for group in groups])
        values = [label for group in groups for label in group]
    cells = Cells(tidy(to_arrow(values)), "1", name, owners, written=written)
    present, labels = kind.present(cells), kind.column()
    labels.add(cells.take(present))
    return Listing(name, rows, ids, owners[present], labels.finish())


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
        kind: _Kind,
        columns: Mapping[Role, int],
        options: ReadOptions,
        table: Table,
        tally: Tally,
    ) -> None:
        self.ids, self.rows = sides.NodeColumn(table, columns.get("id"), options), 0
        self.labels: Any = kind.column()
        self.owners, self.weights = [np.empty(0, np.int64)], [np.empty(0)]
        wanted = (
            [columns["label"], columns["weight"]] if "weight" in columns else [columns["label"]]
        )
        chunks = table.chunks(self.ids.columns + wanted, tally)
        if table.usual([names.GUESS, "confidence"]) is not None:  # a sheet, or an export
            chunks = (list(map(unescaped, chunk)) for chunk in chunks)
        for cells, *weight in map(self.ids.add, chunks):
            present = kind.present(cells)
            if weight:
                given = weights_of(weight[0].take(present), "Mend the row, or remove the column.")
                present = present[given > 0]
                self.weights.append(given[given > 0])
            self.labels.add(cells.take(present))
            self.owners.append(self.rows + present)
            self.rows += len(cells)

    def extend(self, later: Self) -> None:
        self.ids.extend(later.ids)
        self.labels.extend(later.labels)
        self.owners += [self.rows + owners for owners in later.owners]
        self.weights += later.weights
        self.rows += later.rows


def _from_table(
    table: Table, workspace: Workspace, kind: _Kind, in_features: bool, *, in_tasks: bool
) -> Listing:
    if not table.width:
        none = id_arrays.row_ids(0, 0)
        return Listing(table.name, 0, none, np.empty(0, np.int64), kind.column().finish())
    if in_features:
        columns = feature_columns(table, workspace.options, has_labels=True).found
    else:
        columns = label_columns(table, workspace.options).found
    read = partial(_LabelRows, kind, columns, workspace.options)
    (found, *others), skipped = read_partitions(read, table, workspace, in_tasks=in_tasks)
    for later in others:
        found.extend(later)
    listed = found.ids.finish(workspace.known)
    if listed is not None and not in_features:
        warn_of_strays(listed, table.name)
    return Listing(
        table.name,
        found.rows,
        listed,
        np.concatenate(found.owners),
        found.labels.finish(),
        np.concatenate(found.weights) if "weight" in columns else None,
        skipped,
        None if "id" not in columns or table.nameless else (table.header or [])[columns["id"]],
    )


def _distinct_pairs(listing: Listing, ids: Ids, weights: Array, multi_label: bool) -> Array:
    """Return the entries to keep: of a repeated (id, label), the one with the largest weight."""
    classes, nodes = listing.labels.dictionary_encode(), ids.dictionary_encode()
    count = len(classes.dictionary)
    if len(nodes.dictionary) == len(ids):
        return np.arange(len(ids))
    node = to_numbers(nodes.indices).astype(np.int64)
    pairs = node * count + to_numbers(classes.indices)
    order = np.lexsort((-weights, pairs))
    kept = order[np.diff(pairs[order], prepend=-1) > 0]
    clashes = np.flatnonzero(np.diff(node[kept]) == 0)
    if len(clashes) and not multi_label:
        several = "" if pa.types.is_floating(listing.labels.type) else ", or pass --multi-label"
        both = kept[clashes[0] : clashes[0] + 2]
        raise InputError(
            f"In {listing.name}, the id {show(take_ids(ids, both[:1]))} has different labels: "
            f"{show(take_ids(listing.labels, both))}. Keep one{several}."
        )
    return np.sort(kept)
