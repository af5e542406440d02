"""From rows of F to classes. Class c scores gains[c] · F[i, c] - shares[c] · Σ_k F[i, k]."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel


@kernel
def judge(
    scores: Array, degree: Array, bounds: Array, gains: Array, shares: Array
) -> tuple[Array, Array, Array]:
    """Return each row's winner, its margin, and its proof.

    The margin is the lead over the runner-up, as a share of the row's scores. The proof is the
    least ratio of a lead to its error, where F[i, c] is within √d[i] · bounds[c] of exact: above
    1 the winner is proved. It stops at 2, and is -1 where no score stands above its error.
    """
    rows, classes = scores.shape
    winners = np.empty(rows, np.int32)
    margins, proofs = np.empty(rows, np.float32), np.empty(rows, np.float32)
    all_bounds, widest, most, least = 0.0, 0.0, shares[0], shares[0]
    for c in range(classes):
        all_bounds, widest = all_bounds + bounds[c], max(widest, gains[c] * bounds[c])
        most, least = max(most, shares[c]), min(least, shares[c])
    worst = 2 * widest + (most - least) * all_bounds
    for row in range(rows):
        root = np.sqrt(degree[row]) if degree[row] > 0 else 1.0
        total, size = 0.0, 0.0
        for c in range(classes):
            total += scores[row, c]
            size += gains[c] * abs(scores[row, c])
        best, top, second = 0, -np.inf, -np.inf
        for c in range(classes):
            value = gains[c] * scores[row, c] - shares[c] * total
            best = c if value > top else best
            top, second = max(top, value), max(second, min(top, value))
        winners[row], proofs[row] = best, 2.0
        margins[row] = min(top - second, size) / size if size > 0 else 0.0
        if top - second > 2 * root * worst:  # proved against any rival
            continue
        proof, above_error = 2.0, False
        for c in range(classes):
            gap = shares[best] - shares[c]
            error = (
                abs(gap) * (all_bounds - bounds[best] - bounds[c])
                + abs(gains[best] - gap) * bounds[best]
                + abs(gains[c] + gap) * bounds[c]
            )
            if c != best:
                lead = top - (gains[c] * scores[row, c] - shares[c] * total)
                proof = min(proof, max(lead, 0.0) / max(root * error, 1e-300))
            above_error |= scores[row, c] > root * bounds[c]
        proofs[row] = proof if above_error or proof > 1 else -1.0
    return winners, margins, proofs


@kernel
def keep_best(
    scores: Array,
    columns: Array,
    total: Array,
    gains: Array,
    shares: Array,
    best_values: Array,
    best_classes: Array,
) -> None:
    """Merge the classes `columns`, whose F is `scores`, into each row's list of the best."""
    last = best_values.shape[1] - 1
    for row in range(len(scores)):
        for lane, c in enumerate(columns):
            value = gains[c] * scores[row, lane] - shares[c] * total[row]
            if value <= best_values[row, last]:
                continue
            place = last
            while place > 0 and best_values[row, place - 1] < value:
                best_values[row, place] = best_values[row, place - 1]
                best_classes[row, place] = best_classes[row, place - 1]
                place -= 1
            best_values[row, place], best_classes[row, place] = value, c


@kernel
def purities(scores: Array, gains: Array, shares: Array) -> Array:
    """Return the winner's share of each row's positive values."""
    found = np.zeros(len(scores), np.float32)
    for row in range(len(scores)):
        total, top, positive = 0.0, 0.0, 0.0
        for c in range(len(gains)):
            total += scores[row, c]
        for c in range(len(gains)):
            value = max(gains[c] * scores[row, c] - shares[c] * total, 0.0)
            top, positive = max(top, value), positive + value
        if positive > 0:
            found[row] = top / positive
    return found
