import numpy as np
import pytest

from dist_lp.features.embedding import Embedding


@pytest.mark.parametrize("fill", [1e20, 1e30])
def test_a_fill_value_in_one_row_leaves_the_others_as_they_were(fill):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 5)) @ rng.normal(size=(5, 40)) + rng.normal(size=(1000, 40)) / 10
    clean = Embedding.fit(rows, 8, 0).apply(rows[1:])
    rows[0, ::7] = fill
    found = Embedding.fit(rows, 8, 0).apply(rows[1:])
    np.testing.assert_allclose(found @ found.T, clean @ clean.T, atol=0.02)
