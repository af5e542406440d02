"""Commands that question a model: how good its labels are, why, and what to label next."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from dist_lp.cli.flags import (
    at_flag,
    computing,
    file_flag,
    flags_of,
    opened,
    refuse_json_beside,
    store_argument,
)
from dist_lp.cli.output import print_json, print_rows, shortened
from dist_lp.config.calls import ExplainOptions, ListOptions
from dist_lp.config.fields import flag
from dist_lp.errors import OptionError, StoreError, printable
from dist_lp.wording import cell, with_intervals

_SHOWN = 10  # rows of a long list, for people
_OF_A_NODE = "id", "label", "confidence", "value", "low", "high", "status", "mean", "score", "rank"


@click.command()
@store_argument
@file_flag("--truth", "Compare with these labels: a table id,label.")
@click.option("--baseline", type=int, metavar="N", help="Measure version N on the same labels.")
@at_flag
@computing("Evaluate")
def evaluate(store: str, as_json: bool, **options: Any) -> None:
    """Measure the accuracy, by holding out given labels or against the truth."""
    facts = opened(store, options).evaluate(**options)
    if as_json:
        return print_json(facts)
    intervals = "" if "r2" in facts else ", with 95% intervals"
    click.echo(f"Version {facts['version']}, by {facts['basis']}{intervals}")
    shown = with_intervals(facts)
    records = shown.pop("classes", None) or shown.pop("precision_at_k", [])
    records = records or shown.pop("recall_at_k", [])
    names = [name for name in list(shown)[3:] if shown[name] is not None]
    print_rows([(name.replace("_", " "), shown[name]) for name in names], "  ")
    return _print_records([with_intervals(row) for row in records])


@click.command()
@store_argument
@click.option("--apply", is_flag=True, help="Store the choice as a new version.")
@at_flag
@computing("HoldOut")
def tune(store: str, apply: bool, as_json: bool, **options: Any) -> None:
    """Choose the method, alpha, k and the weights by holding out given labels."""
    from dist_lp.methods.choice import method_of

    if apply and "at" in options:
        raise OptionError("--apply builds on the newest version. Leave out --at, or roll back.")
    model = opened(store, options)
    method = method_of(model._version)
    if not hasattr(model, "tune"):
        raise StoreError(f"`tune` needs a store made by `dist-lp fit`, not by `{method.command}`.")
    facts = model.tune(apply, **options)
    if as_json:
        return print_json(facts)
    chosen = facts["options"].items()
    flags = " ".join(f"{flag(name)} {value}" for name, value in chosen if value is not None)
    click.echo(
        f"Choice: {flags}" if facts["changed"] else f"No trial clearly beats the stored {flags}"
    )
    click.echo(
        f"{method.score_name} on {facts['evaluated']:,} held-out labels: {facts['accuracy']:.3f}, "
        f"against {facts['stored_accuracy']:.3f} as stored."
    )
    _print_records(facts["trials"], _SHOWN)
    if apply or facts["changed"]:
        click.echo(f"Stored as version {facts['version']}." if apply else "--apply stores it.")
    return None


@click.command()
@store_argument
@click.argument("node", metavar="ID")
@flags_of(ExplainOptions)
@at_flag
@computing("Run")
def explain(store: str, node: str, as_json: bool, **options: Any) -> None:
    """Show the columns and the given labels that decided a node's answer."""
    facts = opened(store, options).explain(node, **options)
    if as_json:
        return print_json(facts)
    _print_records([{name: facts[name] for name in (*_OF_A_NODE, "text") if name in facts}])
    # A blend's probabilities are named as in `export --scores`: the one chance is the confidence.
    scores = [
        {"label": p["label"], "score": p["probability"]} for p in facts.get("probabilities", ())
    ]
    _print_records(scores or facts.get("scores", []), _SHOWN)
    _print_records(facts.get("columns", []), None if "count" in options else _SHOWN)
    _print_records(facts.get("members", []))
    if facts.get("path"):
        click.echo()
        print_rows([("path", " - ".join(map(str, facts["path"])))], "  ")
    return _print_records(facts["contributions"], None if "count" in options else _SHOWN)


@click.command()
@store_argument
@flags_of(ListOptions)
@at_flag
@computing("HoldOut")
def suspects(store: str, as_json: bool, **options: Any) -> None:
    """List the given labels that the rest of the graph contradicts."""
    facts = opened(store, options).suspects(**options)
    if as_json:
        return print_json(facts)
    click.echo(f"Given labels of version {facts['version']}, the most doubtful first")
    return _print_records(facts["suspects"])


@click.command()
@store_argument
@flags_of(ListOptions)
@click.option("--out", metavar="FILE", help="Write a sheet to fill in, for --add-labels.")
@at_flag
@computing("Suggest")
def suggest(store: str, as_json: bool, **options: Any) -> None:
    """List the nodes that are most worth labelling next."""
    refuse_json_beside(options.get("out"), as_json)
    facts = opened(store, options).suggest(**options)
    if as_json:
        return print_json(facts)
    if "out" in facts:
        return click.echo(
            f"Wrote {len(facts['ids']):,} rows to {printable(facts['out'])}. Fill in the column "
            "label, and give the file to `dist-lp update`.",
            err=facts["out"] == "-",
        )
    click.echo("Nodes to label, best first" if facts["ids"] else "Every node has a given label.")
    return _print_records(facts["suggestions"])


@click.command()
@store_argument
@click.argument("features")
@click.argument("out")
@at_flag
@computing("Predict")
def predict(store: str, features: str, out: str, as_json: bool, **options: Any) -> None:
    """Label the rows of FEATURES, and write them to OUT as export would. The store stays as is."""
    refuse_json_beside(out, as_json)
    facts = opened(store, options).predict(features, out, **options)
    if as_json:
        print_json(facts)


def _cell(name: str, value: Any) -> Any:
    return shortened(value) if name == "text" else cell(name, value)


def _print_records(records: Sequence[Mapping[str, Any]], limit: int | None = None) -> None:
    """Print a table after a blank line, if there are records."""
    if not records:
        return
    rows = [[_cell(*item) for item in record.items()] for record in records[:limit]]
    click.echo()
    print_rows([[name.replace("_", "-") for name in records[0]], *rows], "  ")
    if len(records) > len(rows):
        click.echo(f"  and {len(records) - len(rows):,} more: --json gives them all.")
