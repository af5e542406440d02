"""The embedding: a node's features as the short, dense row that the learned models see."""

from typing import NamedTuple

import numpy as np

from dist_lp.features.transform import Transform, commonest_columns, take_columns
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form, is_dense, means_and_spreads
from dist_lp.solvers.linear import unit_rows

_MOST_COLUMNS = 20_000  # of sparse features: those that are most often filled
_MEASURED_VALUES = 2**22  # enough for the means and spreads of a wide sample
_MOST_SCATTERED = 1536  # columns, whose scatter is quicker to decompose than the rows are
_WIDEST_COLUMN = 10  # times the median spread: a wider one, such as an income, would swamp the rest
_FURTHEST = 6  # standard deviations, beyond which a value is drawn in to about its logarithm
_FURTHEST_FITTED = 1000.0  # spreads: a fill value such as 1e20 would swamp a float32 scatter
_UNRELATED = 0.5  # of the variance that dropping random columns would lose


class Embedding(NamedTuple):
    """A few columns are standardised. Many may be projected on `components`, to rows of length 1.

    Standardised values pass through asinh, so that no far one outweighs all the other labels.
    Many sparse columns are taken for counts of words, and are first weighted by tf-idf.
    """

    kept: Array  # the columns that are used
    factor: Array
    mean: Array
    components: Array  # without rows, if the columns are few

    @classmethod
    def fit(
        cls, sample: Matrix, width: int, seed: int, *, widest: int = 0, weighted: bool = False
    ) -> "Embedding":
        """Fit rows of at most `width` values. `weighted` says that tf-idf is already done.

        Up to `widest` dense columns are all kept if they are too unrelated to be projected.
        """
        if is_dense(sample) or sample.shape[1] <= width:
            kept, sample = np.arange(sample.shape[1]), in_form(sample, False)
            measured = sample[:: 1 + sample.size // _MEASURED_VALUES]
            mean, spread = means_and_spreads(measured.astype(float))
            varied = spread > 1e-9 * np.abs(mean)
            standard = cls(kept, varied / np.where(varied, spread, 1), mean, np.empty((0, 0)))
            if len(kept) <= width:
                return standard
            median = np.median(spread[varied]) if varied.any() else 1.0
            factor = 1 / np.maximum(spread, _WIDEST_COLUMN * median)
            plain = Transform(dtype="float32").with_arrays(shift=mean, factor=factor)
            rows = plain.with_arrays(limit=np.array(_FURTHEST_FITTED)).apply(sample)
            directions = _directions(rows, width, seed)
            if len(kept) <= widest:
                lost = 1 - np.sum((rows @ directions) ** 2) / (np.sum(rows**2) or 1)
                if lost > _UNRELATED * (1 - width / len(kept)):
                    return standard
            return cls(kept, factor, mean, directions)
        kept, filled = commonest_columns(sample, _MOST_COLUMNS)
        idf = 1 + np.log((1 + sample.shape[0]) / (1 + filled))
        factor = np.ones(len(kept)) if weighted else idf
        rows = Transform("tfidf", True, "float32", {"kept": kept, "factor": factor}).apply(sample)
        return cls(kept, factor, np.ravel(rows.mean(axis=0)), _directions(rows, width, seed))

    @classmethod
    def of_table(cls, sample: Matrix, unscaled: int, widest: int) -> "Embedding":
        """Keep up to `widest` columns of a table, of which the first `unscaled` are standardised.

        The others stay as their types have made them: a rare category is not blown up.
        """
        sample = np.asarray(in_form(sample, False), float)
        (mean, spread), factor = means_and_spreads(sample), np.ones(sample.shape[1])
        factor[:unscaled] = 1 / np.where(spread > 1e-9 * np.abs(mean), spread, 1)[:unscaled]
        kept = np.sort(np.argsort(-spread * factor, kind="stable")[:widest])
        return cls(kept, factor[kept], mean[kept], np.empty((0, 0)))

    def apply(self, rows: Matrix) -> Array:
        """`rows` must be dense or sparse as the sample was."""
        plain = Transform(dtype="float32").with_arrays(shift=self.mean, factor=self.factor)
        if not len(self.components):
            standard = plain.with_arrays(kept=self.kept, factor=self.factor / _FURTHEST).apply(rows)
            return np.asarray(np.arcsinh(standard) * np.float32(_FURTHEST / len(self.kept) ** 0.5))
        if is_dense(rows):
            return unit_rows(plain.with_arrays(components=self.components).apply(rows))
        counts = take_columns(rows, self.kept)
        steps = {"factor": self.factor, "mean": self.mean, "components": self.components}
        projected = Transform("tfidf", True, "float32", steps).apply(counts)
        projected[np.diff(counts.indptr) == 0] = 0  # a row without words says nothing
        return unit_rows(projected)


def unsquashed(rows: Array) -> Array:
    """Undo the drawing in of far values, for rows of an embedding that is not projected."""
    bend = _FURTHEST / rows.shape[1] ** 0.5
    return np.asarray(bend * np.sinh(rows.astype(float) / bend))


def _directions(rows: Matrix, count: int, seed: int) -> Array:
    """Return the leading right singular vectors, as columns."""
    count, rows = min(count, *rows.shape), rows.astype(np.float32, copy=False)
    if is_dense(rows) and rows.shape[1] <= min(_MOST_SCATTERED, len(rows) // 4):
        return np.ascontiguousarray(np.linalg.eigh(rows.T @ rows).eigenvectors[:, ::-1][:, :count])
    from sklearn.utils.extmath import randomized_svd

    vectors = randomized_svd(rows, count, n_iter=4, random_state=seed)[2]
    return np.ascontiguousarray(vectors.T)
