"""What every blocked step is given: the store, a place to run tasks, and the memory plan."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from dist_lp.config.resources import Resources
from dist_lp.execution.machine import core_count, memory_limit, release_memory
from dist_lp.execution.plan import CACHE_SHARE, LEAST_TASK_ROOM, MemoryPlan
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.kernels.arrays import Array
from dist_lp.progress import Advance, Progress
from dist_lp.storage.draft import Draft
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")

_SHORT_SECONDS = 0.5
_AMPLE_ROOM = 4_000_000_000


@contextmanager
def open_runtime(resources: Resources) -> Iterator[Runtime]:
    """Choose the cluster that `resources` names, else the current Client, else local threads."""
    if resources.scheduler or resources.cluster or "distributed" in sys.modules:
        from dist_lp.execution.connect import open_cluster

        with open_cluster(resources) as remote:
            if remote is not None:
                yield remote
                return
    threads, memory = resources.workers or core_count(), resources.memory or memory_limit()
    with closing(Runtime(threads, memory)) as runtime:
        yield runtime


@dataclass
class Work:
    """Stays on the client. Tasks are given its `store`, `draft` or `scratch`, which pickle."""

    store: Store
    runtime: Runtime
    plan: MemoryPlan
    progress: Progress = field(default_factory=Progress)
    writing: Draft | None = None  # None for work that only reads
    resume_key: str | None = None  # names the checkpoints of work that can be taken up again

    @property
    def draft(self) -> Draft:
        assert self.writing is not None, "this work only reads"
        return self.writing

    def scratch(self, expected: int = 0) -> Scratch:
        """Return scratch space for one step. What it holds counts as half of the plan's room.

        If the `expected` bytes cannot all stay in memory, none does: a few would not help.
        """
        quota = self.plan.room // 2
        return self.runtime.scratch(self.store, quota if expected < quota else 0)

    def shuffle(self, receivers: int, scratch: Scratch | None = None) -> Shuffle:
        return Shuffle(scratch or self.scratch(), receivers, self.plan.task_room // 8)

    def checkpoint(self, manifest: Manifest) -> None:
        if self.resume_key is not None:
            self.draft.checkpoint(self.resume_key, manifest)

    @contextmanager
    def phase(self, name: str, total: int | None = None) -> Iterator[Advance]:
        start = time.perf_counter()
        with self.progress.phase(name, total) as advance:
            yield advance
            # Freed pages cost a fault each when they are used again, which short phases would feel.
            long = time.perf_counter() - start > _SHORT_SECONDS
            if self.plan.nodes > 100_000 and (long or self.plan.room < _AMPLE_ROOM):
                release_memory()

    def reserve(self, size: int, what: str) -> None:
        """Take memory out of the plan for a library or a model that stays loaded from now on."""
        tasks = int(self.plan.threads * LEAST_TASK_ROOM / (1 - CACHE_SHARE))
        self.plan.require_in_all(size + tasks, what)
        self.plan = replace(self.plan, reserve=self.plan.reserve + size)
        self.store.cache.resize(self.plan.cache)

    def map(self, phase: str, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run one task per item, as a phase with a progress bar."""
        listed = list(items)
        with self.phase(phase, len(listed)) as advance:
            return self.runtime.map(function, listed, advance)

    def exchange(
        self,
        phase: str,
        send: Callable[[T], Iterable[Message]],
        parts: Iterable[T],
        receive: Callable[[int, Iterator[list[Array]]], R],
        receivers: int,
        expected: int = 0,
    ) -> list[R]:
        """Run a whole shuffle, of about `expected` bytes. Return what each receiver makes of it."""
        shuffle = self.shuffle(receivers, self.scratch(expected))
        inboxes = shuffle.deliver(self.map(phase, partial(_send, shuffle, send), parts))
        results = self.map(phase, partial(_receive, shuffle, receive), inboxes)
        shuffle.clear(inboxes)
        return results


def _send(shuffle: Shuffle, send: Callable[[T], Iterable[Message]], part: T) -> Outbox:
    return shuffle.send(send(part))


def _receive(
    shuffle: Shuffle, receive: Callable[[int, Iterator[list[Array]]], R], inbox: Inbox
) -> R:
    return receive(inbox.receiver, (arrays for _, arrays in shuffle.receive(inbox)))
