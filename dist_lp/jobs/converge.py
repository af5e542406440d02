"""Making a store hold what its job says, by the least work that gives the same result."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dist_lp.errors import InputError
from dist_lp.execution.work import Work
from dist_lp.jobs.delta import find_changes, is_empty, refuse_moved_rows
from dist_lp.jobs.graph_delta import RefitError
from dist_lp.jobs.record import digest
from dist_lp.jobs.spec import Job
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_ids
from dist_lp.operations.features import is_embedder_of, with_default_embedder
from dist_lp.operations.fit import fit
from dist_lp.operations.recompute import recompute
from dist_lp.operations.session import Session
from dist_lp.operations.update import apply_change
from dist_lp.readers.inputs import Read
from dist_lp.readers.reader import Reader
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.sources import expand, is_remote
from dist_lp.storage.draft import ConflictError


class Outcome(NamedTuple):
    version: Version
    action: str  # fit, recompute, update or none
    reason: str


@dataclass
class JobSession(Session):
    """Commits only on top of version `latest`, with which the inputs and checks were compared."""

    latest: int = 0
    base: Version | None = None  # that version, unless a refit replaces a damaged one
    facts: dict[str, Any] = field(default_factory=dict)  # added to the version's summary
    resumable: bool = True  # whether work that is not committed may leave a checkpoint
    force: bool = False  # whether a label from `update` may go with its node
    tuned: Sequence[str] = ()  # the options that were taken from the base, and not from the job

    def writing(self, work: Work, base: int = 0, resume: Any = None) -> Any:
        return super().writing(work, base, resume if self.resumable else None)

    def commit(
        self, work: Work, version: Version, facts: Mapping[str, Any], base: int | None = None
    ) -> Version:
        if self.store.latest() != self.latest:
            raise ConflictError
        version = replace(version, tuned=self.tuned)
        return super().commit(work, version, {**facts, **self.facts}, self.latest)


def converge(session: JobSession, job: Job, *, refit: bool, same_source: bool = False) -> Outcome:
    """Commit at most one version. Raises ConflictError if another writer gets in first.

    `same_source` says that only the labels can differ from what the session's base holds.
    """
    base, reason = session.base, "--refit was given" if refit else None
    if not session.latest:
        reason = "the store is new"
    elif base is not None and base.kind != job.kind:
        reason = "the store held another kind of model"
    if base is not None and base.kind == job.kind:
        session.tuned = [name for name in base.tuned if name not in job.options]
        kept = {name: base.options[name] for name in session.tuned}
        job = replace(job, options={**job.options, **kept})
    blank = replace(job.blank(session.store), tuned=session.tuned)
    if base is not None and not same_source:
        _check_row_numbers(session, job, blank, base)
    if "prior_scores" in job.inputs or not method_of(blank).keeps_inputs:
        # The store cannot be compared with these inputs, so it records a digest of them.
        with session.progress.phase("compare"):
            contents = {name: _contents(location) for name, location in job.inputs.items()}
        session.facts["job_digest"] = wanted = digest(contents, job.settings())
        if reason is None and base is not None and base.summary.get("job_digest") == wanted:
            return Outcome(base, "none", "the inputs hold what is stored")
        reason = reason or "the inputs or the options changed"
    if base is not None and reason is None:
        try:
            return _update(session, job, blank, base, same_source)
        except RefitError as why:
            reason = str(why)
    version = fit(session, blank, job.sources, "keep_present" if session.force else "keep")
    return Outcome(version, "fit", str(reason))


def _check_row_numbers(session: Session, job: Job, blank: Version, base: Version) -> None:
    if blank.source == "edges" or not Nodes.of_store(base).numbered or not len(added_ids(base)):
        return
    with session.reader(base.reading) as reader:
        try:
            features = reader.features(job.sources.features, schema=base.schema)
        except InputError:  # rows of other columns cannot be compared
            return
        if features.ids is None and features.rows:
            refuse_moved_rows(session, base, features)


def _update(
    session: JobSession, job: Job, blank: Version, base: Version, same_source: bool
) -> Outcome:
    """`blank` has the job's options."""
    _check_sources(job, blank, base)
    if base.reading.distances and blank.graph.gamma is None:  # weigh them as the stored were
        blank = replace(blank, graph=replace(blank.graph, gamma=base.graph.gamma))
    if blank.graph != base.graph:
        raise RefitError("options of the graph changed")
    same_options = blank.options == base.options
    with session.reader(blank.reading) as reader:
        reader.stored = base.schema
        with session.progress.phase("read"):
            read = method_of(blank).read(reader, job.sources)
        embedder = with_default_embedder(session.runtime, read.features, blank.reading).embedder
        if embedder and base.embedder.name and not is_embedder_of(base, embedder):
            raise RefitError("the embedder changed")
        change = find_changes(session, base, read, same_source, session.force)
        if not is_empty(change):
            if not same_options:
                raise RefitError("both inputs and options changed")
            start = _start(job, base, reader, read)
            del read
            version = apply_change(session, start, change, reader.accounts)
            return Outcome(version, "update", "the inputs changed")
    if same_options:
        return Outcome(base, "none", "the inputs hold what is stored")
    options = {name: blank.options[name] for name in method_of(blank).graph_free_options}
    if options.items() <= base.options.items():
        raise RefitError("the options changed")  # those of another step
    version = recompute(session, base, True, None, options)
    return Outcome(version, "recompute", "options changed")


def _check_sources(job: Job, blank: Version, base: Version) -> None:
    stored = {base.source}
    if base.own_table:
        stored = {"positives"}
    elif base.column(Field.FEATURES):
        stored.add("features")
    if stored != job.inputs.keys() & {"features", "edges", "positives"}:
        raise RefitError(f"the store was fitted on {' and '.join(sorted(stored))}")
    if method_of(blank).label_kind != method_of(base).label_kind:
        raise RefitError("the labels changed between classes and numbers")
    if not method_of(base).keeps_inputs:
        raise RefitError("the store keeps too little of its inputs to compare them")


def _start(job: Job, base: Version, reader: Reader, read: Read) -> Version:
    """Return `base` with how the inputs were read, and with one more update counted."""
    updates, every = base.job_updates + 1, job.versions.recompute
    if every == "always" or (isinstance(every, int) and updates >= every):
        raise RefitError(f"recompute is {every}")
    schema = base.schema if read.features is None else read.features.schema
    return replace(base, job_updates=updates, reading=reader.options.inherited(), schema=schema)


def _contents(location: str) -> list[Any]:
    """Digest the bytes of each file. In a bucket, its ETag does that."""
    contents = []
    for listed in expand(location):
        if is_remote(location):
            contents.append([listed.folder_values, listed.stamp])
            continue
        with open(listed.name, "rb") as file:
            contents.append([listed.folder_values, hashlib.file_digest(file, "sha256").hexdigest()])
    return contents
