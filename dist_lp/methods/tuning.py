"""`tune`: the hold-out of `auto` on a wider grid, with all the methods and other graphs too.

The best of many trials looks better than it is. So a trial is credited only with its gain over
the stored options on the same labels, less a multiple of that gain's standard error.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from dist_lp.config.propagation import AUTO, METHODS
from dist_lp.evaluation.holdout import HoldOut, Trial, best_of
from dist_lp.evaluation.propagation import is_large
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.learning.choice import ALPHAS
from dist_lp.learning.inputs import without_inputs
from dist_lp.learning.models import model_names
from dist_lp.methods.base import Facts
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.neighbours.build import find_lists
from dist_lp.neighbours.weights import build_graph
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.reach import find_components

Try: TypeAlias = Callable[[HoldOut, Mapping[str, Any]], dict[str, Trial]]

_KS = (3, 5, 10, 20)
_WEIGHTS = ("gaussian", "binary")
_FOLDS = 5  # by default: enough to compare on, and half the columns of ten
_CAUTION = 2.0  # standard errors


class Choice(NamedTuple):
    """The options that are tuned. `k` and `weights` mean nothing to a store of edges."""

    method: str
    alpha: float | None  # None if `auto` chooses it
    k: int | str
    weights: str


def tune(work: Work, version: Version, given: GivenLabels, folds: int | None, try_on: Try) -> Facts:
    held = HoldOut.of(work, version, given, folds or _FOLDS)
    stored = Choice(*(version.options[name] for name in Choice._fields))
    trials = _search(held, stored, try_on)
    best = _best(trials, stored)

    def named(choice: Choice) -> Facts:
        if version.source == "edges":
            return {"method": choice.method, "alpha": choice.alpha}
        return choice._asdict()

    ranked = sorted(trials.items(), key=lambda item: item[1].score, reverse=True)
    return {
        "options": named(best),
        "changed": best != stored,
        "accuracy": trials[best].score,
        "stored_accuracy": trials[stored].score,
        "evaluated": len(held.entries),
        "trials": [
            {**named(choice), "accuracy": trial.score, "error": trial.gain(trials[stored])[1]}
            for choice, trial in ranked
        ],
    }


def _search(held: HoldOut, stored: Choice, try_on: Try) -> dict[Choice, Trial]:
    """Try the solves on the stored graph, the graphs with the best solve, and the solves again."""
    base = held.version
    trials: dict[Choice, Trial] = {}
    plain = stored._replace(method=base.solve.method, alpha=base.solve.alpha)
    ks = [] if base.source == "edges" else [k for k in _KS if k < base.nodes]
    lists = cache(partial(_with_lists, held.work, base, max(ks, default=0)))

    def run(k: int | str, weights: str, solves: Iterable[tuple[str, float | None]]) -> None:
        choices = [Choice(*solve, k, weights) for solve in solves]
        if trials.keys() >= set(choices):
            return
        is_stored = (k, weights) == (stored.k, stored.weights)
        graph = base
        if not is_stored:
            options = replace(base.graph, k=k, weights=weights)
            graph = find_components(held.work, build_graph(held.work, lists(), options))
        for choice in choices:
            if choice not in trials:
                # As it would be stored, so that kinds of edges are weighed.
                version = graph if choice == stored else replace(graph, tuned=["method"])
                found = try_on(held.on(version), {"method": choice.method, "alpha": choice.alpha})
                trials.update({choice._replace(method=name): found[name] for name in found})
        if not is_stored:
            for name in (*GRAPH_FIELDS, Field.COMPONENT):
                graph.column(name).discard(held.work.draft)

    def leader() -> Choice:
        return best_of({c: trial for c, trial in trials.items() if c.method != AUTO}, plain, 1.0)

    grid = list(product(METHODS, ALPHAS))
    if is_large(base):  # α is settled with one method, and the others are tried at that
        run(stored.k, stored.weights, [plain[:2], *product(METHODS[:1], ALPHAS)])
        grid = list(product(METHODS, [leader().alpha or base.solve.alpha]))
    run(stored.k, stored.weights, [stored[:2], plain[:2], *grid])
    best = leader()
    for k, weights in product(ks, _WEIGHTS):
        run(k, weights, [(best.method, best.alpha)])
    best, learns = leader(), base.solve.is_plain and model_names(base, held.given)
    run(best.k, best.weights, [*grid, (AUTO, None)] if learns else grid)
    return trials


def _best(trials: Mapping[Choice, Trial], stored: Choice) -> Choice:
    """A blend proves no label, so it must also beat the best propagation clearly."""
    solves = {c: trial for c, trial in trials.items() if c == stored or c.method != AUTO}
    best = best_of(solves, stored, _CAUTION)
    blends = {c: trial for c, trial in trials.items() if c == best or c.method == AUTO}
    return best_of(blends, best, _CAUTION)


def _with_lists(work: Work, version: Version, k: int) -> Version:
    """Return the version with lists of at least k neighbours, and nothing that is made of them."""
    if k > version.search.k:
        version = find_lists(work, version, replace(version.graph, k=k))
    return without_inputs(version).without_columns(*GRAPH_FIELDS, Field.COMPONENT)
