"""The steps that `fit`, `recompute` and `update` share: build the graph, solve, and describe."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dist_lp.config.propagation import AUTO, GraphOptions, SolveOptions
from dist_lp.errors import warn
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.graph.blocks import entry_count
from dist_lp.graph.from_edges import rebuild_edge_graph
from dist_lp.methods.confidence import accuracy_facts, advice, measured
from dist_lp.model.moves import carry, moved_slots
from dist_lp.model.records import Calibration
from dist_lp.model.texts import with_texts_of
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import Change
from dist_lp.propagation.model_solve import solve_model
from dist_lp.propagation.reach import find_components
from dist_lp.propagation.repeats import repeat_too_often
from dist_lp.readers.accounts import RowAccount
from dist_lp.solvers.calibration import DEFAULT_CURVE

if TYPE_CHECKING:
    from dist_lp.neighbours.source import FeatureSource


def resumed(work: Work) -> Version | None:
    """Return what an interrupted run of the same job left."""
    manifest = None if work.resume_key is None else work.draft.resume(work.resume_key)
    return None if manifest is None else Version.parse(work.store, manifest)


def has_graph(version: Version | None) -> bool:
    return version is not None and bool(version.column("component"))


def feature_graph(
    work: Work,
    source: "FeatureSource",
    options: GraphOptions,
    begun: Version | None,
    transform: Transform | None = None,
) -> Version:
    """Build the graph of some features, going on from the checkpoint `begun` if there is one."""
    from dist_lp.neighbours.build import build_lists, find_lists
    from dist_lp.neighbours.weights import build_graph

    if begun is None:
        lists = build_lists(work, source, options, transform)
    else:
        lists = begun if bool(begun.column("neighbours")) else find_lists(work, begun, options)
    work.checkpoint(lists.to_manifest())
    return build_graph(work, lists, options)


def finish_graph(work: Work, version: Version) -> Version:
    version = replace(find_components(work, version), built_slots=version.slots)
    work.checkpoint(version.to_manifest())
    return version


def rebuild(
    work: Work,
    old: Version,
    given: GivenLabels,
    begun: Version | None,
    *,
    keep_scaling: bool = False,
) -> tuple[Version, GivenLabels]:
    """Make the graph anew from the inputs that `old` holds, and move the labels with it."""
    version = begun
    if version is None or not has_graph(version):
        if old.source == "edges":
            version = rebuild_edge_graph(work, old)
        else:
            from dist_lp.neighbours.source import stored_features

            transform = Transform.load(old) if keep_scaling else None
            source, options = stored_features(work, old), old.graph
            version = feature_graph(work, source, options, begun, transform)
        version = finish_graph(work, version)
    given = replace(given, slots=moved_slots(work, old, version, given.slots))
    described = ["features", "described"] if old.column("described") else []
    version = carry(work, old, version, ["prior", *described])
    version = with_settings_of(old, version)
    return version, given.take(np.lexsort((given.columns, given.slots)))


def with_settings_of(old: Version, new: Version) -> Version:
    """Give a graph that was built anew all that `old` records of its options and its inputs."""
    names = (
        "graph",
        "solve",
        "reading",
        "source",
        "schema",
        "next_id",
        "prior_classes",
        "own_table",
        "learned",
        "tuned",
    )
    return replace(with_texts_of(old, new), **{name: getattr(old, name) for name in names})


def solve(
    work: Work, version: Version, given: GivenLabels, change: Change | None = None
) -> tuple[Version, dict[str, Any]]:
    """Store the labels and their scores. Returns the facts that every summary has."""
    version = given.write(work.draft, version)
    options, held_out = version.asked, version.learned.labels
    if options.method == AUTO or options.numeric or version.column("estimates"):
        from dist_lp.operations.learn import solve_and_learn

        version, facts = solve_and_learn(work, version, given, change)
    else:
        version, facts = solve_model(work, version, given, options, change)
    learns = options.method == AUTO and options.is_plain
    if change is None and version.column("described") and not learns:
        warn(
            "Beside edges, the features have no effect unless --method is auto, without "
            "--multi-label and --keep-top. They are stored for a later `dist-lp recompute`."
        )
    if change is None or version.learned.labels != held_out:
        version = measured(_without_flattery(work, version, given))
    return version, {
        **accuracy_facts(version),
        "edges": entry_count(version) // 2,
        "classes": len(given.classes),
        "labels": len(given.slots),
        "recall": version.search.recall,
        **facts,
        **(advice(version) if change is None else {}),
    }


def _without_flattery(work: Work, version: Version, given: GivenLabels) -> Version:
    """Drop the leave-one-out estimate if twins have answered for the hidden labels."""
    if version.learned.weights or not work.runtime.call(repeat_too_often, version, given.slots):
        return version
    warn(
        "Many labelled rows have the same features as another labelled row, and the other rows "
        "do not. So the fit cannot estimate its accuracy. `dist-lp evaluate` can."
    )
    return replace(version, calibration=Calibration(DEFAULT_CURVE))


def library_bytes(options: SolveOptions) -> int:
    """Return the memory of the libraries that a solve with these options loads."""
    return LEARNING_RESERVE * (options.method == AUTO or options.numeric)


def learned_bytes(classes: int, columns: int | None) -> int:
    """Return about what `auto` stores for each node: the estimates, and the models' inputs.

    `columns` are those of the features, if there are any. Up to 512 of them may all be kept.
    """
    if columns is None:
        return 4 * classes
    return 4 * classes + max(1100, 8 * columns if columns <= 512 else 0)


def account_facts(
    accounts: Sequence[RowAccount], **corrections: tuple[str, int]
) -> list[dict[str, Any]]:
    """Describe the inputs. A correction, by kind of input, moves used rows to another heading."""
    facts = [asdict(account) for account in accounts]
    for fact in facts:
        heading, count = corrections.get(fact["kind"], ("skipped", 0))
        fact["used"] -= count
        fact[heading] += count
    return facts
