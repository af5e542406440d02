"""`tune`: choose the method, α, k and the weights by holding out given labels.

It is `--method auto` with a wider grid: all the methods, and other graphs too.

The best of many trials looks better than it is. So a trial is credited only with its gain over
the stored options on the same labels, less a multiple of that gain's standard error.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

from dist_lp.config.insight import HoldOutOptions
from dist_lp.config.propagation import AUTO, METHODS
from dist_lp.evaluation.holdout import HoldOut, Trial, best_of
from dist_lp.execution.plan import Shape
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.learning.choice import ALPHAS
from dist_lp.learning.inputs import without_inputs
from dist_lp.learning.models import model_names
from dist_lp.methods.choice import method_of
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.operations.session import Session, require_kind, stored_shape
from dist_lp.operations.versions import heading
from dist_lp.propagation.reach import find_components
from dist_lp.storage.draft import Draft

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

    @classmethod
    def of(cls, version: Version) -> "Choice":
        return cls(*(version.options[name] for name in cls._fields))


@dataclass
class Trials:
    """Options that were tried on one set of folds. Neighbours are searched for once at most."""

    held: HoldOut
    longest: int  # the largest k that will be tried
    results: dict[Choice, Trial] = field(default_factory=dict)
    _built: tuple[tuple[int | str, str], Version] | None = None

    @property
    def work(self) -> Work:
        return self.held.work

    @property
    def base(self) -> Version:
        return self.held.version

    def run(self, choice: Choice) -> None:
        if choice in self.results:
            return
        solve = {"method": choice.method, "alpha": choice.alpha}
        version = method_of(self.graph(choice)).with_options(solve)
        if choice != Choice.of(self.base):  # as it would be stored, so that kinds are weighed
            version = replace(version, tuned=list(solve))
        held = self.held.on(version)
        for method, trial in method_of(held.version).trials(held).items():
            self.results[choice._replace(method=method)] = trial

    def graph(self, choice: Choice) -> Version:
        """Return the stored version with the graph of `choice`. Only the last one is kept."""
        if choice[2:] == Choice.of(self.base)[2:]:
            return self.base
        if self._built is None or self._built[0] != choice[2:]:
            from dist_lp.neighbours.weights import build_graph

            self._discard()
            options = replace(self.base.graph, k=choice.k, weights=choice.weights)
            lists = without_inputs(self._lists).without_columns(*GRAPH_FIELDS, Field.COMPONENT)
            built = find_components(self.work, build_graph(self.work, lists, options))
            self._built = (choice.k, choice.weights), built
        return self._built[1]

    def final_graph(self, choice: Choice) -> Version:
        """Return `graph(choice)` with lists of k neighbours, as a fit would store them."""
        version = self.graph(choice)
        if version is self.base or choice.k == "all":
            return version
        search = version.search
        k = min(int(choice.k), search.k)
        if k < search.k:
            cut = self.work.map(
                "graph", partial(_shorten, self.work.draft, version, k), version.blocks
            )
            version = version.with_blocks(cut)
        return replace(version, search=replace(search, k=k))

    @cached_property
    def _lists(self) -> Version:
        from dist_lp.neighbours.build import find_lists

        if self.longest <= self.base.search.k:
            return self.base
        return find_lists(self.work, self.base, replace(self.base.graph, k=self.longest))

    def _discard(self) -> None:
        if self._built is not None:
            for name in (*GRAPH_FIELDS, Field.COMPONENT):
                self._built[1].column(name).discard(self.work.draft)


def tune(
    session: Session, version: Version, apply: bool, options: Mapping[str, Any]
) -> tuple[Version, dict[str, Any]]:
    """Return the version that `apply` stored, or else `version`; and the findings."""
    folds = HoldOutOptions.pick(options).folds or _FOLDS
    findings: dict[str, Any] = {}

    def on(base: Version) -> Version:
        require_kind(base, "propagation", "`tune`")
        work = _plan(session, base)
        if not apply and not base.column(Field.FEATURES) and base.edge_schema.is_plain:
            findings.update(_findings(_search(work, base, folds)))
            return base
        with session.writing(work, base.number) as work:
            trials = _search(work, base, folds)
            findings.update(_findings(trials))
            if apply:
                return _store(session, trials)
            work.draft.abandon()
            return base

    result = session.on_latest(on) if apply else on(version)
    return result, {**heading(result), "applied": apply, **findings}


def _ks(version: Version) -> list[int]:
    if version.source == "edges":
        return []
    return [k for k in _KS if k < version.nodes]


def _plan(session: Session, base: Version) -> Work:
    lists = 32 * max(_ks(base), default=0)
    return session.plan(Shape(base.slots, stored_shape(base).row_bytes + lists), base.block_rows)


def _search(work: Work, base: Version, folds: int) -> Trials:
    """Try the solves on the stored graph, the graphs with the best solve, and the solves again."""
    given, stored, ks = method_of(base).given, Choice.of(base), _ks(base)
    trials = Trials(HoldOut.of(work, base, given, folds), max(ks, default=0))
    plain = stored._replace(method=base.solve.method, alpha=base.solve.alpha)

    def leader() -> Choice:
        solves = {choice: t for choice, t in trials.results.items() if choice.method != AUTO}
        return best_of(solves, plain, 1.0)

    trials.run(stored)
    trials.run(plain)
    _try_solves(trials, stored)
    best = leader()
    for k, weights in product(ks, _WEIGHTS):
        trials.run(best._replace(k=k, weights=weights))
    _try_solves(trials, leader())
    if base.solve.is_plain and model_names(base, given):
        trials.run(leader()._replace(method=AUTO, alpha=None))
    return trials


def _try_solves(trials: Trials, start: Choice) -> None:
    for method, alpha in product(METHODS, ALPHAS):
        trials.run(start._replace(method=method, alpha=alpha))


def _best(trials: Trials) -> Choice:
    """A blend proves no label, so it must also beat the best propagation clearly."""
    best = Choice.of(trials.base)
    for blends in (False, True):
        some = {
            c: t for c, t in trials.results.items() if c == best or (c.method == AUTO) == blends
        }
        best = best_of(some, best, _CAUTION)
    return best


def _findings(trials: Trials) -> dict[str, Any]:
    names = Choice._fields[: 2 if trials.base.source == "edges" else None]

    def named(choice: Choice) -> dict[str, Any]:
        return {name: getattr(choice, name) for name in names}

    stored, best = Choice.of(trials.base), _best(trials)
    accuracy = {choice: trial.score for choice, trial in trials.results.items()}
    errors = {c: trial.gain(trials.results[stored])[1] for c, trial in trials.results.items()}
    return {
        "options": named(best),
        "changed": best != stored,
        "accuracy": accuracy[best],
        "stored_accuracy": accuracy[stored],
        "evaluated": len(trials.held.entries),
        "trials": [
            {**named(choice), "accuracy": accuracy[choice], "error": errors[choice]}
            for choice in sorted(accuracy, key=accuracy.__getitem__, reverse=True)
        ],
    }


def _store(session: Session, trials: Trials) -> Version:
    work, base, options = trials.work, trials.base, _findings(trials)["options"]
    version = method_of(trials.final_graph(_best(trials))).with_options(options)
    version = replace(method_of(version).without_results(), tuned=list(options))
    version, facts = method_of(version).fit(work, trials.held.given)
    return session.commit(work, version, {"operation": "tune", **facts}, base.number)


def _shorten(draft: Draft, version: Version, k: int, block: int) -> Written:
    from dist_lp.neighbours.index import Neighbours

    near = Neighbours(
        *(version.column(name).block(block) for name in (Field.NEIGHBOURS, Field.DISTANCES))
    )
    return near.first(k).write(draft)
