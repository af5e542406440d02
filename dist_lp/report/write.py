"""`report`: count, compare, and fill in the template that the version's method names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dist_lp.about import __version__
from dist_lp.config.export import ExportOptions
from dist_lp.config.fields import flag
from dist_lp.errors import DamagedStoreError, MemoryBudgetError, OptionError, StoreError
from dist_lp.execution.work import Work
from dist_lp.export.diff import commonest_changes, diff
from dist_lp.export.guard import guarded
from dist_lp.export.sheets import review_queue
from dist_lp.methods.base import Method
from dist_lp.methods.choice import method_of
from dist_lp.model.text_parts import text_parts
from dist_lp.model.version import Version
from dist_lp.operations.session import Session
from dist_lp.report import charts
from dist_lp.report.counts import count_classes
from dist_lp.storage.exports import check_writable, is_folder, staged

_SHOWN_TEXTS = _SHOWN_MOVES = 10
_OF_FEATURES = ("k", "weights", "gamma", "metric", "search", "scale", "pca")


@dataclass(frozen=True)
class Comparison:
    counts: Mapping[str, int]  # compared, changed, added and removed
    moves: Sequence[Mapping[str, Any]]  # see `commonest_changes`
    options: Mapping[str, tuple[Any, Any]]  # those that differ: the old and the new value


def check_report_path(out: str) -> None:
    if not out.lower().endswith((".html", ".htm")):
        raise OptionError("A report is one HTML page. Give it a name that ends in .html.")
    check_writable(out)
    if is_folder(out):
        raise OptionError(f"{out} is a folder, so it is not replaced. Name another path.")


def write_report(session: Session, version: Version, out: str, *, texts: bool = False) -> None:
    """The page quotes users' texts only if `texts` is set."""
    check_report_path(out)
    work = session.reading(version)
    output = guarded(work.store, work.runtime, out)
    method, doubted = method_of(version), []
    if texts and text_parts(version) and method.has_confidence:
        doubted = review_queue(work, method, _SHOWN_TEXTS, ExportOptions()).to_pylist()
    page = _template(method.report_template).render(
        name=work.store.location.rstrip("/").rpartition("/")[2],
        release=__version__,
        version=version,
        summary=version.summary,
        options=_options_in_use(version),
        method=method,
        tally=count_classes(work, method),
        figures=_held_out_figures(session, method),
        comparison=_compare(work, version),
        doubted=doubted,
        texts=texts,
    )
    with staged(out, output.sources) as path:
        path.write_bytes(page.encode())


def _held_out_figures(session: Session, method: Method) -> dict[str, Any]:
    """Return each class's precision and recall by its name, where labels can be held out."""
    try:
        with session.holding_out(session.reading(method.version), method.version) as work:
            return {str(row["label"]): row for row in method.by_class(work)}
    except (OptionError, MemoryBudgetError, StoreError):  # as with prior scores, or one label
        return {}


def _compare(work: Work, version: Version) -> Comparison | str:
    """Return the comparison with the version before, or a sentence on why there is none."""
    number = version.number - 1
    if not number:
        return "This is the first version."
    removed = f"Version {number} was removed by gc, so the labels cannot be compared."
    if (kept := work.store.kept_manifest(number)) is None:
        return removed
    old = Version.parse(work.store, kept)
    if method_of(old).report_template != method_of(version).report_template:
        return f"Version {number} holds another kind of model, so the labels cannot be compared."
    try:
        with work.phase("compare"):
            counts, changes = diff(work, old, version)
    except DamagedStoreError:
        if work.store.kept_manifest(number) is None:  # `gc` took it meanwhile
            return removed
        raise
    before, after = old.options, version.options
    options = {name: (before.get(name), v) for name, v in after.items() if before.get(name) != v}
    return Comparison(counts, commonest_changes(changes, _SHOWN_MOVES), options)


def _options_in_use(version: Version) -> dict[str, Any]:
    unused = _OF_FEATURES if version.source == "edges" else ("duplicates",)
    return {
        name: value
        for name, value in version.options.items()
        if value is not None and value is not False and name not in unused
    }


def _template(name: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dist_lp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: round(value, 2) if isinstance(value, float) else value,
        trim_blocks=True,
    )
    environment.globals["charts"] = charts
    environment.filters |= {"flag": flag, "plain": charts.plain, "whole": "{:,}".format}
    environment.filters |= {"mean": _mean, "percent": _percent, "setting": _setting}
    return environment.get_template(name)


def _mean(mean: float | None) -> str:
    if mean is None:
        return "–"
    return f"{mean:.2f}" if mean >= 0.1 else f"{mean:.4f}"


def _percent(share: float) -> str:
    """Only none is 0% and only all is 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _setting(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value is None else charts.plain(value, 60)
