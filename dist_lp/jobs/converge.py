"""Making a store hold what its job says, by the least work that gives the same result."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dist_lp.errors import InputError
from dist_lp.execution.work import Work
from dist_lp.jobs.delta import RefitError, find_changes, is_empty
from dist_lp.jobs.record import digest
from dist_lp.jobs.rows import refuse_moved_rows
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
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.sources import expand, is_remote
from dist_lp.storage.draft import ConflictError


class Outcome(NamedTuple):
    version: Version
    action: str  # fit, recompute, update or none
    reason: str


@dataclass(kw_only=True)
class Attempt(Session):
    """Commits at most one version, and only on top of `latest`, with which it has compared."""

    job: Job
    latest: int = 0
    base: Version | None = None  # that version, unless a refit replaces a damaged one
    same_source: bool = False  # whether only the labels can differ from what the base holds
    force: bool = False  # whether a label from `update` may go with its node
    resumable: bool = True  # whether work that is not committed may leave a checkpoint
    _facts: dict[str, Any] = field(default_factory=dict)  # added to the version's summary

    def writing(self, work: Work, base: int = 0, resume: Any = None) -> Any:
        return super().writing(work, base, resume if self.resumable else None)

    def commit(
        self, work: Work, version: Version, facts: Mapping[str, Any], base: int | None = None
    ) -> Version:
        if self.store.latest() != self.latest:
            raise ConflictError
        version = replace(version, tuned=list(self._tuned()))
        return super().commit(work, version, {**facts, **self._facts}, self.latest)

    def converge(self, *, refit: bool) -> Outcome:
        """Raises ConflictError if another writer gets in first."""
        job, base, tuned = self.job, self.base, self._tuned()
        job = replace(job, options={**job.options, **tuned})
        blank = replace(job.blank(self.store), tuned=list(tuned))
        if base is not None and not self.same_source:
            self._check_row_numbers(blank, base)
        if "prior_scores" in job.inputs or not method_of(blank).keeps_inputs:
            # The store cannot be compared with these inputs, so it records a digest of them.
            with self.progress.phase("compare"):
                contents = {name: _contents(location) for name, location in job.inputs.items()}
            self._facts["job_digest"] = digest(contents, job.settings())
        try:
            return self._without_a_fit(blank, refit)
        except RefitError as why:
            reason = str(why)
        version = fit(self, blank, job.sources, "keep_present" if self.force else "keep")
        return Outcome(version, "fit", reason)

    def _tuned(self) -> dict[str, Any]:
        """Return the options that are taken from the base, and not from the job."""
        base, job = self.base, self.job
        if base is None or base.kind != job.kind:
            return {}
        return {name: base.options[name] for name in base.tuned if name not in job.options}

    def _check_row_numbers(self, blank: Version, base: Version) -> None:
        if blank.source == "edges" or not Nodes.of_store(base).numbered or not len(added_ids(base)):
            return
        with self.reader(base.reading) as reader:
            try:
                features = reader.features(self.job.sources.features, schema=base.schema)
            except InputError:  # rows of other columns cannot be compared
                return
            if features.ids is None and features.rows:
                refuse_moved_rows(self, base, features)

    def _without_a_fit(self, blank: Version, refit: bool) -> Outcome:
        """`blank` has the job's options."""
        job, base = self.job, self.base
        if not self.latest:
            raise RefitError("the store is new")
        if base is not None and base.kind != job.kind:
            raise RefitError("the store held another kind of model")
        if refit or base is None:
            raise RefitError("--refit was given")
        unchanged = Outcome(base, "none", "the inputs hold what is stored")
        if "job_digest" in self._facts:
            if base.summary.get("job_digest") != self._facts["job_digest"]:
                raise RefitError("the inputs or the options changed")
            return unchanged
        _check_sources(job, blank, base)
        if base.reading.distances and blank.graph.gamma is None:  # weigh them as the stored were
            blank = replace(blank, graph=replace(blank.graph, gamma=base.graph.gamma))
        if blank.graph != base.graph:
            raise RefitError("options of the graph changed")
        if (version := self._updated(blank, base)) is not None:
            return Outcome(version, "update", "the inputs changed")
        if blank.options == base.options:
            return unchanged
        options = {name: blank.options[name] for name in method_of(blank).graph_free_options}
        if options.items() <= base.options.items():
            raise RefitError("the options changed")  # those of another step
        return Outcome(recompute(self, base, True, None, options), "recompute", "options changed")

    def _updated(self, blank: Version, base: Version) -> Version | None:
        """Commit what differs between the inputs and `base`, if anything does."""
        with self.reader(blank.reading) as reader:
            reader.stored = base.schema
            with self.progress.phase("read"):
                read = method_of(blank).read(reader, self.job.sources)
            embedder = with_default_embedder(self.runtime, read.features, blank.reading).embedder
            if embedder and base.embedder.name and not is_embedder_of(base, embedder):
                raise RefitError("the embedder changed")
            change = find_changes(self, base, read, self.same_source, self.force)
            if is_empty(change):
                return None
            if blank.options != base.options:
                raise RefitError("both inputs and options changed")
            updates, every = base.job_updates + 1, self.job.versions.recompute
            if every == "always" or (isinstance(every, int) and updates >= every):
                raise RefitError(f"recompute is {every}")
            schema = base.schema if read.features is None else read.features.schema
            reading = reader.options.inherited()
            del read
            start = replace(base, job_updates=updates, reading=reading, schema=schema)
            return apply_change(self, start, change, reader.accounts)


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
