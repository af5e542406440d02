"""One run of a job: bring the store up to date, publish, and drop old versions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from dist_lp.config.calls import GcOptions
from dist_lp.config.drift import drifted
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import DamagedStoreError, DistLPError, InputError, StorageError, StoreError
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.tables import Output
from dist_lp.jobs.checks import changes_between, enforce, measure
from dist_lp.jobs.converge import Attempt, Outcome
from dist_lp.jobs.record import Memo, recorded
from dist_lp.jobs.spec import Job
from dist_lp.model.version import Version
from dist_lp.operations import versions
from dist_lp.operations.session import Session, open_session
from dist_lp.readers.sources import fingerprint
from dist_lp.report.write import check_report_path, write_report
from dist_lp.storage.access import as_private_as
from dist_lp.storage.draft import ConflictError
from dist_lp.storage.store import Store

_MOST_ATTEMPTS = 20
_HOLD = "hold"  # which version was restored and when. It is empty if the job is not held.


def run_job(
    job: Job,
    *,
    force: bool = False,
    refit: bool = False,
    rollback: int | None = None,
    release: bool = False,
    record: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Run the job, and return its record. A caller that passes `record` sees it after an error too.

    `force` skips the checks. `rollback` restores that version, publishes it, and holds the job:
    later runs leave the store as it is, until one is given `release`.
    """
    store, record = Store(job.store), {} if record is None else record
    privacy = as_private_as(store, [*job.inputs.values(), job.options.get("class_names")])
    with privacy, recorded(store, job, record), ExitStack() as stack:
        if rollback is not None:
            _roll_back(store, rollback, record["started"])
        elif release and store.read_run(_HOLD):
            store.write_run(_HOLD, {})
        _Run(job, store, record, stack, force, refit).perform()
    return record


def preview_job(job: Job, *, refit: bool = False) -> dict[str, Any]:
    """Return what a run would change, and how its checks would come out. Nothing is kept.

    A store with no version has nothing to compare with, and gives nothing.
    """
    store, record = Store(job.store), dict[str, Any]()
    if not store.latest():
        return record
    with ExitStack() as stack, suppress(_Previewed):
        _Run(job, store, record, stack, False, refit, preview=True).converge(store.latest())
    return record


def plan_job(job: Job) -> None:
    """In a dry run, stop with the memory plan of a fit from zero. Nothing is written."""
    with open_session(Store(job.store), job.resources, job.inputs.values()) as session:
        Attempt(session.store, session.runtime, job=job).converge(refit=True)


def _roll_back(store: Store, version: int, now: str) -> None:
    """Hold first, so that a run which is under way cannot undo the rollback."""
    before = store.read_run(_HOLD)
    store.write_run(_HOLD, {"restored": version, "since": now})
    try:
        versions.rollback(store, version)
    except DistLPError:
        store.write_run(_HOLD, before)
        raise


class _Previewed(Exception):
    """Ends a preview at the point where the new version would be committed."""


@dataclass
class _Run:
    job: Job
    store: Store
    record: dict[str, Any]
    stack: ExitStack
    force: bool
    refit: bool
    preview: bool = False

    @cached_property
    def session(self) -> Session:
        """Opened on first use, so that a run with nothing to do starts no cluster."""
        return self.stack.enter_context(open_session(self.store, self.job.resources))

    @cached_property
    def memo(self) -> Memo:
        return Memo(self.store)

    def perform(self) -> None:
        if "path" in self.job.outputs:
            Output(self.job.outputs["path"]).check()
        if "report" in self.job.outputs:
            check_report_path(self.job.outputs["report"])
        heading = set(self.record)
        for _ in range(_MOST_ATTEMPTS):
            for name in self.record.keys() - heading:  # left by an attempt that was overtaken
                del self.record[name]
            latest = self.store.latest()
            with _unless_overtaken(self.store, latest):
                self._publish(self.converge(latest))
                break
        else:
            raise StorageError(
                f"Other writers got in first {_MOST_ATTEMPTS} times. Run the job again when "
                f"{self.store.location} is quieter."
            )
        if self.job.versions.keep is not None and "held" not in self.record:
            options = GcOptions(keep=self.job.versions.keep)
            collected, _ = versions.collect(self.store, options, self.job.resources)
            self.record["dropped"] = list(collected["dropped"])

    def _guard_outputs(self) -> None:
        """Refuse outputs that would replace something of value, before the work and not after."""
        inputs = {f"the job's {name}": source for name, source in self.job.inputs.items()}
        for name, location in self.job.outputs.items():
            force = self.job.export.force if name == "path" else None
            guarded(self.store, self.session.runtime, location, inputs=inputs, force=force)

    def _base(self, latest: int) -> Version | None:
        """A refit does without a damaged version, unless a check must compare with it."""
        try:
            return Version.open(self.store, latest) if latest else None
        except DamagedStoreError:
            if self.refit and (self.force or not self.job.checks.compares):
                return None
            raise

    def converge(self, latest: int) -> Outcome:
        """Bring the store from version `latest` up to date, and record what that took."""
        base = self._base(latest)
        if base is not None and not self.preview and (hold := self.store.read_run(_HOLD)):
            self.record["held"] = hold
            outcome = Outcome(base, "none", "the job is held: run it with --release to go on")
        else:
            outcome = self._follow_inputs(latest, base)
        summary = versions.summary_of(outcome.version)
        if outcome.action == "none":
            summary = {
                name: summary[name] for name in ("version", "nodes", "prior") if name in summary
            }
        self.record.update(summary, action=outcome.action, reason=outcome.reason)
        return outcome

    def _follow_inputs(self, latest: int, base: Version | None) -> Outcome:
        memo = self.memo
        # Taken before reading: a file that changes meanwhile is then compared again next time.
        files = {name: fingerprint(location) for name, location in self.job.inputs.items()}
        marks = ("labels", "positive_ids", "negative_ids")
        labels = {name: files.pop(name) for name in marks if name in files}
        settings = self.job.settings()
        same_source = base is not None and memo.holds("source", _identity(base), files, settings)
        if base and not self.refit and memo.holds("all", _identity(base), labels, files, settings):
            return Outcome(base, "none", "no input file changed")
        self._guard_outputs()
        previous = base if base is not None and base.kind == self.job.kind else None
        outcome = Attempt(
            self.store,
            self.session.runtime,
            partial(self._check, previous),
            self.session.progress,
            erases=self.job.versions.keep is not None,  # or else `gc` would add a version
            job=self.job,
            latest=latest,
            base=base,
            same_source=same_source,
            force=self.force,
            resumable=not self.preview,
        ).converge(refit=self.refit)
        if not self.preview:
            memo.note("source", _identity(outcome.version), files, settings)
            memo.note("all", _identity(outcome.version), labels, files, settings)
        return outcome

    def _check(self, old: Version | None, work: Work, new: Version) -> None:
        """Measure the checks on `new`, and raise if it must not be committed or exported."""
        if self.force or "held" in self.record:
            return
        record = self.record
        record["checks"] = results = measure(self.job.checks, self.session, work, old, new)
        drift = drifted(old.schema, new.schema, ReadOptions.pick(self.job.options)) if old else {}
        if drift:
            record["drift"] = {title: own.what for title, own in drift.items()}
        if self.preview or not all(found["passed"] for found in results.values()):
            record["would_change"] = {} if old is None else changes_between(work, old, new)
            record["changes"] = new.summary.get("changes", {})
        if self.preview:
            record["action"] = new.summary["operation"]
            raise _Previewed
        enforce(results, drift)

    def _publish(self, outcome: Outcome) -> None:
        """Write each output that is missing, or is not this version's."""
        memo, version, written = self.memo, outcome.version, self.record.setdefault("exported", [])
        joined = [] if self.job.export.join is None else [_stamp(self.job.export.join)]
        wanted = (_identity(version), self.job.export.to_dict(), self.job.texts, *joined)
        for name, location in self.job.outputs.items():
            if memo.holds(location, *wanted, _stamp(location)):
                continue
            if outcome.action == "none":
                self._guard_outputs()
                self._check(None, self.session.reading(version), version)
            self._write(name, version, location)
            written.append(location)
            memo.note(location, *wanted, _stamp(location))
            if self.store.latest() != version.number:  # this may have replaced a newer export
                raise ConflictError

    def _write(self, name: str, version: Version, location: str) -> None:
        from dist_lp.export.write import export, node_bytes

        if name == "report":
            write_report(self.session, version, location, texts=self.job.texts)
            return
        work = self.session.reading(version, node_bytes=node_bytes(self.job.export))
        reading = {key: self.job.options.get(key) for key in ("encoding", "delimiter")}
        export(work, version, location, self.job.export, version.reading.changed(reading))


@contextmanager
def _unless_overtaken(store: Store, latest: int) -> Iterator[None]:
    """Swallow the error of a run that another has overtaken, whose `gc` may have taken `latest`."""
    try:
        yield
    except ConflictError:
        pass
    except (DamagedStoreError, StoreError):
        if store.latest() == latest:
            raise


def _identity(version: Version) -> tuple[int, str]:
    return version.number, version.created


def _stamp(location: str) -> str | None:
    try:
        return fingerprint(location)
    except InputError:
        return None
