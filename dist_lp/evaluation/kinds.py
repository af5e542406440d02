"""How much each kind of edge is worth, as the labels show it.

Say that an edge of kind k hands a label on with the chance q[k], and else a random one. Two labels
that one such edge joins then agree by q[k] more than chance would have it. Two that reach a common
neighbour, by the kinds k and l, agree by q[k] · q[l]: those pairs are many even where labels are
few. q is the least-squares fit to both, and a kind's factor in W is a power of it.
"""

from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.execution.work import Work
from dist_lp.graph.links import Links, edge_count, read_links, with_kind_weights
from dist_lp.kernels.arrays import Array
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels

_MOST_LABELS = 20_000
_LINK_BYTES = 300  # while a label's link is counted
_PRIOR_PAIRS = 2.0  # that draw each kind towards the worth of all kinds together
_LEAST_WORTH = 0.01
_STEPS = 30
_POWER = 4
_LEAST_WEIGHT = 2.0**-6  # below which a kind counts only where no other leads,
_LAST_RESORT = 2.0**-14  # with this weight


def weighed(work: Work, version: Version, given: GivenLabels) -> Version:
    """Return the version with the W that these labels call for."""
    return with_kind_weights(work, version, kind_weights(work, version, given))


def kind_weights(work: Work, version: Version, given: GivenLabels) -> tuple[float, ...]:
    """Return each kind's factor, or none. They are powers of 2, which few labels seldom change."""
    if len(version.edge_schema.kinds) < 2 or not _learns(version, given):
        return ()
    worth = work.runtime.call(_worth, version, _sample(work, version, given))
    weights = 2 ** np.round(_POWER * np.log2(worth / worth.max()))
    weights[weights < _LEAST_WEIGHT] = _LAST_RESORT
    return tuple(weights.tolist())


def kind_facts(work: Work, version: Version, given: GivenLabels) -> dict[str, Any]:
    """List each kind with its factor in W, and its worth: out and in, if edges are directed."""
    schema = version.edge_schema
    if not _learns(version, given) or not (schema.directed or version.kind_weights):
        return {}
    measure = _worth_by_direction if schema.directed else _worth
    worth = work.runtime.call(measure, version, _sample(work, version, given))
    names = ("worth_out", "worth_in") if schema.directed else ("worth",)
    rows = worth.round(2).reshape(-1, len(names)).tolist()
    listed: list[str | None] = [*schema.kinds] or [None]
    kinds = zip(listed, version.kind_weights or [1.0], rows, strict=True)
    return {
        "edge_kinds": [
            {"kind": kind, "weight": weight, **dict(zip(names, row, strict=True))}
            for kind, weight, row in kinds
        ]
    }


def _learns(version: Version, given: GivenLabels) -> bool:
    is_chosen = version.asked.method == AUTO or "method" in version.tuned
    return is_chosen and len(given.slots) > 0


def _sample(work: Work, version: Version, given: GivenLabels) -> GivenLabels:
    label_bytes = _LINK_BYTES * (1 + 2 * edge_count(version) // version.nodes)
    most = int(np.clip(work.plan.task_room // label_bytes, 1, _MOST_LABELS))
    return given.take(np.arange(0, len(given.slots), -(-len(given.slots) // most)))


def _worth(version: Version, given: GivenLabels) -> Array:
    """Return q for each kind."""
    links, count = read_links(Selection(version, given.slots)), len(version.edge_schema.kinds)
    pairs, excess = _agreement(given, links, links.codes >> 1, count)
    worth = np.append(np.full(count, 0.5), 1)
    for _ in range(_STEPS):
        found, expected = (excess @ worth)[:count], (pairs @ worth**2)[:count]
        pooled = max(found.sum() / (expected.sum() + 1e-9), 5 * _LEAST_WORTH)
        fitted = (found + _PRIOR_PAIRS * pooled) / (expected + _PRIOR_PAIRS)
        worth[:count] = (worth[:count] + fitted.clip(_LEAST_WORTH, 1)) / 2
    return worth[:count]


def _worth_by_direction(version: Version, given: GivenLabels) -> Array:
    """Return q for each kind, out and in, from the labels that share a target, or a source."""
    links, kinds = read_links(Selection(version, given.slots)), version.edge_schema.kinds
    pairs, excess = _agreement(given, links, links.codes, 2 * max(1, len(kinds)))
    squares = excess.diagonal()[:-1] / (pairs.diagonal()[:-1] + _PRIOR_PAIRS)
    return np.asarray(np.sqrt(squares.clip(0, 1)))


def _agreement(given: GivenLabels, links: Links, kinds: Array, count: int) -> tuple[Array, Array]:
    """For each two kinds: count the pairs of labels that meet, and sum their excess agreement.

    A label also reaches its own node, by a last kind whose q is 1. A hub counts for as many pairs
    as labels reach it, and not for their square.
    """
    from scipy.sparse import csr_array

    reach = np.array([kinds, links.others, links.rows])
    reach = reach[::-1, np.lexsort(reach)]
    is_first = np.diff(reach, prepend=-1).any(axis=0)
    own = np.arange(len(given.slots)), given.slots, np.full(len(given.slots), count)
    labels, nodes, kinds = np.hstack([reach[:, is_first], own])
    meeting = np.unique(nodes, return_inverse=True)[1]
    weights = np.where(kinds == count, 1, (np.bincount(meeting)[meeting] - 1).clip(1) ** -0.5)

    def products(groups: Array, left: Array, right: Array) -> Array:
        rows = np.unique(groups, return_inverse=True)[1]
        shape = rows.max() + 1, count + 1
        one, other = (csr_array((weights * v, (rows, kinds)), shape) for v in (left, right))
        return np.asarray((one.T @ other).toarray())

    def over_pairs(groups: Array, left: Array, right: Array) -> Array:
        """Sum left · right over the entries of two different nodes in one group."""
        of_one_node = np.unique(groups, return_inverse=True)[1] << 32 | given.slots[labels]
        return np.asarray(products(groups, left, right) - products(of_one_node, left, right))

    ones = np.ones(len(labels))
    pairs = over_pairs(meeting, ones, ones)
    if given.values is not None:
        values = given.standardised()[labels]
        return pairs, over_pairs(meeting, values, values)
    classes, shares = given.columns[labels], given.counts() / len(given.slots)
    same, chance = over_pairs(meeting << 32 | classes, ones, ones), shares @ shares
    common = over_pairs(meeting, shares[classes], ones)
    return pairs, (same - common - common.T + chance * pairs) / max(1 - chance, 1e-9)
