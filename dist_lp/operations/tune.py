"""`tune`: choose the method, α, k and the weights by holding out given labels.

It runs the candidates of `--method auto`, and other methods and graphs too.

The best of many trials looks better than it is. So a trial is credited only with its gain over
the stored options on the same labels, less a multiple of that gain's standard error.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from dist_lp.config.insight import HoldOutOptions
from dist_lp.config.propagation import AUTO, METHODS, SolveOptions
from dist_lp.execution.plan import Shape
from dist_lp.execution.work import Work
from dist_lp.learning.candidates import ALPHAS, best_of
from dist_lp.learning.models import model_names
from dist_lp.methods.choice import method_of
from dist_lp.methods.holdout import held_labels
from dist_lp.model.records import Learned, Solution
from dist_lp.model.version import Version
from dist_lp.operations.session import Session, require_kind, stored_shape
from dist_lp.operations.trials import Choice, Trials
from dist_lp.operations.versions import heading
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.top import TOP_FIELDS

_KS = (3, 5, 10, 20)
_WEIGHTS = ("gaussian", "binary")
_CAUTION = 2.0  # standard errors


def tune(
    session: Session, version: Version, apply: bool, options: Mapping[str, Any]
) -> tuple[Version, dict[str, Any]]:
    """Return the version that `apply` stored, or else `version`; and the findings."""
    folds = HoldOutOptions.pick(options).folds
    findings: dict[str, Any] = {}

    def on(base: Version) -> Version:
        require_kind(base, "propagation", "`tune`")
        work = _plan(session, base)
        if not apply and not base.column("features"):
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
    given, stored, ks = GivenLabels.read(base), Choice.of(base), _ks(base)
    held = held_labels(work, base, given, folds)
    trials, plain = Trials(held, max(ks, default=0)), stored._replace(method=base.solve.method)
    plain = plain._replace(alpha=base.solve.alpha)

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
        trials.run(leader()._replace(method=AUTO, alpha=SolveOptions.alpha))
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
        "evaluated": len(trials.held.held),
        "trials": [
            {**named(choice), "accuracy": accuracy[choice], "error": errors[choice]}
            for choice in sorted(accuracy, key=accuracy.__getitem__, reverse=True)
        ],
    }


def _store(session: Session, trials: Trials) -> Version:
    work, base, choice = trials.work, trials.base, _best(trials)
    version = trials.final_graph(choice).without_columns("scores", *TOP_FIELDS)
    version = replace(
        version.with_options(choice._asdict()), solution=Solution(), learned=Learned()
    )
    version = replace(version, tuned=list(_findings(trials)["options"]))
    version, facts = method_of(version).fit(work, trials.held.given)
    return session.commit(work, version, {"operation": "tune", **facts}, base.number)
