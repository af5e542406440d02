"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import logging
import sys
from collections.abc import Sequence

import click

from dist_lp.about import __version__
from dist_lp.cli import compute, demo, insight, read, run, upkeep
from dist_lp.cli.compile import compile_kernels
from dist_lp.cli.output import showing_warnings
from dist_lp.errors import DistLPError, printable

COMMANDS = [
    demo.demo,
    compute.fit,
    compute.update,
    compute.recompute,
    compute.pu,
    run.run,
    read.export,
    read.get,
    read.info,
    read.history,
    read.diff,
    insight.evaluate,
    insight.tune,
    insight.explain,
    insight.suspects,
    insight.suggest,
    insight.predict,
    read.report,
    upkeep.rollback,
    upkeep.verify,
    upkeep.repair,
    upkeep.gc,
    compile_kernels,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dist-lp")
def cli() -> None:
    """Label millions of items from a few: label propagation and PU learning, out of core."""


def command() -> None:
    """Run as a process. Collecting garbage among the modules would slow its start and its end."""
    gc.set_threshold(500_000, 2, 2)
    compiling = logging.getLogger("dist_lp.kernels.cache")  # it says why a first run waits
    compiling.setLevel(logging.INFO)
    compiling.addHandler(logging.StreamHandler())
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for wrong input or usage, and 1 for anything else."""
    try:
        with showing_warnings():
            cli(arguments, prog_name="dist-lp")
    except DistLPError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(error.exit_status)
    except (OSError, MemoryError) as error:
        click.echo(f"Error: {printable(str(error)) or 'out of memory. Give --memory.'}", err=True)
        sys.exit(1)
