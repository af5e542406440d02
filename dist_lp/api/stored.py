"""What every stored model can do, whichever method made it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Unpack

from dist_lp.api import keywords
from dist_lp.api.signatures import with_options
from dist_lp.config.calls import ExplainOptions, GcOptions, HoldOutOptions, ListOptions
from dist_lp.config.export import ExportOptions, OutputOptions, ReportOptions, SheetOptions
from dist_lp.config.fields import whole
from dist_lp.config.resources import Resources
from dist_lp.errors import OptionError, StoreError, take_notes
from dist_lp.model.version import Version
from dist_lp.operations import versions
from dist_lp.operations.session import Session, open_session
from dist_lp.results import Records, Summary
from dist_lp.storage.store import Store


def version_number(value: Any) -> int:
    try:
        return whole(value)
    except ValueError:
        raise OptionError(f"A version is a whole number from 1 up, not {value!r}.") from None


class Versions:
    """All the versions of a store. These calls work even if the newest one is damaged."""

    def __init__(self, store: Store) -> None:
        self._store, self._resources = store, Resources()

    def history(self) -> Records:
        """Describe every version of the store, oldest first."""
        return Records(Summary(entry) for entry in versions.history(self._store))

    def rollback(self, version: int) -> Summary:
        """Store a new version that equals `version`, and move to it."""
        return self._move_to(versions.rollback(self._store, version_number(version)))

    def verify(self, at: int | None = None) -> Summary:
        """Read every file of version `at`, or of all. `faults` lists the damaged ones."""
        from dist_lp.storage.verification import verify

        return Summary(verify(self._store, at).to_dict())

    def repair(self) -> Summary:
        """Make a damaged store whole, at the cost of the versions that have lost data.

        If the newest is one of them, the newest whole one is stored again. Open the store anew.
        """
        from dist_lp.storage.upkeep import repair

        return Summary(repair(self._store))

    @with_options
    def gc(self, **options: Unpack[keywords.Gc]) -> Summary:
        """Delete files that no version needs; with `keep=N`, all but the newest N versions too."""
        facts, erased = versions.collect(self._store, GcOptions.pick(options), self._resources)
        if erased is not None:
            self._move_to(erased)
        return Summary(facts)

    def _move_to(self, version: Version) -> Summary:
        self._version = version
        return self._summary()

    def _summary(self) -> Summary:
        """Return what the run that made the current version reported."""
        return Summary(versions.summary_of(self._version))


class StoredModel(Versions):
    """One version of a store. It stays at that version until one of its methods stores another."""

    def __init__(self, version: Version, resources: Resources) -> None:
        super().__init__(version.store)
        self._version, self._resources = version, resources

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._store.location}, version {self.version}>"

    def _repr_html_(self) -> str:
        return self.info()._repr_html_()

    @property
    def version(self) -> int:
        """The number of the version that the model is at."""
        return self._version.number

    def info(self) -> Summary:
        """Describe this version: its options, and what the run that made it reported."""
        return Summary(versions.info(self._version))

    @with_options
    def predictions(self, **options: Unpack[keywords.Predictions]) -> Any:
        """Return what `export` writes, as a Dask DataFrame."""
        from dist_lp.api import lazy

        return lazy.predictions(self._version, ExportOptions.pick(options), self._room())

    @with_options
    def get(
        self, ids: Any, *, skip_unknown: bool = False, **options: Unpack[keywords.Predictions]
    ) -> Any:
        """Return these nodes' rows of `predictions`, in pandas and in the order asked.

        It reads only those rows of the store, and any thread may call it. An id that no node
        has is refused, or left out with `skip_unknown`.
        """
        from dist_lp.api.lazy import to_pandas

        return to_pandas(self._get(ids, options, skip_unknown))

    @with_options
    def export(self, out: str | os.PathLike[str], **options: Unpack[keywords.Export]) -> Summary:
        """Write the predictions to a .csv, .jsonl, .parquet or .zarr path, or to a folder/."""
        from dist_lp.export.write import export, node_bytes

        with self._session(options) as session:
            version, wanted, path = self._version, OutputOptions.pick(options), os.fspath(out)
            work = session.reading(version, node_bytes=node_bytes(wanted))
            rows = export(work, version, path, wanted, version.reading.changed(options))
            facts = {"rows": rows, "out": path, "notes": take_notes(), **session.runtime.summary()}
        return Summary(versions.heading(version) | facts)

    @with_options
    def predict(
        self,
        features: Any,
        out: str | os.PathLike[str] | None = None,
        **options: Unpack[keywords.Predict],
    ) -> Any:
        """Label new rows, and leave the store as it is.

        Returns `export`'s columns in pandas. With `out`, writes them there and returns a summary.
        """
        from dist_lp.api.lazy import to_pandas
        from dist_lp.export.predict import predict, predict_into

        with self._session(options) as session:
            if out is None:
                return to_pandas(*predict(session, self._version, features, options))
            rows = predict_into(session, self._version, features, os.fspath(out), options)
        return Summary(versions.heading(self._version) | {"rows": rows, "out": os.fspath(out)})

    @with_options
    def evaluate(
        self, truth: Any = None, baseline: int | None = None, **options: Unpack[keywords.Evaluate]
    ) -> Summary:
        """Return the accuracy and F1 of the predicted labels, with 95% intervals.

        They are estimated by holding out given labels or known positives, unless `truth` gives
        the labels of other nodes: for a PU model, 1 and 0. With `baseline`, that version is
        measured on the same labels, and `gain` is by how much this one is more accurate.
        """
        from dist_lp.operations.evaluate import compare, evaluate

        with self._session(options) as session:
            if baseline is not None:
                return Summary(compare(session, self._version, self._at(baseline), truth, options))
            return Summary(evaluate(session, self._version, truth, options))

    @with_options
    def explain(
        self, id: Any, count: int | None = None, **options: Unpack[keywords.Run]
    ) -> Summary:
        """Return a node's `scores`, and the `contributions` of given labels, largest first.

        Unless `count` cuts the list short, a class's shares add up to the node's score for it.
        For a table, `columns` says which of the node's cells decided.
        """
        from dist_lp.export.questions import explain

        with self._session(options) as session:
            return Summary(explain(session, self._version, id, ExplainOptions(count).count))

    @with_options
    def suspects(self, count: int | None = None, **options: Unpack[keywords.HoldOut]) -> Summary:
        """Return the `ids` of the given labels that the others contradict most, 20 by default."""
        from dist_lp.export.questions import suspects

        listed, folds = ListOptions.pick({"count": count}).count, HoldOutOptions.pick(options).folds
        with self._session(options) as session:
            return Summary(suspects(session, self._version, listed, folds))

    @with_options
    def suggest(
        self,
        count: int | None = None,
        out: str | os.PathLike[str] | None = None,
        **options: Unpack[keywords.Suggest],
    ) -> Summary:
        """Return the `ids` of a varied batch of nodes to label next, 20 by default.

        With `out`, also write them as a sheet to fill in, which `update(add_labels=)` reads back.
        """
        from dist_lp.export.questions import suggest

        listed = ListOptions.pick({"count": count}).count
        with self._session(options) as session:
            path = None if out is None else os.fspath(out)
            force = SheetOptions.pick(options).force
            return Summary(suggest(session, self._version, listed, path, force=force))

    @with_options
    def report(self, out: str | os.PathLike[str], **options: Unpack[keywords.Report]) -> Summary:
        """Describe this version in one HTML page, as `dist-lp report` does."""
        from dist_lp.report.write import write_report

        with self._session(options) as session:
            texts = ReportOptions.pick(options).texts
            write_report(session, self._version, os.fspath(out), texts=texts)
        return Summary(versions.heading(self._version) | {"out": os.fspath(out)})

    def diff(self, old: int, new: int | None = None) -> Any:
        """Return a pandas DataFrame id,old,new of changed labels. No `new` means this version."""
        from dist_lp.api.lazy import to_pandas

        return to_pandas(self._diff(old, new)[1])

    def rollback(self, version: int) -> Summary:
        """Store a new version that equals `version`, and move to it."""
        self._alike(self._at(version))
        return super().rollback(version)

    def _update(self, changes: Mapping[str, Any], options: Mapping[str, Any]) -> Summary:
        from dist_lp.operations.update import update

        with self._session(options, changes.values()) as session:
            return self._build_on(session, lambda base: update(session, base, changes, options))

    def _recompute(self, keep_graph: bool, prior: Any, options: Mapping[str, Any]) -> Summary:
        from dist_lp.operations.recompute import recompute

        with self._session(options, [prior]) as session:
            return self._build_on(
                session, lambda base: recompute(session, base, keep_graph, prior, options)
            )

    def _build_on(self, session: Session, change: Callable[[Version], Version]) -> Summary:
        """Apply a change to the store's newest version, and move to the result."""
        return self._move_to(session.on_latest(lambda base: change(self._alike(base))))

    def _alike(self, version: Version) -> Version:
        """Refuse a version that needs another class of model."""
        if version.kind != self._version.kind:
            from dist_lp.methods.choice import method_of

            own, other = (method_of(each).command for each in (self._version, version))
            raise StoreError(
                f"This model needs a version made by `dist-lp {own}`, and version "
                f"{version.number} was made by `dist-lp {other}`."
            )
        return version

    def _get(self, ids: Any, options: Mapping[str, Any], skip_unknown: bool = False) -> Any:
        """Return the Arrow table of `get`."""
        from dist_lp.export.lookup import look_up

        return look_up(self._version, ids, ExportOptions.pick(options), skip_unknown)

    def _diff(
        self, old: int, new: int | None, out: str | None = None, *, spreadsheet: bool = True
    ) -> tuple[dict[str, int], Any]:
        """Return the counts and the Arrow table of `diff`, which is also written to any `out`."""
        from dist_lp.export.diff import diff

        before, after = self._at(old), self._version if new is None else self._at(new)
        with self._session({}) as session:
            return diff(session.reading(after), before, after, out, spreadsheet=spreadsheet)

    def _at(self, number: Any) -> Version:
        return Version.open(self._store, version_number(number))

    def _session(
        self, options: Mapping[str, Any], inputs: Iterable[Any] = ()
    ) -> AbstractContextManager[Session]:
        """Open a session with the model's resources, or with those among `options`."""
        return open_session(self._store, self._resources.changed(options), inputs)

    def _room(self) -> int:
        with self._session({}) as session:
            return session.reading(self._version).plan.task_room
