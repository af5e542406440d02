"""A job file: what a store should hold, what to publish from it, and on which conditions."""

import glob
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_lp.config.calls import CALLS
from dist_lp.config.documents import keys_of, naming, read_document, table
from dist_lp.config.export import OutputOptions, ReportOptions, share
from dist_lp.config.fields import Options, count, option, refuse_unknown, switch
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.pu import PU_METHODS, PUOptions
from dist_lp.config.resources import Resources
from dist_lp.config.text import TFIDF
from dist_lp.errors import OptionError
from dist_lp.model.version import Version
from dist_lp.operations.fit import blank_version
from dist_lp.readers.inputs import Inputs, labelled_table
from dist_lp.storage.bucket import refuse_secrets
from dist_lp.storage.files import is_url
from dist_lp.storage.store import Store
from dist_lp.storage.user_files import matches

_KEYS = ("store", "inputs", "options", "export", "checks", "versions")
_PU_ONLY_INPUTS = ("positives", "unlabelled", "positive_ids", "negative_ids")
_INPUTS = ("labels", "features", "edges", "nodes", "prior_scores", *_PU_ONLY_INPUTS)
_OPTIONS = {"pu": CALLS["FitPU"], "propagation": CALLS["Fit"]}
_OUTPUTS = ("path", "report")
_SHAPES = (
    "[inputs] must have features or edges or both, and any labels; or, for PU learning, positives "
    "with unlabelled, or positive_ids with features or edges or both"
)


def interval(value: Any) -> int | str:
    try:
        return str(value) if value in ("auto", "always") else count(value)
    except ValueError:
        raise ValueError('"auto", "always" or a number of runs') from None


@dataclass(frozen=True)
class Checks(Options):
    max_changed: float | None = option(None, "Share of the labels that may flip.", parse=share)
    max_removed: float | None = option(None, "Share of the nodes that may vanish.", parse=share)
    max_edges_removed: float | None = option(None, "Share of the edges that may go.", parse=share)
    max_rows_removed: float | None = option(None, "Share of the labels that may go.", parse=share)
    max_unreached: float | None = option(None, "Share that may be unreached.", parse=share)
    min_accuracy: float | None = option(None, "Least accuracy by hold-out.", parse=share)
    max_accuracy_drop: float | None = option(None, "How far that accuracy may fall.", parse=share)
    converged: bool = option(False, "The solve must reach its tolerance.", parse=switch)

    @property
    def compares(self) -> bool:
        """Whether the job file names a check that reads the version before."""
        losses = self.max_removed, self.max_edges_removed, self.max_rows_removed
        return any(
            limit is not None for limit in (*losses, self.max_changed, self.max_accuracy_drop)
        )


@dataclass(frozen=True)
class VersionOptions(Options):
    keep: int | None = option(None, "Versions to keep. Default: all.", parse=count)
    recompute: int | str = option("auto", "When a change is fitted from zero.", parse=interval)


@dataclass(frozen=True)
class Job:
    """Every path in it is absolute, or a URL."""

    path: Path
    store: str
    kind: str  # "propagation" or "pu"
    inputs: Mapping[str, str]
    options: Mapping[str, Any]  # of the model and of reading, as the file gives them
    resources: Resources
    outputs: Mapping[str, str]  # "path" and "report", where they are given
    export: OutputOptions
    texts: bool  # whether the report quotes some
    checks: Checks
    versions: VersionOptions

    @property
    def sources(self) -> Inputs:
        return (Inputs.of_positives if self.kind == "pu" else Inputs)(**self.inputs)

    def blank(self, store: Store) -> Version:
        """Return a version without nodes, which has the job's options."""
        return blank_version(store, self.kind, self.sources, self.options)

    def settings(self) -> dict[str, Any]:
        """Return every option that bears on the result, defaults included."""
        with warnings.catch_warnings(action="ignore"):  # the run itself gives them
            blank = self.blank(Store(self.store))
        return blank.options | blank.reading.to_dict()


def read_job(path: Path, overrides: Resources) -> Job:
    """Read and check a job file. `overrides` are the command's own flags."""
    path = Path(os.path.abspath(path))
    document = read_document(path)
    with naming(path):
        refuse_unknown(document, _KEYS, "key")
        if "store" not in document:
            raise OptionError('There is no store. Put store = "FOLDER" on the first line.')
        inputs = _located(path, table(document, "inputs", _INPUTS))
        kind = _kind(inputs, table(document, "options", None))
        names = [name for cls in _OPTIONS[kind] for name in cls.names()]
        options = table(document, "options", [*names, "prior_scores"])
        if "prior_scores" in options:  # it is a flag of `fit` too
            inputs |= _located(path, {"prior_scores": options.pop("prior_scores")})
        embedder = str(options.get("embedder", TFIDF))
        if embedder != TFIDF and (path.parent / embedder).is_dir():
            options["embedder"] = str(path.parent / embedder)
        listed = options.get("class_names")
        if isinstance(listed, str) and os.path.isfile(path.parent / listed):
            options["class_names"] = inputs["names_file"] = str(path.parent / listed)
        own = labelled_table(inputs.get("features"), inputs.get("nodes"), options)
        if own is not None:
            inputs = {"positive_ids" if kind == "pu" else "labels": own, **inputs}
        _check_shape(kind, inputs)
        resources = {name: options.pop(name) for name in Resources.names() if name in options}
        export = table(document, "export", [*_OUTPUTS, "texts", *OutputOptions.names()])
        texts = keys_of(ReportOptions, {"texts": export.pop("texts", False)}).texts
        outputs = {name: export.pop(name) for name in _OUTPUTS if name in export}
        if export and "path" not in outputs:
            raise OptionError('[export] has options but no file. Add path = "predictions.csv".')
        if "join" in export:
            export |= _located(path, {"join": export["join"]})
        job = Job(
            path,
            _location(path, "store", document["store"]),
            kind,
            inputs,
            options,
            _resources(path, resources, overrides),
            _located(path, outputs),
            keys_of(OutputOptions, export),
            texts,
            keys_of(Checks, table(document, "checks", Checks.names())),
            keys_of(VersionOptions, table(document, "versions", VersionOptions.names())),
        )
        job.settings()
        _check_apart(job)
        if job.kind == "pu" and job.checks.max_unreached is not None:
            raise OptionError("max_unreached is for label propagation. Leave it out of a PU job.")
    return job


def _kind(inputs: Mapping[str, str], options: Mapping[str, Any]) -> str:
    """A job is one of PU learning if it has an input of `pu`, or else no labels and an option."""
    own_options = set(PUOptions.names()) - {*GraphOptions.names(), *SolveOptions.names()}
    has_method = options.get("method") in PU_METHODS
    by_option = "labels" not in inputs and (options.keys() & own_options or has_method)
    return "pu" if inputs.keys() & _PU_ONLY_INPUTS or by_option else "propagation"


def _check_shape(kind: str, inputs: Mapping[str, str]) -> None:
    given = set(inputs)
    if kind == "pu":
        given -= {"negative_ids"}
        sources = given - {"positive_ids", "nodes"}
        by_ids = "positive_ids" in given and set() < sources <= {"features", "edges"}
        fits = by_ids or given == {"positives", "unlabelled"}
    else:
        fits = "features" in given or "edges" in given
    if not fits:
        raise OptionError(f"{_SHAPES}. It has {', '.join(inputs) or 'nothing'}.")
    if "nodes" in given and "edges" not in given:
        raise OptionError("nodes goes with edges. Features name their nodes in an id column.")


def _check_apart(job: Job) -> None:
    """Refuse a job that would overwrite an input, or read what it wrote as one."""

    def parts(location: str) -> list[str]:
        return (location.rstrip("/") if is_url(location) else os.path.realpath(location)).split("/")

    for name, source in job.inputs.items():
        pattern = list(map(glob.escape, parts(source))) if os.path.exists(source) else parts(source)
        for key, location in {"store": job.store, **job.outputs}.items():
            if matches(parts(location), pattern):
                raise OptionError(
                    f"{key} is {location}, which is among the {name}, {source}. Name a place "
                    "that no input covers."
                )


def _resources(path: Path, written: dict[str, Any], overrides: Resources) -> Resources:
    if overrides.scheduler or overrides.cluster:
        written |= {"scheduler": None, "cluster": None}
    elif "cluster" in written:
        written["cluster"] = _location(path, "cluster", written["cluster"])
    return Resources(**written | {name: v for name, v in overrides.to_dict().items() if v})


def _located(path: Path, values: Mapping[str, Any]) -> dict[str, str]:
    return {name: _location(path, name, value) for name, value in values.items()}


def _location(path: Path, name: str, value: Any) -> str:
    if not isinstance(value, str) or value in ("", "-") or "\0" in value:
        raise OptionError(f"{name} must be a path or a URL, in quotes, not {value!r}.")
    if is_url(value):
        refuse_secrets(value)
        return value
    value = os.path.expanduser(value.removeprefix("file://"))
    location = os.path.join(path.parent, value)
    if name in _INPUTS and glob.has_magic(value) and not os.path.exists(location):
        return os.path.join(glob.escape(str(path.parent)), value)
    return location
