"""Build the blocks of W from batches of pairs, by one shuffle."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np

from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle, ranges
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GraphBlock, write_graph
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.edges import route, to_csr
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft

T = TypeVar("T")


_PAIR_BYTES = 96  # a task's working memory for one pair of a batch
_BUILD_BYTES = 72  # an entry of the block being built, as it arrives and as it is sorted


def batch_pairs(work: Work) -> int:
    """Return how many pairs a batch should hold."""
    return min(work.plan.task_room // 2 // _PAIR_BYTES, 2**20)


def assemble(
    work: Work,
    version: Version,
    pairs: Callable[[T], EdgeArrays],
    batches: Iterable[T],
    entries: int,
    merge: str,
) -> Version:
    """Return `version` with the graph in which each pair stands in both directions.

    `pairs` reads a batch as slots. `entries` is about how many pairs there are in all. Repeats
    become their "max" or their "sum".
    """
    shuffle = work.shuffle(len(version.blocks), work.scratch(16 * entries))
    send = partial(_send, shuffle, version.block_rows, merge == "sum", pairs)
    sent = work.map("graph", send, batches)
    most = np.max(sum(counts for _, counts in sent))
    work.plan.require(most * _BUILD_BYTES, "The block with the most edges")
    inboxes = shuffle.deliver(outbox for outbox, _ in sent)
    build = partial(_build, work.draft, shuffle, merge == "sum")
    built = work.map("graph", build, zip(map(version.span, version.blocks), inboxes, strict=True))
    shuffle.clear(inboxes)
    return version.with_blocks(built)


def routed(pairs: EdgeArrays, size: int, count: int) -> tuple[Array, Array, Array]:
    """As the kernel `route`, for `count` ranges of `size` rows."""
    sources, targets = (np.require(side, np.int32, ["C", "W"]) for side in pairs[:2])
    weights = np.empty(0, np.float32) if pairs[2] is None else pairs[2]
    return route(sources, targets, np.require(weights, requirements=["C", "W"]), size, count)


def _send(
    shuffle: Shuffle, block_rows: int, add: bool, pairs: Callable[[T], EdgeArrays], batch: T
) -> tuple[Outbox, Array]:
    """Send each block its entries of one batch. Also return how many each block gets."""
    sources, targets, weights = pairs(batch)
    weights = np.ones(len(sources)) if weights is None and add else weights
    entries, values, starts = routed((sources, targets, weights), block_rows, shuffle.receivers)
    return shuffle.send(ranges(starts, entries, values)), np.diff(starts)


def _build(draft: Draft, shuffle: Shuffle, add: bool, task: tuple[slice, Inbox]) -> Written:
    span, inbox = task
    none = [np.empty((0, 2), np.int32), np.empty(0, np.float32)]
    messages = (arrays for _, arrays in shuffle.receive(inbox))
    pairs, weights = map(np.concatenate, zip(none, *messages, strict=True))
    rows = to_csr(pairs, weights, span.start, span.stop - span.start, add)
    return write_graph(draft, GraphBlock(*rows))
