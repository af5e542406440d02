"""The steps that `--method auto` and `--numeric` add before and after a solve."""

from dataclasses import replace
from typing import Any

from dist_lp.config.propagation import AUTO
from dist_lp.errors import warn
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.learning.blend import store_blend
from dist_lp.learning.candidates import HoldOut
from dist_lp.learning.choice import BLEND, choose, held_out_blend, reweigh, unchosen, with_interval
from dist_lp.methods.choice import method_of
from dist_lp.methods.holdout import held_labels
from dist_lp.model.records import Solution
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import Change
from dist_lp.propagation.model_solve import solve_model
from dist_lp.propagation.top import TOP_FIELDS

_FOLDS = 5
_HELD_LABELS = 2000  # enough to choose by
_LEAST_LABELS = 10  # a choice by fewer is no choice, and the next update makes it again
_REWEIGH, _CHOOSE_ANEW = 1.25, 3  # the growth of the labels at which each is due


def solve_and_learn(
    work: Work, version: Version, given: GivenLabels, change: Change | None
) -> tuple[Version, dict[str, Any]]:
    """Choose a candidate unless one is chosen, solve, and store the blend's answers if it won.

    The models of an earlier choice are dropped.
    """
    work.reserve(LEARNING_RESERVE, "Work with learned models")
    chooses = version.asked.method == AUTO or version.solve.numeric
    kept = version.learned.labels >= _LEAST_LABELS
    if chooses and not kept:
        version = replace(version, solve=version.asked, solution=Solution())
        version, change = version.without_columns("scores", *TOP_FIELDS), None
        held = _hold_out(work, version, given)
        version = unchosen(version) if held is None else choose(held)[0]
    elif chooses and change is not None and _has_outgrown(version, given, _REWEIGH):
        if version.learned.chosen == BLEND and (held := _hold_out(work, version, given)):
            version, kept = reweigh(held), False
        elif version.learned.auto and _has_outgrown(version, given, _CHOOSE_ANEW):
            warn(
                f"--method auto made its choice on {version.learned.labels:,} labels, and there "
                f"are now {len(given.slots):,}. Run `dist-lp recompute` to let it choose anew."
            )
    version, facts = solve_model(work, version, given, version.solve, change)
    version, unreached = store_blend(work, version, given)
    if kept and version.solve.numeric and (held := _hold_out(work, version, given)):
        version = replace(
            version, learned=with_interval(version.learned, held, held_out_blend(held))
        )
    learned = version.learned
    if learned.weights:
        rest = version.nodes - len(given.slots) - unreached
        facts["statuses"] = method_of(version).by_status([len(given.slots), 0, rest, unreached])
        facts["weights"] = dict(learned.weights)
    if learned.auto:
        facts |= {"chosen": learned.chosen, "candidates": list(learned.candidates)}
    return version, facts


def _has_outgrown(version: Version, given: GivenLabels, factor: float) -> bool:
    """Tell whether a hold-out would now have `factor` times as many labels as it had."""
    return min(len(given.slots), _HELD_LABELS) >= factor * version.learned.labels


def _hold_out(work: Work, version: Version, given: GivenLabels) -> HoldOut | None:
    if given.slots[0] == given.slots[-1] or (len(given.classes) == 1 and given.values is None):
        return None
    return held_labels(work, version, given, _FOLDS, _HELD_LABELS)
