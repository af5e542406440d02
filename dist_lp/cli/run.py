"""The command that runs a job file."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dist_lp.cli.flags import computing
from dist_lp.cli.output import print_json, print_plan, print_rows, print_summary
from dist_lp.config.resources import Resources
from dist_lp.errors import OptionError
from dist_lp.wording import spelled

if TYPE_CHECKING:
    from dist_lp.jobs.spec import Job

_FOR_MONITORING = (
    "run",
    "status",
    "job",
    "host",
    "started",
    "finished",
    "duration",
    "action",
    "job_digest",
)


@click.command()
@click.argument("job", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Skip the job's checks, and let labelled nodes go.")
@click.option("--refit", is_flag=True, help="Fit from zero, even if nothing changed.")
@click.option(
    "--rollback",
    type=int,
    metavar="VERSION",
    help="Restore this version, export it, and hold the job until --release.",
)
@click.option("--release", is_flag=True, help="End a hold, and run as usual.")
@computing("Run")
def run(job: Path, as_json: bool, **options: Any) -> None:
    """Make a store hold what a job file says, and export it."""
    from dist_lp.jobs.checks import CheckError
    from dist_lp.jobs.run import run_job
    from dist_lp.jobs.spec import read_job
    from dist_lp.operations.session import dry_run

    read, record = read_job(job, Resources.pick(options)), dict[str, Any]()
    flags = {name: value for name, value in options.items() if name not in Resources.names()}
    if "rollback" in flags and (flags["release"] or flags["refit"] or dry_run.get()):
        raise OptionError("--rollback does not go with --release, --refit or --dry-run.")
    with _stopping_cleanly():
        if dry_run.get():
            return _dry_run(read, flags["refit"], as_json)
        try:
            run_job(read, **flags, record=record)
        except CheckError:
            if not as_json:
                _print_preview(record)
            raise
    if as_json:
        return print_json(record)
    shown = {name: fact for name, fact in record.items() if name not in _FOR_MONITORING}
    shown |= {"checks": {name: found["value"] for name, found in record.get("checks", {}).items()}}
    shown.setdefault("operation", "held" if "held" in record else "unchanged")
    return print_summary(
        {name: fact for name, fact in shown.items() if fact not in ([], {})}, False
    )


def _dry_run(job: "Job", refit: bool, as_json: bool) -> None:
    """Print the memory plan of a fit from zero, and what a run would change."""
    from dist_lp.jobs.run import plan_job, preview_job
    from dist_lp.operations.session import Planned, dry_run

    try:
        plan_job(job)
    except Planned as planned:
        plan = planned.plan.to_dict()
    dry_run.set(False)  # the preview does the work, and drops it before the commit
    preview = preview_job(job, refit=refit)
    print_plan(preview | plan if as_json else plan, as_json)
    if not as_json:
        _print_preview(preview)


def _print_preview(record: dict[str, Any]) -> None:
    """Print what a run that commits nothing would have changed."""
    if record.get("action") == "none":
        click.echo(f"A run would change nothing: {record['reason']}.")
    if found := record.get("would_change"):
        click.echo("The new version would differ so:")
        rows = [("labels", f"{found['changed']:,} of {found['compared']:,} change")]
        rows += [
            ("", "{nodes:,} from {old} to {new}".format(**flip)) for flip in found["commonest"]
        ]
        rows += [("nodes", f"{found['added']:,} added, {found['removed']:,} removed")]
        if "edges_before" in found:
            rows += [("edges", f"from {found['edges_before']:,} to {found['edges_after']:,}")]
        rows += [("column", f"{title} {what}") for title, what in record.get("drift", {}).items()]
        for name, check in record["checks"].items():
            verdict = "passes" if check["passed"] else "FAILS"
            rows += [(name, f"{verdict} with {spelled(check['value'])}")]
        print_rows(rows, "  ")


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Take a scheduler's SIGTERM as Ctrl-C, so that workers are stopped and the record is ended."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
