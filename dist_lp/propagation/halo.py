"""The halo of a partition: the rows of other partitions that its own rows read."""

import threading
from collections.abc import Sequence

import numpy as np

from dist_lp.execution.runtime import Peers
from dist_lp.graph.blocks import read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.halo import copy_rows, count_before, mark_halo, renumber
from dist_lp.model.version import Version

_MESSAGE_ROWS = 50_000  # to each peer on average, for which a sender waits
_IN_ORDER = np.empty(0, np.int32)


class Halo:
    """In an iterate, the halo's rows follow the partition's own, in order of slot.

    Each partition works out what to send from its own blocks: W is symmetric, so the rows that
    another partition reads are those with an entry in its columns. Rows are sent soon after they
    are computed, so they travel while the rest are swept. Any thread may send and receive.
    """

    def __init__(self, version: Version, runs: Sequence[range], peers: Peers) -> None:
        """`runs` are the blocks of each partition."""
        cuts = np.array([version.span(run.start).start for run in runs] + [version.slots])
        self._peers, self._first, self._stop = peers, cuts[peers.rank], cuts[peers.rank + 1]
        self.rows = 0
        self._outgoing: dict[int, Array] = {}  # by peer: the own rows that it reads
        self._incoming: dict[int, range] = {}  # by peer: where its rows go
        self._awaited: dict[int, int] = {}  # by peer: how many rows of this iterate are to come
        self._lock = threading.Lock()
        if peers.others:
            self._find(version, runs[peers.rank], cuts)

    def renumbered(self, slots: Array) -> Array:
        """Return the rows of an iterate that hold these slots."""
        if not self._peers.others:
            return slots
        return renumber(slots, self._first, self._stop, self._words, self._before)

    def begin(self) -> None:
        """Start on an iterate, of which every partition will send all its rows once."""
        self._awaited = {peer: len(rows) for peer, rows in self._incoming.items()}

    def send(self, x: Array, columns: int, start: int, stop: int, *, now: bool) -> bool:
        """Send what others read of rows `start` up to `stop`, if it is enough or needed `now`."""
        ends = np.array([start, stop], np.int32)
        spans = {peer: rows.searchsorted(ends).tolist() for peer, rows in self._outgoing.items()}
        if not now and sum(b - a for a, b in spans.values()) < _MESSAGE_ROWS * len(spans):
            return False
        for peer, (first, last) in spans.items():
            if first < last:
                message = np.empty((last - first, columns), x.dtype)
                copy_rows(x, self._outgoing[peer][first:last], message)
                with self._lock:
                    self._peers.send(peer, message, first)
        return True

    def receive(self, x: Array, *, wait: bool) -> None:
        """Put in `x` the rows that have arrived, or `wait` for all."""
        with self._lock:
            for peer, rows in self._incoming.items():
                while self._awaited[peer] and (wait or self._peers.has_arrived(peer)):
                    message, place = self._peers.receive(peer)
                    copy_rows(message, _IN_ORDER, x[rows[place] : rows[place] + len(message)])
                    self._awaited[peer] -= len(message)

    def _find(self, version: Version, blocks: range, cuts: Array) -> None:
        self._words = np.zeros(version.slots // 32 + 1, np.uint32)
        outgoing: dict[int, list[Array]] = {}
        for block in blocks:
            indptr, indices, _ = read_graph(version, block)
            linked = mark_halo(indptr, indices, cuts, self._peers.rank, self._words)
            for peer in np.flatnonzero(linked.any(axis=1)).tolist():
                rows = np.flatnonzero(linked[peer]) + (version.span(block).start - self._first)
                outgoing.setdefault(peer, []).append(rows.astype(np.int32))
        self._before = count_before(self._words)
        below = renumber(cuts.astype(np.int32), 0, 0, self._words, self._before)
        ends = below + (self._stop - self._first)
        self.rows = int(below[-1])
        self._outgoing = {peer: np.concatenate(rows) for peer, rows in outgoing.items()}
        self._incoming = {peer: range(ends[peer], ends[peer + 1]) for peer in outgoing}
