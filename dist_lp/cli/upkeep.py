"""Commands that look after a store."""

from typing import Any

import click

from dist_lp.cli.flags import at_flag, flags_of, json_flag, store_argument, versions_of
from dist_lp.cli.output import print_json, print_rows, print_summary
from dist_lp.config.calls import GcOptions
from dist_lp.errors import DamagedStoreError


@click.command()
@store_argument
@click.argument("version", type=int)
@json_flag
def rollback(store: str, version: int, as_json: bool) -> None:
    """Store a new version that equals VERSION, which must be whole."""
    print_summary(versions_of(store).rollback(version), as_json)


@click.command()
@store_argument
@at_flag
@json_flag
def verify(store: str, at: int | None, as_json: bool) -> None:
    """Read every file, and list those that are missing, cut or altered."""
    result = versions_of(store).verify(at)
    if as_json:
        print_json(result)
    else:
        print_summary({name: result[name] for name in ("versions", "arrays")}, False)
        print_rows((list(fault.values()) for fault in result.faults), "  ")
    if result.faults:
        raise DamagedStoreError(
            f"Damaged files: {len(result.faults):,}. Restore them, or run `dist-lp repair`, "
            "which drops the versions that have lost data."
        )


@click.command()
@store_argument
@json_flag
def repair(store: str, as_json: bool) -> None:
    """Make a damaged store whole, by dropping the versions that have lost data.

    If the newest is one of them, the newest whole one is stored again first.
    """
    print_summary(versions_of(store).repair(), as_json)


@click.command()
@store_argument
@flags_of(GcOptions)
@json_flag
def gc(store: str, as_json: bool, **values: Any) -> None:
    """Delete files that no kept version and no running writer needs."""
    print_summary(versions_of(store).gc(**values), as_json)
