"""Commands that store a version by label propagation."""

from typing import Any

import click

from dist_lp.cli.flags import computing, flags_of, given, session_of, store_argument
from dist_lp.cli.output import print_summary
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.pu import TransportOptions
from dist_lp.config.reading import ReadOptions

_prior_flag = click.option(
    "--prior-scores",
    metavar="FILE",
    help="Another model's probabilities, a column for each class, to correct and smooth. They "
    "make the defaults --method zhou --alpha 0.8.",
)


@click.command()
@store_argument
@click.option("--features", metavar="FILE", help="A table or matrix with a row for each node.")
@click.option("--edges", metavar="FILE", help="A table source,target[,weight], or a matrix.")
@click.option("--nodes", metavar="FILE", help="With --edges: all ids, those without an edge too.")
@click.option("--labels", metavar="FILE", help="A table id,label[,weight].")
@_prior_flag
@flags_of(SolveOptions, GraphOptions, ReadOptions)
@computing
def fit(store: str, **values: Any) -> None:
    """Label every node, from features or edges and a few labels."""
    from dist_lp.pipelines import fit as pipeline
    from dist_lp.pipelines.versions import summary_of

    inputs = pipeline.FitInputs(
        *(values[name] for name in ("labels", "features", "edges", "nodes", "prior_scores"))
    )
    with session_of(store, values) as session:
        manifest = pipeline.fit(
            session, inputs, given(values, SolveOptions, GraphOptions, ReadOptions)
        )
    print_summary(summary_of(manifest), values["as_json"])


@click.command()
@store_argument
@click.option("--add-labels", metavar="FILE", help="Labels, which replace those the nodes have.")
@click.option("--remove-labels", metavar="FILE", help="Ids whose labels go.")
@click.option(
    "--add-nodes", metavar="FILE", help="Features of new nodes; ids, in a store of edges."
)
@click.option("--remove-nodes", metavar="FILE", help="Ids of nodes that go.")
@click.option("--add-edges", metavar="FILE", help="Edges, with any new nodes that they name.")
@click.option("--remove-edges", metavar="FILE", help="Edges that go.")
@click.option("--prior-scores", metavar="FILE", help="New probabilities for some nodes.")
@flags_of(ReadOptions)
@computing
def update(store: str, **values: Any) -> None:
    """Apply any mix of changes as one new version."""
    from dist_lp.pipelines import update as pipeline
    from dist_lp.pipelines.changes import Changes
    from dist_lp.pipelines.versions import summary_of

    changes = Changes(
        **{name: values[name] for name in values if name.startswith(("add_", "remove_", "prior_"))}
    )
    with session_of(store, values) as session:
        manifest = pipeline.update(session, changes, given(values, ReadOptions))
    print_summary(summary_of(manifest), values["as_json"])


@click.command()
@store_argument
@click.option("--keep-graph", is_flag=True, help="Solve again on the stored graph.")
@_prior_flag
@flags_of(SolveOptions, GraphOptions, TransportOptions)
@computing
def recompute(store: str, keep_graph: bool, **values: Any) -> None:
    """Start from zero, from the stored inputs. Options not given stay as stored."""
    from dist_lp.pipelines import recompute as pipeline
    from dist_lp.pipelines.versions import summary_of

    options = given(values, SolveOptions, GraphOptions, TransportOptions)
    if values["prior_scores"] is not None:
        options["prior_scores"] = values["prior_scores"]
    with session_of(store, values) as session:
        manifest = pipeline.recompute(session, keep_graph, options)
    print_summary(summary_of(manifest), values["as_json"])
