"""Commands that read a store."""

import json
from typing import Any

import click

import dist_lp
from dist_lp.cli.flags import (
    at_flag,
    computing,
    flags_of,
    json_flag,
    opened,
    refuse_json_beside,
    store_argument,
    versions_of,
)
from dist_lp.cli.output import print_json, print_rows, print_summary, shortened
from dist_lp.config.export import ExportOptions
from dist_lp.wording import spelled

_SHOWN_CHANGES = 50


@click.command()
@store_argument
@click.argument("out")
@at_flag
@computing("Export")
def export(store: str, out: str, as_json: bool, **options: Any) -> None:
    """Write a row for each node to OUT: .csv, .tsv, .jsonl, .parquet, .zarr, or - for stdout.

    A name that ends in /, such as out/ or out.csv/, is a folder of parts. Text takes .gz too.
    """
    refuse_json_beside(out, as_json)
    summary = opened(store, options).export(out, **options)
    if as_json:
        print_json(summary)


@click.command()
@store_argument
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@at_flag
@flags_of(ExportOptions)
@json_flag
def get(store: str, ids: tuple[str, ...], at: int | None, as_json: bool, **options: Any) -> None:
    """Print these nodes' rows of `export`, as CSV. Put -- before an ID that starts with -."""
    from dist_lp.export.lines import json_lines
    from dist_lp.export.tables import Output, Partitions, write_table

    table = dist_lp.open(store, at)._get(ids, options)
    if as_json:
        print_json({"rows": list(map(json.loads, b"".join(json_lines(table)).splitlines()))})
    else:
        write_table(Partitions.of([table]), Output("-", ExportOptions.pick(options).spreadsheet))


@click.command()
@store_argument
@click.argument("out")
@at_flag
@computing("Report")
def report(store: str, out: str, as_json: bool, **options: Any) -> None:
    """Describe a version in one HTML page, OUT, that needs no other file."""
    summary = opened(store, options).report(out, **options)
    if as_json:
        print_json(summary)


@click.command()
@store_argument
@at_flag
@json_flag
def info(store: str, at: int | None, as_json: bool) -> None:
    """Describe a version."""
    print_summary(dist_lp.open(store, at).info(), as_json)


@click.command()
@store_argument
@at_flag
@json_flag
def history(store: str, at: int | None, as_json: bool) -> None:
    """List the versions, oldest first."""
    entries = [dict(e) for e in versions_of(store).history() if at is None or e["version"] <= at]
    if as_json:
        return print_json({"versions": entries})
    return print_rows([("version", "created (UTC)", "operation", "nodes", ""), *map(_row, entries)])


def _row(entry: dict[str, Any]) -> tuple[Any, ...]:
    created = entry["created"][:19].replace("T", " ")
    return entry["version"], created, entry.get("operation"), entry.get("nodes"), _remarks(entry)


def _remarks(entry: dict[str, Any]) -> str:
    if entry.get("damaged"):
        return "(damaged)"
    changes = {name: count for name, count in entry.get("changes", {}).items() if count}
    restored = f"of version {entry['restored']}" if "restored" in entry else ""
    return " ".join(
        filter(None, [spelled(changes), restored, "" if entry["kept"] else "(removed by gc)"])
    )


@click.command()
@store_argument
@click.argument("old", type=int)
@click.argument("new", type=int)
@click.option("--out", metavar="FILE", help="Write all the changes here, as export would.")
@click.option("--spreadsheet/--no-spreadsheet", default=True, help="As for export.")
@computing("Run")
def diff(
    store: str,
    old: int,
    new: int,
    as_json: bool,
    spreadsheet: bool,
    out: str | None = None,
    **options: Any,
) -> None:
    """Show which nodes changed label from version OLD to NEW."""
    refuse_json_beside(out, as_json)
    counts, table = opened(store, {**options, "at": new})._diff(
        old, new, out, spreadsheet=spreadsheet
    )
    if out == "-":
        return
    if as_json:
        print_json(
            {"old": old, "new": new, **counts, **({} if out else {"changes": table.to_pylist()})}
        )
        return
    click.echo(f"From version {old} to {new}: {spelled(counts)}")
    if out is None and len(table):
        shown = [
            ["" if v is None else shortened(v) if n == "text" else str(v) for n, v in row.items()]
            for row in table[:_SHOWN_CHANGES].to_pylist()
        ]
        print_rows([table.column_names, *shown], "  ")
        if len(table) > _SHOWN_CHANGES:
            click.echo(f"  and {len(table) - _SHOWN_CHANGES:,} more: --out FILE writes them all.")
