"""Steps in 8 bits, against the step in full precision."""

import numpy as np
import pytest

from dist_lp.kernels.steps import add_steps, pack_steps
from dist_lp.kernels.sweep import sweep
from dist_lp.kernels.vectors import lanes

ROWS, WIDTH = 70, 8


def rounded(steps):
    """In a graph without edges, the step from x = 0 is the seeds."""
    rows, x, codes = np.arange(ROWS), np.zeros_like(steps), np.zeros((ROWS, 1 + WIDTH), np.int8)
    graph = np.zeros(ROWS + 1, np.int64), np.empty(0, np.int32), np.empty(0, steps.dtype)
    ones, coefficients = np.ones(ROWS, steps.dtype), np.zeros((3, WIDTH), steps.dtype)
    coefficients[2] = 1
    iterates = x, x[:0], codes, coefficients
    sweep(*graph, ones, ones, rows, steps, 0, (0, ROWS), *iterates, lanes(WIDTH))
    return codes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_is_within_a_hundredth_of_its_row_and_a_copy_takes_the_same(dtype):
    sizes = np.logspace(-25, 15, ROWS)[:, None]
    steps = (np.random.default_rng(0).normal(size=(ROWS, WIDTH)) * sizes).astype(dtype)
    steps[3], steps[4], steps[5] = 0, 1 - 1e-6, -1 + 1e-6  # the last two would round to ±128
    codes, own, units = rounded(steps), np.zeros_like(steps), np.ones(WIDTH, dtype)
    add_steps(codes.ravel(), 1 + WIDTH, units, own, lanes(WIDTH))
    assert (np.abs(own - steps) <= 0.01 * np.abs(steps).max(axis=1, keepdims=True)).all()

    sent, columns = np.arange(0, ROWS, 3, dtype=np.int32), 5
    message = np.zeros(len(sent) * (1 + columns) + WIDTH, np.int8)
    pack_steps(codes, sent, 1 + columns, message, lanes(WIDTH))
    copy, units[columns:] = np.zeros((len(sent), WIDTH), dtype), 0
    add_steps(message, 1 + columns, units, copy, lanes(WIDTH))
    np.testing.assert_array_equal(copy[:, :columns], own[sent, :columns])
    assert not copy[:, columns:].any()


def test_a_step_beyond_the_range_is_cut_short_and_keeps_its_sign():
    steps = np.outer(np.logspace(-140, 140, ROWS), [1.0, -1.0] * (WIDTH // 2))
    own = np.zeros_like(steps)
    add_steps(rounded(steps).ravel(), 1 + WIDTH, np.ones(WIDTH), own, lanes(WIDTH))
    assert ((own / steps >= 0) & (own / steps < 2)).all()
    assert own[-1].all()
