"""Solves that are not a model's own."""

import numpy as np
import pytest

import dist_lp
from dist_lp.errors import OptionError


def test_a_solve_of_a_hold_out_that_does_not_converge_is_refused(tmp_path):
    ring = np.arange(50)
    with pytest.warns(dist_lp.DistLPWarning, match="proven error"):
        model = dist_lp.fit(
            tmp_path,
            edges=(ring, np.roll(ring, 1)),
            labels={0: "a", 1: "a", 25: "b", 26: "b"},
            method="poisson",
            alpha=1 - 1e-9,
            max_sweeps=10,
        )
    with pytest.raises(OptionError, match="lower --alpha"):
        model.evaluate(folds=2)
