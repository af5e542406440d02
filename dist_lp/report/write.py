"""`report`: count, compare, and put the page in place whole."""

from dist_lp.config.export import ExportOptions
from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.sheets import review_queue
from dist_lp.methods.choice import method_of
from dist_lp.model.texts import text_parts
from dist_lp.model.version import Version
from dist_lp.report.comparison import compare
from dist_lp.report.counts import count_classes
from dist_lp.report.page import render
from dist_lp.storage.exports import check_writable, is_folder, staged

_SHOWN_TEXTS = 10


def check_report_path(out: str) -> None:
    if not out.lower().endswith((".html", ".htm")):
        raise OptionError("A report is one HTML page. Give it a name that ends in .html.")
    check_writable(out)
    if is_folder(out):
        raise OptionError(f"{out} is a folder, so it is not replaced. Name another path.")


def write_report(work: Work, version: Version, out: str, *, texts: bool = False) -> None:
    check_report_path(out)
    output = guarded(work.store, work.runtime, out, versions=(version.number,))
    name = work.store.location.rstrip("/").rpartition("/")[2]
    target, doubted = method_of(version), []
    if texts and text_parts(version) and target.confidence_name:
        doubted = review_queue(work, target, _SHOWN_TEXTS, ExportOptions()).to_pylist()
    page = render(name, target, count_classes(work, target), compare(work, version), doubted)
    with staged(out, output.sources) as path:
        path.write_bytes(page.encode())
