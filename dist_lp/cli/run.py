"""The command that runs a job file."""

from pathlib import Path
from typing import Any

import click

from dist_lp.cli.flags import computing
from dist_lp.cli.output import print_json, print_plan, print_summary
from dist_lp.cli.terminal import showing_progress
from dist_lp.config.resources import Resources

_FOR_MONITORING = ("run", "status", "job", "host", "started", "finished", "duration", "action")


@click.command()
@click.argument("job", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Commit and export even if a check fails.")
@click.option("--refit", is_flag=True, help="Fit from zero, even if nothing changed.")
@computing
def run(job: Path, force: bool, refit: bool, **values: Any) -> None:
    """Make a store hold what a job file says, and export it."""
    from dist_lp.jobs.run import plan_job, run_job
    from dist_lp.jobs.spec import read_job

    read = read_job(job, Resources.pick(values))
    with showing_progress():
        if values["dry_run"]:
            return print_plan(plan_job(read).to_dict(), values["as_json"])
        record = run_job(read, force=force, refit=refit)
    if values["as_json"]:
        return print_json(record)
    shown = {name: fact for name, fact in record.items() if name not in _FOR_MONITORING}
    shown |= {"checks": {name: found["value"] for name, found in record.get("checks", {}).items()}}
    shown.setdefault("operation", "unchanged")
    return print_summary(
        {name: fact for name, fact in shown.items() if fact not in ([], {})}, False
    )
