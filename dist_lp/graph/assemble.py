"""Build the blocks of W from batches of pairs, by one shuffle."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from dist_lp.execution.shuffle import Message, to_receivers
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GraphBlock, write_graph
from dist_lp.kernels.arrays import Array, EdgeArrays, equal_runs
from dist_lp.kernels.edges import route, to_csr
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft

T = TypeVar("T")
Build = Callable[[int, list[list[Array]]], Written]  # writes a block, from the messages to it

_PAIR_BYTES = 96  # a task's working memory for one pair of a batch
_BUILD_BYTES = 72  # an entry of the block being built, as it arrives and as it is sorted
_MESSAGE_PAIRS = 8192  # fewer take less time to copy than their message takes to find


def batch_pairs(work: Work) -> int:
    """Return how many pairs a batch should hold."""
    return min(work.plan.task_room // 2 // _PAIR_BYTES, 2**20)


def batches_of(work: Work, parts: int, pairs: int, receivers: int) -> list[range]:
    """Join parts into batches, so that the messages of a large shuffle are not many and small."""
    wanted = min(_MESSAGE_PAIRS * receivers, work.plan.task_room // 2 // _PAIR_BYTES)
    return equal_runs(parts, max(1 + pairs // wanted, work.runtime.slots))


def joined_pairs(pairs: Callable[[int], EdgeArrays], batch: range) -> EdgeArrays:
    if len(batch) == 1:
        return pairs(batch[0])
    sources, targets, weights = zip(*map(pairs, batch), strict=True)
    joined = None if weights[0] is None else np.concatenate(weights)
    return np.concatenate(sources), np.concatenate(targets), joined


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
    send = partial(_send, version.block_rows, len(version.blocks), merge == "sum", pairs)
    build = partial(_build, work.draft, version, merge == "sum")
    return build_blocks(work, version, send, batches, build, 16 * entries, _BUILD_BYTES)


def build_blocks(
    work: Work,
    version: Version,
    send: Callable[[T], Iterable[Message]],
    batches: Iterable[T],
    build: Build,
    expected: int,
    entry_bytes: int,
) -> Version:
    """Shuffle about `expected` bytes to the blocks. `build` needs `entry_bytes` for each entry."""
    receive = partial(_build_if_it_fits, build, work.plan.task_room // entry_bytes)
    built = work.exchange("graph", send, batches, receive, len(version.blocks), expected)
    work.plan.require(
        max(count for count, _ in built) * entry_bytes, "The block with the most edges"
    )
    return version.with_blocks([written for _, written in built])


def _build_if_it_fits(
    build: Build, most: int, block: int, messages: Iterator[list[Array]]
) -> tuple[int, Written]:
    """Also count the entries, so that a refusal can name the needs of the largest block."""
    count, kept = 0, []
    for arrays in messages:
        count += len(arrays[0])
        if count <= most:
            kept.append(arrays)
    return count, build(block, kept) if count <= most else {}


def routed(pairs: EdgeArrays, size: int, count: int) -> tuple[Array, Array, Array]:
    """As the kernel `route`, for `count` ranges of `size` rows."""
    sources, targets = (np.require(side, np.int32, ["C", "W"]) for side in pairs[:2])
    weights = np.empty(0, np.float32) if pairs[2] is None else pairs[2]
    return route(sources, targets, np.require(weights, requirements=["C", "W"]), size, count)


def _send(
    block_rows: int, blocks: int, add: bool, pairs: Callable[[T], EdgeArrays], batch: T
) -> Iterator[Message]:
    sources, targets, weights = pairs(batch)
    weights = np.ones(len(sources)) if weights is None and add else weights
    entries, values, starts = routed((sources, targets, weights), block_rows, blocks)
    return to_receivers(starts, entries, values)


def _build(
    draft: Draft, version: Version, add: bool, block: int, messages: list[list[Array]]
) -> Written:
    none = [np.empty((0, 2), np.int32), np.empty(0, np.float32)]
    pairs, weights = map(np.concatenate, zip(none, *messages, strict=True))
    messages.clear()
    rows = to_csr(pairs, weights, version.span(block).start, version.rows(block), add)
    return write_graph(draft, GraphBlock(*rows))
