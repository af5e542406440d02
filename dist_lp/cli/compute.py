"""Commands that store a version."""

import inspect
from typing import Any

import click

import dist_lp
from dist_lp.cli.flags import computing, file_flag, flags_of, opened, store_argument
from dist_lp.cli.output import print_summary
from dist_lp.config.calls import CALLS
from dist_lp.config.fields import flag
from dist_lp.config.pu import TransportOptions
from dist_lp.errors import OptionError

_force_flag = click.option(
    "--force", is_flag=True, help="Drop any labels from `update` that the inputs lack."
)
_prior_flag = file_flag(
    "--prior-scores",
    "Another model's probabilities, a column for each class, to correct and smooth.",
)


@click.command()
@store_argument
@file_flag("--features", "A table or matrix with a row for each node.")
@file_flag("--edges", "A table source,target[,weight], or a matrix.")
@file_flag("--nodes", "With --edges: all ids, those without an edge too.")
@file_flag("--labels", "A table id,label[,weight]. Without any, `suggest` gives a first sheet.")
@_prior_flag
@_force_flag
@computing("Fit")
def fit(store: str, as_json: bool, **options: Any) -> None:
    """Label every node, from a few labels and features, edges or both."""
    print_summary(dist_lp.fit(store, **options)._summary(), as_json)


@click.command()
@store_argument
@file_flag("--add-labels", "Labels, which replace those the nodes have. In a PU store: 1 and 0.")
@file_flag("--remove-labels", "Ids whose labels go.")
@file_flag("--add-positives", "In a PU store: ids that are now known to be positive.")
@file_flag("--remove-positives", "In a PU store: ids that are unlabelled again.")
@file_flag("--add-negatives", "In a PU store: ids that are now known not to be positive.")
@file_flag("--remove-negatives", "In a PU store: known negatives that are unlabelled again.")
@file_flag("--add-nodes", "Features of new nodes; ids, in a store without features.")
@file_flag("--remove-nodes", "Ids of nodes that go.")
@file_flag("--add-edges", "Edges, with any new nodes that they name.")
@file_flag("--remove-edges", "Edges that go.")
@file_flag("--prior-scores", "New probabilities for some nodes.")
@computing("Update")
def update(store: str, as_json: bool, **options: Any) -> None:
    """Apply any mix of changes as one new version."""
    model = opened(store, options)
    names = [name for kind in CALLS["Update"] for name in kind.names()]
    how = {name: options.pop(name) for name in names if name in options}
    print_summary(model._update(options, how), as_json)


@click.command()
@store_argument
@click.option("--keep-graph", is_flag=True, help="Solve again on the stored graph.")
@_prior_flag
@flags_of(TransportOptions)
@computing("Recompute")
def recompute(store: str, as_json: bool, **options: Any) -> None:
    """Start from zero, from the stored inputs. Options not given stay as stored."""
    from dist_lp.methods.choice import method_of

    model = opened(store, options)
    own = inspect.signature(model.recompute).parameters
    if others := sorted(options.keys() - own):
        command = method_of(model._version).command
        raise OptionError(f"{flag(others[0])} is not for a store made by `dist-lp {command}`.")
    print_summary(model.recompute(**options), as_json)


@click.command()
@store_argument
@file_flag("--positives", "Features of the rows known to be positive.")
@file_flag("--unlabelled", "With --positives: features of the other rows.")
@file_flag("--features", "Features of all rows, in one table or matrix.")
@file_flag("--edges", "A graph: a table source,target[,weight], or a matrix.")
@file_flag("--nodes", "With --edges: all ids, those without an edge too.")
@file_flag("--positive-ids", "With --features or --edges: the known positives' ids.")
@file_flag("--negative-ids", "The ids of rows that are known not to be positive.")
@_force_flag
@computing("FitPU")
def pu(store: str, as_json: bool, **options: Any) -> None:
    """Find the positives among unlabelled rows, from known positives alone."""
    print_summary(dist_lp.fit_pu(store, **options)._summary(), as_json)
