"""Features from any source, as batches of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.readers.formats.frames import is_series, matrix_table
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.formats.matrix_files import svmlight_files, svmlight_matrix
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.limits import FEATURE_COLUMNS, check_limit
from dist_lp.readers.roles.columns import expected_features
from dist_lp.readers.roles.feature_columns import other_width
from dist_lp.readers.roles.measures import ColumnMeans, filled, not_finite
from dist_lp.readers.roles.text_columns import Texts
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Table

_VECTOR_BYTES = 4096  # planned for a text, before its embedder is known
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Features:
    """A matrix with a row for each node. `ids` is None where the source has none.

    Any `texts` are not yet embedded, so their vectors are not among the matrix's columns.
    """

    matrix: MatrixPlan
    ids: RowIds | None
    schema: FeatureSchema
    texts: Texts | None = None
    fill: Array | None = None
    portable: bool = False  # whether the workers can read the matrix

    @property
    def rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def ids_or_numbers(self) -> RowIds:
        """The ids, or else the numbers of the rows, from 0."""
        return RowIds.numbers(0, self.rows) if self.ids is None else self.ids

    @property
    def columns(self) -> int:
        return self.matrix.shape[1]

    @property
    def sparse(self) -> bool:
        return self.matrix.entries is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The source's own type, or the nearest that compiled code can take."""
        dtype = self.matrix.dtype
        if dtype.kind == "f":
            return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")

    @property
    def nbytes(self) -> int:
        if self.matrix.entries is None:
            vectors = _VECTOR_BYTES if self.texts else 0
            return self.rows * (self.columns * self.dtype.itemsize + vectors)
        return self.matrix.entries * (self.dtype.itemsize + 4) + 8 * self.rows

    def partitions(self, rows: int) -> list[tuple[int, "Features"]]:
        """Return first rows and parts of about `rows` rows, if tasks can read them."""
        whole, size = self.matrix, rows * self.columns * self.matrix.dtype.itemsize
        parts = (
            replace(part, name=whole.name, dtype=whole.dtype)
            for part in (whole.split(size) if self.portable else ())
        )
        return [
            (part.first_row, Features(part, None, self.schema, fill=self.fill)) for part in parts
        ]

    def batches(self, rows: int) -> Iterator[Matrix]:
        """Yield finite batches of exactly `rows` rows, but for the last. Do not write to them."""
        start = self.matrix.first_row
        for batch in _rebatched(self.matrix.blocks(rows), rows):
            if self.sparse:
                batch = batch.astype(self.dtype, copy=False)
            else:
                batch = np.ascontiguousarray(batch, self.dtype)
            if self.dtype.kind == "f" and not self._is_finite(batch):
                batch = batch if self.fill is None else filled(batch, self.fill)
                if not self._is_finite(batch):
                    raise not_finite(batch, self.matrix.name, start)
            yield batch
            start += rows

    def _is_finite(self, batch: Matrix) -> bool:
        return bool(np.isfinite(batch.data if self.sparse else batch).all())


def _rebatched(blocks: Iterable[Matrix], rows: int) -> Iterator[Matrix]:
    pending: list[Matrix] = []
    held = 0
    for block in blocks:
        start, height = 0, block.shape[0]
        while start < height:
            count = min(rows - held, height - start)
            pending.append(block if count == height else block[start : start + count])
            start, held = start + count, held + count
            if held == rows:
                yield _joined(pending)
                pending, held = [], 0
    if pending:
        yield _joined(pending)


def _joined(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def open_features(
    source: Any, workspace: Workspace, has_labels: bool, schema: FeatureSchema | None
) -> MatrixPlan | Table:
    """`has_labels` says that the source is that of the labels too."""
    if files := svmlight_files(source, workspace):
        return svmlight_matrix(str(source), files, workspace, schema)
    expected = expected_features(workspace.options, has_labels, schema)
    title = expected.texts[0] if expected.texts else "text"
    if is_series(source):
        source = source.to_frame(title if _is_list_of_texts(source) else "value")
    elif _is_list_of_texts(source):
        source = {title: list(source)}
    matrix = open_matrix(source, "the features", workspace)
    if matrix is None:
        return open_table(source, expected, workspace)
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biufOUST":
        raise InputError(
            f"Features must be real numbers in rows and columns, but {matrix.name} is an array of "
            f"{matrix.dtype} with the shape {matrix.shape}. Try array.reshape(rows, -1)."
        )
    if matrix.entries is matrix.ids is None and _needs_columns(
        matrix, workspace, has_labels, schema
    ):
        return matrix_table(matrix, workspace.chunk_bytes)
    return matrix


def _is_list_of_texts(source: Any) -> bool:
    """Whether the source is a list, a Series or an array of single texts."""
    if isinstance(source, list | tuple):
        return all(isinstance(text, str | None) for text in source)
    kind = getattr(getattr(source, "dtype", None), "kind", "O")
    return len(getattr(source, "shape", ())) == 1 and kind in "OUST"


def _needs_columns(
    matrix: MatrixPlan, workspace: Workspace, has_labels: bool, schema: FeatureSchema | None
) -> bool:
    """Whether some columns of an array are ids, labels or categories, or are to be dropped."""
    options = workspace.options
    numbered = [options.id_column, options.label_column if has_labels else None]
    if any(isinstance(column, str) and column.isdecimal() for column in numbered):
        return True
    if matrix.dtype.kind in "OUST" or options.drop_columns or options.categorical:
        return True
    if options.text_column or options.embedder or (schema and schema.text_columns):
        return True
    if schema is None:
        return False
    return bool(schema.flagged) or (bool(schema.readings) and matrix.shape[1] != schema.columns)


def matrix_features(
    matrix: MatrixPlan, workspace: Workspace, schema: FeatureSchema | None, *, portable: bool
) -> Features:
    options, (rows, columns) = workspace.options, matrix.shape
    if options.drop_columns or options.categorical or options.text_column:
        raise InputError(
            f"{matrix.name} is sparse, and --drop-columns, --categorical and --text-column are "
            "for dense data. Leave them out."
        )
    if not columns or not (rows or schema):
        raise InputError(f"There is nothing in {matrix.name}: its shape is {matrix.shape}.")
    if schema is not None and columns != schema.columns:
        raise other_width(matrix.name, columns, schema.columns)
    check_limit(matrix.name, columns, FEATURE_COLUMNS, "columns", "Hash them into fewer.")
    schema = schema or FeatureSchema(columns, first_index=matrix.first_index)
    fill = None
    if options.missing == "fill" and matrix.entries is not None:  # a gap is as an absent entry
        fill = np.zeros(1)
    elif options.missing != "refuse":
        if schema.means is None or len(schema.means) != columns:
            means = workspace.stored.means if workspace.stored else None
            if not means or len(means) != columns:
                means = workspace.call(portable, _means, matrix, options.missing == "mean")
            schema = replace(schema, means=means)
        fill = np.array(schema.means)
    ids = None if matrix.ids is None else RowIds.of(matrix.ids)
    return Features(matrix, ids, schema, fill=fill, portable=portable)


def _means(matrix: MatrixPlan, of_all: bool) -> list[float]:
    """Unless `of_all` rows, the first ones serve if they have no gap: gaps are then rare."""
    means, rows = ColumnMeans(), max(_BLOCK_VALUES // matrix.shape[1], 16)
    for block in _rebatched(matrix.blocks(rows), rows):
        means.add(block)
        if not of_all and not means.missing().any():
            break
    return list(means.result().tolist())
