"""Work on the whole graph by a group of processes, each of which holds a share of the blocks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from dist_lp.execution.runtime import Peers
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import block_entries
from dist_lp.model.slots import balanced_runs
from dist_lp.model.version import Version
from dist_lp.propagation.halo import Halo

T = TypeVar("T")
R = TypeVar("R")

SHARE_ENTRIES = 1_000_000  # fewer take less time to sweep than a halo takes to travel
_WORTH_A_THREAD = 150_000  # entries


def block_sizes(version: Version) -> list[int]:
    """Return the work of a pass over each block: its entries and its rows."""
    return [block_entries(version, block) + version.rows(block) for block in version.blocks]


def most_shares(version: Version) -> int:
    """Return among how many processes the blocks are worth sharing."""
    return min(len(version.blocks), 1 + sum(block_sizes(version)) // SHARE_ENTRIES)


def on_shares(work: Work, version: Version, function: Callable[["Share"], R]) -> list[R]:
    """Call `function` on all shares at once."""
    program = partial(_in_share, function, version, work.plan.threads)
    return work.runtime.despite_losses(lambda: program, most_shares(version))


def _in_share(function: Callable[["Share"], R], version: Version, threads: int, peers: Peers) -> R:
    with closing(Share(version, peers, threads)) as share:
        return function(share)


class Share:
    """One process's run of blocks. An array over it has its own rows, and then its halo's."""

    def __init__(self, version: Version, peers: Peers, threads: int) -> None:
        self.version, self.peers = version, peers
        sizes = block_sizes(version)
        runs = _runs(sizes, peers.size)
        self.blocks = runs[peers.rank]
        self.sizes = sizes[self.blocks.start : self.blocks.stop]
        self.first = version.span(self.blocks.start).start
        self.rows: int = version.span(self.blocks[-1]).stop - self.first
        self.halo = Halo(version, runs, peers)
        self.threads = min(threads, 1 + sum(self.sizes) // _WORTH_A_THREAD)
        self._pool = ThreadPoolExecutor(self.threads)
        self._by_thread = self.runs(self.threads)

    def close(self) -> None:
        self._pool.shutdown()

    def runs(self, count: int) -> list[range]:
        """Split the own blocks into at most `count` runs of about equal size."""
        return [self.blocks[run.start : run.stop] for run in balanced_runs(self.sizes, count)]

    def span(self, block: int) -> slice:
        """Return the rows that a block owns."""
        span = self.version.span(block)
        return slice(span.start - self.first, span.stop - self.first)

    def each(self, function: Callable[[int], R]) -> list[R]:
        """Call `function` on each block, on this process's threads."""
        return self.on_threads(partial(self._in_turn, function), self._by_thread)

    def on_threads(self, run: Callable[[T], list[R]], tasks: Sequence[T]) -> list[R]:
        """Give each task a thread, and chain their results."""
        others = [self._pool.submit(copy_context().run, run, task) for task in tasks[1:]]
        return run(tasks[0]) + [result for task in others for result in task.result()]

    def _in_turn(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return list(map(function, items))


def _runs(sizes: Sequence[int], count: int) -> list[range]:
    """Split blocks of these sizes into exactly `count` runs of about equal size."""
    runs = balanced_runs(sizes, count)
    while len(runs) < count:  # a few blocks hold most of the entries
        place = max(range(len(runs)), key=lambda place: len(runs[place]))
        run = runs[place]
        runs[place : place + 1] = run[: len(run) // 2], run[len(run) // 2 :]
    return runs
