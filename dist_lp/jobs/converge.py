"""Making a store hold what its job says, by the least work that gives the same result."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dist_lp.api.entry import fit
from dist_lp.api.model import Model
from dist_lp.api.pu import fit_pu
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.execution.work import Work
from dist_lp.jobs.delta import find_changes, is_empty
from dist_lp.jobs.edge_delta import RefitError
from dist_lp.jobs.record import digest
from dist_lp.jobs.spec import Job
from dist_lp.model.version import Version
from dist_lp.operations.fit import FitInputs, Read, read_inputs
from dist_lp.operations.session import Session, using
from dist_lp.operations.texts import is_embedder_of
from dist_lp.operations.update import apply_change
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.locations import expand, is_remote
from dist_lp.readers.reader import Reader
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
    committed: list[Version] = field(default_factory=list)
    resumable: bool = True  # whether work that is not committed may leave a checkpoint
    tuned: Sequence[str] = ()  # the options that were taken from the base, and not from the job

    def writing(self, work: Work, base: int = 0, resume: Any = None) -> Any:
        return super().writing(work, base, resume if self.resumable else None)

    def on_latest(self, change: Callable[[Version], Version]) -> Version:
        assert self.base is not None
        return change(self.base)

    def commit(
        self, work: Work, version: Version, facts: Mapping[str, Any], base: int | None = None
    ) -> Version:
        if self.store.latest() != self.latest:
            raise ConflictError
        version = replace(version, tuned=self.tuned)
        self.committed.append(super().commit(work, version, {**facts, **self.facts}, self.latest))
        return self.committed[-1]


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
        session.tuned = [name for name in _tuned(base) if name not in job.options]
        kept = {name: base.options[name] for name in session.tuned}
        job = replace(job, options={**job.options, **kept})
    if "prior_scores" in job.inputs or job.options.get("method") == "gw":
        return _converge_whole(session, job, reason)
    if base is not None and reason is None:
        try:
            return (_update_pu if job.kind == "pu" else _update)(session, job, base, same_source)
        except RefitError as why:
            reason = str(why)
    return Outcome(_fit(session, job), "fit", str(reason))


def _tuned(base: Version) -> Sequence[str]:
    """Return the names of the options that `tune` set. Format 1 says only that it ran."""
    ran = base.summary.get("operation") == "tune"
    return base.tuned or (("method", "alpha", "k", "weights") if ran else ())


def _fit(session: JobSession, job: Job) -> Version:
    given: dict[str, Any] = {**job.inputs, **job.options}
    with using(session):
        (fit_pu if job.kind == "pu" else fit)(job.store, **given)
    return session.committed[-1]


def _update(session: JobSession, job: Job, base: Version, same_source: bool) -> Outcome:
    graph, solve = GraphOptions.pick(job.options), SolveOptions.pick(job.settings())
    stored_graph, stored_solve = base.graph, base.asked
    _check_sources(job, base)
    if solve.numeric != stored_solve.numeric:
        raise RefitError("the labels changed between classes and numbers")
    if base.prior_classes:
        raise RefitError("the store was fitted with prior scores")
    reading = ReadOptions.pick(job.options)
    if reading.distances and graph.gamma is None:  # new distances are weighed as the stored were
        graph = replace(graph, gamma=stored_graph.gamma)
    if graph != stored_graph:
        raise RefitError("options of the graph changed")
    with session.reader(reading) as reader:
        reader.fill_with(base.schema.means)
        with session.progress.phase("read"):
            read = read_inputs(reader, FitInputs(**job.inputs), graph, solve)
        change = find_changes(session, base, GivenLabels.read(base), read, same_source)
        if not is_empty(change):
            if solve != stored_solve:
                raise RefitError("both inputs and options changed")
            start = _start(job, base, reader, read)
            del read
            version = apply_change(session, start, change, reader.accounts)
            return Outcome(version, "update", "the inputs changed")
    if solve == stored_solve:
        return Outcome(base, "none", "the inputs hold what is stored")
    with using(session):
        Model(base, job.resources).recompute(keep_graph=True, **solve.to_dict())
    return Outcome(session.committed[-1], "recompute", "options changed")


def _update_pu(session: JobSession, job: Job, base: Version, same_source: bool) -> Outcome:
    from dist_lp.methods.pu.split import known_slots
    from dist_lp.operations.pu.fit import asked_options
    from dist_lp.operations.pu.inputs import PUInputs, as_given, read_pu_inputs
    from dist_lp.operations.pu.update import apply_pu_change

    _check_sources(job, base)
    if asked_options(job.options) != base.pu_asked:
        raise RefitError("the options changed")
    if base.reading.distances or base.shares_ids:
        raise RefitError("the store keeps too little of its inputs to compare them")
    with session.reader(ReadOptions.pick(job.options)) as reader:
        reader.fill_with(base.schema.means)
        with session.progress.phase("read"):
            read, _ = read_pu_inputs(reader, PUInputs(**job.inputs), base.pu)
        change = find_changes(session, base, as_given(known_slots(base)), read, same_source)
        if is_empty(change):
            return Outcome(base, "none", "the inputs hold what is stored")
        start, positives = _start(job, base, reader, read), (change.labels.ids, change.unlabelled)
        del read
        version = apply_pu_change(session, start, change, *positives, reader.accounts)
        return Outcome(version, "update", "the inputs changed")


def _check_sources(job: Job, base: Version) -> None:
    stored = {base.source, *["features"] * bool(base.column("features"))}
    stored = {"positives"} if base.own_table else stored
    if stored != job.inputs.keys() & {"features", "edges", "positives"}:
        raise RefitError(f"the store was fitted on {' and '.join(sorted(stored))}")
    reading = ReadOptions.pick(job.options)
    if reading.text_column and not is_embedder_of(base, reading.embedder):
        raise RefitError("the embedder changed")


def _start(job: Job, base: Version, reader: Reader, read: Read) -> Version:
    """Return `base` with how the inputs were read, and with one more update counted."""
    updates, every = base.job_updates + 1, job.versions.recompute
    if every == "always" or (isinstance(every, int) and updates >= every):
        raise RefitError(f"recompute is {every}")
    schema = base.schema if read.features is None else read.features.schema
    return replace(base, job_updates=updates, reading=reader.options.inherited(), schema=schema)


def _converge_whole(session: JobSession, job: Job, reason: str | None) -> Outcome:
    """With prior scores or `gw`, any change moves every score. So fit again."""
    with session.progress.phase("compare"):
        contents = {name: _contents(location) for name, location in job.inputs.items()}
    session.facts["job_digest"] = wanted = digest(contents, job.settings())
    if reason is None and session.base and session.base.summary.get("job_digest") == wanted:
        return Outcome(session.base, "none", "the inputs hold what is stored")
    return Outcome(_fit(session, job), "fit", reason or "the inputs or the options changed")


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
