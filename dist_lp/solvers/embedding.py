"""The embedding: a node's features as the short, dense row that the learned models see."""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.solvers.linear import unit_rows

_MOST_COLUMNS = 20_000  # of sparse features: those that are most often filled
_WIDEST_COLUMN = 10  # times the usual spread: a wider one, such as an income, would swamp the rest
_FURTHEST = 6  # standard deviations: a value beyond would outweigh all the other labels
_OUTLIERS = 0.01  # of the rows, at either end
_UNRELATED = 0.5  # of the variance that dropping random columns would lose


class Embedding(NamedTuple):
    """A few columns are standardised. Many may be projected on `components`, to rows of length 1.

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
        kept = np.arange(sample.shape[1])
        if isinstance(sample, np.ndarray) or sample.shape[1] <= width:
            sample = _dense(sample)
            mean, spread = _means_and_spreads(sample)
            varied = spread > 1e-9 * np.abs(mean)
            standard = cls(kept, varied / np.where(varied, spread, 1), mean, np.empty((0, 0)))
            if len(kept) <= width:
                return standard
            usual = np.median(spread[varied]) if varied.any() else 1.0
            factor = 1 / np.maximum(spread, _WIDEST_COLUMN * usual)
            directions = _directions(rows := (sample - mean) * factor, width, seed)
            lost = 1 - np.sum((rows @ directions) ** 2) / (np.sum(rows**2) or 1)
            if len(kept) <= widest and lost > _UNRELATED * (1 - width / len(kept)):
                return standard
            return cls(kept, factor, mean, directions)
        filled = np.bincount(sample.indices, minlength=sample.shape[1])
        count = np.clip(np.count_nonzero(filled), 1, _MOST_COLUMNS)
        kept = np.sort(np.argsort(-filled, kind="stable")[:count])
        idf = 1 + np.log((1 + sample.shape[0]) / (1 + filled[kept]))
        factor = np.ones(count) if weighted else idf
        rows = _tfidf(sample[:, kept], factor)
        return cls(kept, factor, np.ravel(rows.mean(axis=0)), _directions(rows, width, seed))

    def apply(self, rows: Matrix) -> Array:
        """`rows` must be dense or sparse as the sample was."""
        if not len(self.components):
            standard = ((_dense(rows) - self.mean) * self.factor).clip(-_FURTHEST, _FURTHEST)
            return np.asarray(standard / np.sqrt(len(self.mean)), np.float32)
        if isinstance(rows, np.ndarray):
            projected = ((rows - self.mean) * self.factor).astype(np.float32) @ self.components
        else:
            counts = _tfidf(rows[:, self.kept], self.factor)
            projected = counts @ self.components - self.mean @ self.components
            projected[np.diff(counts.indptr) == 0] = 0  # a row without words says nothing
        return unit_rows(projected).astype(np.float32)


def _means_and_spreads(sample: Array) -> tuple[Array, Array]:
    """A few gross outliers, such as -9999 for no value, do not count."""
    inner = sample.clip(*np.quantile(sample, [_OUTLIERS, 1 - _OUTLIERS], axis=0))
    plain, robust = (np.array([rows.mean(axis=0), rows.std(axis=0)]) for rows in (sample, inner))
    gross = (plain[1] > _FURTHEST * robust[1]) & (np.ptp(inner, axis=0) > 0)
    mean, spread = np.where(gross, robust, plain)
    return mean, spread


def _dense(rows: Matrix) -> Array:
    return np.asarray(rows if isinstance(rows, np.ndarray) else rows.toarray(), float)


def _tfidf(counts: Matrix, factor: Array) -> Matrix:
    from scipy.sparse import csr_array
    from sklearn.preprocessing import normalize

    return normalize(csr_array(counts.multiply(factor))).astype(np.float32)


def _directions(rows: Matrix, count: int, seed: int) -> Array:
    """Return the leading right singular vectors, as columns."""
    from sklearn.utils.extmath import randomized_svd

    count = min(count, *rows.shape)
    vectors = randomized_svd(rows.astype(np.float32), count, n_iter=4, random_state=seed)[2]
    return np.ascontiguousarray(vectors.T)
