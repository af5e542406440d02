"""What every operation goes through: a runtime, a memory plan, a draft, and the commit."""

import hashlib
import json
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dist_lp.about import __version__
from dist_lp.config.reading import ReadOptions
from dist_lp.config.resources import Resources
from dist_lp.errors import DamagedStoreError, StorageError, noting, take_notes
from dist_lp.execution.plan import MemoryPlan, Shape, plan_memory, reading_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work, open_runtime
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.operations.erasure import erased, is_small, unerased
from dist_lp.progress import Progress
from dist_lp.storage.access import as_private_as
from dist_lp.storage.draft import ConflictError, Draft
from dist_lp.storage.store import Store

if TYPE_CHECKING:
    from dist_lp.readers.reader import Reader

T = TypeVar("T")
Gate = Callable[[Work, Version], None]  # sees a version before its commit, and may raise

_MOST_CONFLICTS = 200
_RESUMABLE_NODES = 1000  # smaller work is quicker to do again than to checkpoint


# While this is set, an operation stops with `Planned` as soon as it has its memory plan.
dry_run: ContextVar[bool] = ContextVar("dry_run", default=False)


class Planned(Exception):
    """Ends a dry run at the point where work would start."""

    def __init__(self, plan: MemoryPlan) -> None:
        super().__init__("dry run")
        self.plan = plan


@dataclass
class Session:
    """One operation on one store."""

    store: Store
    runtime: Runtime
    gate: Gate | None = None
    progress: Progress = field(default_factory=Progress)
    erases: bool = False  # whether a commit erases removed nodes even from a large store

    def reader(self, options: ReadOptions, about: Version | None = None) -> "Reader":
        """`about` is the version whose nodes the inputs name."""
        from dist_lp.model.nodes import slots_of
        from dist_lp.readers.reader import Reader

        plan = plan_memory(Shape(0, 0), self.runtime.memory, self.runtime.threads, None)
        self.runtime.threads = plan.threads
        reader = Reader(options, plan.free, self.runtime, self.store)
        if about is not None and about.column(Field.IDS).is_text:
            reader.refer_to(partial(slots_of, about))
        return reader

    def plan(self, shape: Shape, block_rows: int | None = None) -> Work:
        """Check the memory plan, and return work that may read."""
        plan = plan_memory(shape, self.runtime.memory, self.runtime.threads, block_rows)
        if dry_run.get():
            raise Planned(plan)
        self.runtime.threads = plan.threads
        self.store.cache.resize(plan.cache)
        return Work(self.store, self.runtime, plan, self.progress)

    def reading(self, version: Version, **needs: int) -> Work:
        """Return work that reads a stored version. `needs` replace fields of its `Shape`."""
        work = self.plan(replace(stored_shape(version), **needs), version.block_rows)
        self.runtime.check(partial(_sees, self.store, "zarr.json"))
        return work

    @contextmanager
    def writing(self, work: Work, base: int = 0, resume: Any = None) -> Iterator[Work]:
        """Give `work` a draft, which is dropped on failure. `base` is the version built on.

        `resume` is JSON that identifies the job, inputs and all, if it can be taken up again.
        """
        draft, key = Draft.begin(self.store, base), None
        if resume is not None and work.plan.nodes >= _RESUMABLE_NODES:
            job = json.dumps([__version__, work.plan.block_rows, resume], sort_keys=True)
            key = hashlib.sha256(job.encode()).hexdigest()[:24]
        try:
            self.runtime.check(partial(_sees, self.store, f"{draft.folder}/zarr.json"))
            yield replace(work, writing=draft, resume_key=key)
        except BaseException:
            draft.abandon()
            raise

    @contextmanager
    def trying(self, work: Work, version: Version) -> Iterator[Work]:
        """Give `work` a draft for columns that are tried out on `version`, and then dropped."""
        with self.writing(work, version.number) as work:
            work.draft.durable = False
            yield work
            work.draft.abandon()

    def holding_out(self, work: Work, version: Version) -> AbstractContextManager[Work]:
        """As `trying`, if each fold of the labels may need a W of its own."""
        return self.trying(work, version) if version.kind_weights else nullcontext(work)

    def commit(
        self, work: Work, version: Version, facts: Mapping[str, Any], base: int | None = None
    ) -> Version:
        """Store the next version. With `base`, raise ConflictError unless it directly follows."""
        from dist_lp.model.id_index import indexed

        if version.reading.bipartite:
            from dist_lp.operations.given_ids import with_ids_checked

            version = with_ids_checked(version, self.runtime.stream)
        if unerased(version) and (self.erases or is_small(version)):
            version = erased(work, version)
            if version.edge_schema.kind_column and "edge_kinds" in facts:
                named = zip(facts["edge_kinds"], version.edge_schema.kinds, strict=True)
                facts = {**facts, "edge_kinds": [own | {"kind": kind} for own, kind in named]}
        version = indexed(work, version)
        seconds = {name: round(value, 3) for name, value in self.progress.seconds.items()}
        summary = {**facts, "nodes": version.nodes, "seconds": seconds, **self.runtime.summary()}
        summary["notes"] = take_notes()
        if version.embedder.name:
            summary.setdefault("embedded", 0)
        summary["bytes_written"] = work.draft.bytes_written(version.to_manifest())
        version = replace(version, summary=summary)
        if self.gate is not None:
            self.gate(work, version)
        with self.progress.phase("commit"):
            while True:
                before = self.store.latest() if base is None else base
                try:
                    return Version.parse(
                        self.store, work.draft.commit(version.to_manifest(), before + 1)
                    )
                except ConflictError:
                    if base is not None:
                        raise

    def on_latest(self, change: Callable[[Version], T]) -> T:
        """Apply `change` to the newest version, and again whenever another writer gets in first."""
        for attempt in range(_MOST_CONFLICTS):
            base = Version.open(self.store)
            try:
                return change(base)
            except ConflictError:
                pass
            except DamagedStoreError:
                if self.store.latest() == base.number:  # else `gc` may have taken the base
                    raise
            time.sleep(random.uniform(0, 0.02 * min(attempt, 10)))
        raise StorageError(
            f"Other writers got in first {_MOST_CONFLICTS} times. Run this again when "
            f"{self.store.location} is quieter."
        )


@contextmanager
def open_session(
    store: Store, resources: Resources, inputs: Iterable[Any] = ()
) -> Iterator[Session]:
    """Start a runtime for one operation.

    `inputs` are what the operation takes into the store, which is made as private as they are.
    """
    if resources.memory is not None:
        reading_memory(resources.memory)  # refuse a hopeless budget before a cluster starts
    changes_nothing = not inputs or (dry_run.get() and store.latest())
    privacy = nullcontext() if changes_nothing else as_private_as(store, inputs)
    with noting(), privacy, open_runtime(resources) as runtime:
        yield Session(store, runtime)


def resumed(work: Work) -> Version | None:
    """Return what an interrupted run of the same job left."""
    manifest = None if work.resume_key is None else work.draft.resume(work.resume_key)
    return None if manifest is None else Version.parse(work.store, manifest)


def stored_shape(version: Version, added: int = 0) -> Shape:
    """Return the shape of a stored version, with `added` more nodes like its own."""
    return Shape(version.slots + added, version.row_bytes())


def _sees(store: Store, path: str) -> str | None:
    return None if store.files.exists(path) else f"it cannot see the store at {store.location}"
