"""The few things done alike to dense and to sparse rows."""

from collections.abc import Sequence

import numpy as np

from dist_lp.kernels.arrays import Array, Matrix, Sparse


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def in_form(matrix: Matrix, sparse: bool) -> Matrix:
    if not sparse:
        return matrix if is_dense(matrix) else matrix.toarray()
    from scipy.sparse import csr_array

    return csr_array(matrix)


def take(matrix: Matrix, rows: Array) -> Matrix:
    return matrix.take(rows, axis=0) if is_dense(matrix) else matrix[rows]


def stack(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if is_dense(parts[0]):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def to_arrays(matrix: Matrix) -> tuple[Array, ...]:
    if is_dense(matrix):
        return (matrix,)
    return matrix.data, matrix.indices, matrix.indptr, np.array(matrix.shape)


def from_arrays(arrays: Sequence[Array]) -> Matrix:
    if len(arrays) == 1:
        return arrays[0]
    from scipy.sparse import csr_array

    return csr_array(tuple(arrays[:3]), shape=tuple(arrays[3].tolist()))


def frozen(array: Array, dtype: type | np.dtype[np.generic]) -> Array:
    """Return a read-only contiguous view or copy. Numba compiles anew for each kind of array."""
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def distinct(values: Array) -> Array:
    """Return the sorted distinct values. `np.unique` hashes, which is slower on integers."""
    values = np.sort(values, axis=None)
    kept: Array = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
    return kept


def among(values: Array, rising: Array) -> Array:
    """As `np.isin`, which would first sort or hash an array that rises already."""
    values = values.astype(rising.dtype, copy=False)
    return np.asarray(rising.searchsorted(values, "right") > rising.searchsorted(values))


def narrowed(rows: Sparse, used: Array) -> Sparse:
    """Return the rising columns `used`, and a last one in which all other entries lie."""
    from scipy.sparse import csr_array

    entries = rows.data, column_places(rows.indices, used), rows.indptr
    return csr_array(entries, shape=(rows.shape[0], len(used) + 1))


def column_places(columns: Array, used: Array) -> Array:
    """Return the place of each column in `used`, or else the place after the last."""
    places = np.searchsorted(used, columns)
    places[used.take(places, mode="clip") != columns] = len(used)
    return places


def means_and_spreads(sample: Array) -> tuple[Array, Array]:
    """Describe each column. A few gross outliers, such as -9999 for no value, do not count."""
    size = np.ldexp(1.0, np.frexp(np.abs(sample).max(axis=0))[1] - 1)  # so that no square overflows
    sample = sample / size
    inner = sample.clip(*np.quantile(sample, [0.01, 0.99], axis=0))
    plain, robust = (np.array([rows.mean(axis=0), rows.std(axis=0)]) for rows in (sample, inner))
    gross = (plain[1] > 6 * robust[1]) & (np.ptp(inner, axis=0) > 0)
    mean, spread = np.where(gross, robust, plain) * size
    return mean, np.where(np.ptp(sample, axis=0) > 0, spread, 0)
