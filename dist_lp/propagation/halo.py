"""The halo of a partition: the rows of other partitions that its own rows read."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dist_lp.execution.runtime import Peers
from dist_lp.graph.blocks import GraphBlock, read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.halo import foreign_columns, renumber
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.steps import add_steps, pack_steps
from dist_lp.kernels.vectors import lanes
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.storage.rows import offsets_of

_MESSAGE_ROWS = 200_000  # to each peer on average, for which a sender waits
_UNSORTED = 2**22  # columns that are gathered before their repeats are dropped


class RowSteps(NamedTuple):
    """The steps of some rows of an iterate. Their owner and each halo add them alike."""

    rows: slice
    steps: Array

    def add_to(self, x: Array, columns: int, units: Array) -> None:
        if self.steps.dtype == np.int8:
            steps = np.require(self.steps.ravel(), requirements="W")
            add_steps(steps, 1 + columns, units, x[self.rows], lanes(len(units)))
        else:
            x[self.rows, :columns] += self.steps


class _Border(NamedTuple):
    """What a partition reads of the others, and they of it."""

    slots: Array  # of the halo, rising
    starts: Array  # and `shift`: the index of those that `renumber` takes
    shift: int
    outgoing: dict[int, Array]  # by peer: the own rows that it reads
    name: int  # under which the cache holds the renumbered blocks

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.slots, self.starts, *self.outgoing.values()))


class Halo:
    """In an iterate, the halo's rows follow the partition's own, in order of slot.

    Each partition works out what to send from its own blocks: W is symmetric, so the rows that
    another partition reads are those with an entry in its columns. It sends their steps, which the
    owner and each copy then add alike. So the copies are exact even if the steps are rounded, and
    the residual is that of one iterate. Any thread may send.
    """

    def __init__(self, version: Version, runs: Sequence[range], peers: Peers) -> None:
        """`runs` are the blocks of each partition."""
        cuts = np.array([version.span(run.start).start for run in runs] + [version.slots])
        self._peers, self._first, self._stop = peers, cuts[peers.rank], cuts[peers.rank + 1]
        self._version, self.rows = version, 0
        self._outgoing: dict[int, Array] = {}
        self._incoming: dict[int, range] = {}  # by peer: where its rows go
        if peers.others:
            self._border = border = _cached_border(version, runs, peers.rank)
            ends = border.slots.searchsorted(cuts.astype(np.int32)) + (self._stop - self._first)
            self.rows, self._outgoing = len(border.slots), border.outgoing
            self._incoming = {peer: range(ends[peer], ends[peer + 1]) for peer in border.outgoing}

    def read(self, block: int, *, keep: bool = True) -> GraphBlock:
        """Return an own block of W, whose columns are rows of an iterate."""
        if not self._peers.others:
            return read_graph(self._version, block, keep=keep)
        cache, (halo, starts, shift, _, name) = self._version.store.cache, self._border
        graph: GraphBlock | None = cache.get((name, block))
        if graph is None:
            indptr, slots, weights = read_graph(self._version, block, keep=False)
            rows = renumber(slots, self._first, self._stop, halo, starts, shift)
            graph = GraphBlock(indptr, rows, weights)
            if keep:
                cache.put((name, block), graph)
        return graph

    def is_worth_sending(self, start: int, stop: int) -> bool:
        """Tell whether others read enough of these rows to pay for a message to each."""
        read = sum(map(len, self._read_by_peers(start, stop).values()))
        return read >= _MESSAGE_ROWS * len(self._outgoing)

    def send(self, steps: Array, start: int, stop: int, columns: int) -> None:
        """Send what others read of the rows `start` up to `stop`. Steps in int8 are rounded."""
        for peer, span in self._read_by_peers(start, stop).items():
            rows = self._outgoing[peer][span.start : span.stop]
            if steps.dtype == np.int8:
                width = steps.shape[1] - 1
                message = np.empty(len(rows) * (1 + columns) + width, np.int8)
                message[-width:] = 0
                pack_steps(steps, rows, 1 + columns, message, lanes(width))
            else:
                message = np.ascontiguousarray(steps.take(rows, axis=0)[:, :columns])
            self._peers.send(peer, message, (span.start, span.stop))

    def receive(self) -> list[RowSteps]:
        """Wait for a step of every row of the halo."""
        arrivals = []
        for peer, rows in self._incoming.items():
            awaited = len(rows)
            while awaited:
                message, (start, stop) = self._peers.receive(peer)
                arrivals.append(RowSteps(slice(rows.start + start, rows.start + stop), message))
                awaited -= stop - start
        return arrivals

    def copy(self, values: Array) -> None:
        """Fill the halo's rows of a vector from their owners'."""
        self.send(values[:, None], 0, self._stop - self._first, 1)
        for rows, message in self.receive():
            values[rows] = message[:, 0]

    def _read_by_peers(self, start: int, stop: int) -> dict[int, range]:
        """Return, for each peer that reads any of these rows, their places in what it reads."""
        ends = np.array([start, stop], np.int32)
        spans = {peer: range(*rows.searchsorted(ends)) for peer, rows in self._outgoing.items()}
        return {peer: span for peer, span in spans.items() if span}


def _cached_border(version: Version, runs: Sequence[range], rank: int) -> _Border:
    """A fit finds components and solves several times on the same shares."""
    key = *runs, rank, version.slots, *map(version.column(Field.GRAPH).item, runs[rank])
    border: _Border | None = version.store.cache.get(key)
    if border is None:
        version.store.cache.put(key, border := _find_border(version, runs, rank))
    return border


def _find_border(version: Version, runs: Sequence[range], rank: int) -> _Border:
    owners = np.repeat(np.arange(len(runs), dtype=np.uint32), list(map(len, runs)))
    found, first = [np.empty(0, np.int32)], version.span(runs[rank].start).start
    read: dict[int, list[Array]] = {}
    for block in runs[rank]:
        indptr, indices, _ = read_graph(version, block, keep=False)
        linked = np.zeros((len(runs), version.rows(block)), bool)
        found.append(foreign_columns(indptr, indices, owners, version.block_rows, rank, linked))
        if sum(map(len, found)) > 2 * len(found[0]) + _UNSORTED:
            found = [distinct(np.concatenate(found))]
        for peer in set(np.flatnonzero(linked.any(axis=1)).tolist()) - {rank}:
            rows = np.flatnonzero(linked[peer]) + (version.span(block).start - first)
            read.setdefault(peer, []).append(rows.astype(np.int32))
    slots = distinct(np.concatenate(found))
    shift = (version.slots // (len(slots) + 1)).bit_length()
    starts = offsets_of(np.bincount(slots >> shift)).astype(np.int32)
    outgoing = {peer: np.concatenate(read[peer]) for peer in sorted(read)}
    return _Border(slots, starts, shift, outgoing, secrets.randbits(64))
