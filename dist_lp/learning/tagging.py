"""The chance that a node has a tag, and the cut above which an export lists it.

One logistic curve serves all tags, so rare ones borrow from the others. It takes the tag's share
of the node's scores, how common the tag is, how large the scores are and, where that helps, a ridge
regression on the node's features and spectral embedding. Held-out labels fit it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dist_lp.config.propagation import AUTO, SolveOptions
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.propagation import held_scores
from dist_lp.evaluation.sampling import keys_at
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.learning import inputs
from dist_lp.learning.inputs import Inputs, StoredInputs
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import State, Version
from dist_lp.propagation import spectrum
from dist_lp.propagation.labels import GivenLabels, class_values
from dist_lp.propagation.readout import ranked
from dist_lp.propagation.state import LabelState, Learned
from dist_lp.solvers import linear

WEIGHTS = "model_tags-weights"  # the stored ridge regression
_ALPHAS = (0.9, 0.99, 0.7)  # the first is the default
_DEFAULT_CURVE = (0.0, 1.0, 2.0, 0.0, 0.0, 0.0, 0.0)  # for `Evidence.terms`: about the share itself
_SMALL_LIFT = 0.001  # of a share over its tag's rate: in a graph that mixes well, all are tiny
_FOLDS, _HELD_LABELS, _LEAST_NODES = 5, 2000, 20
_TOLERANCE = 0.01  # of a trial's solve
_TRIAL_WORK = 200_000_000  # entries of W, times the columns that one α may solve
_LINEAR_TAGS, _LINEAR_NODES = 256, 20_000  # the most of each that the regression takes
_CELL_BYTES = 128  # for each tag of each held node, while the curve is fitted
_PENALTIES = np.logspace(-1, 4, 11)
_MOST_DRIFT = 0.1  # at which the curve is fitted, and `auto` chooses, again
_CLEAR_GAIN = 0.99  # of the log loss


@dataclass(frozen=True)
class Tagger:
    curve: Sequence[float] = _DEFAULT_CURVE  # with two more terms if there is a regression
    typical_total: float = 1.0  # of a row of D^-1/2 F
    cut: float = 0.3
    micro_f1: float | None = None  # on held-out labels
    drift: float = 1.0  # the share of the labels, or of the nodes, that has changed since

    @property
    def is_fitted(self) -> bool:
        return tuple(self.curve) != _DEFAULT_CURVE

    @property
    def is_linear(self) -> bool:
        return len(self.curve) > len(_DEFAULT_CURVE)


@dataclass(frozen=True)
class TagState(State):
    tagger: Tagger = field(default_factory=Tagger)


class Evidence(NamedTuple):
    """What speaks for some tags of some nodes. Arrays broadcast to nodes x tags."""

    shares: Array  # of the node's scores, times the mean number of tags on a node
    rates: Array  # the share of the labelled nodes that has the tag
    totals: Array  # the node's row sum of D^-1/2 F
    estimates: Array | None  # the regression's

    @classmethod
    def of(
        cls,
        given: GivenLabels,
        columns: Array,
        shares: Array,
        totals: Array,
        estimates: Array | None,
    ) -> "Evidence":
        nodes = 1 + np.count_nonzero(np.diff(given.slots))
        rates = (given.counts().clip(0.5) / nodes).astype(np.float32)
        shares = np.clip(shares * (len(given.slots) / nodes), 1e-5, 2, dtype=np.float32)
        return cls(shares, rates[columns], totals[:, None].astype(np.float32), estimates)

    def terms(self, typical_total: float) -> Iterator[Array]:
        size = np.log(np.clip(self.totals / np.float32(typical_total), 0.02, 50))
        yield from (np.ones_like(size), np.log(self.shares), self.shares, np.log(self.rates))
        yield from (size, size * self.shares, np.arcsinh((self.shares - self.rates) / _SMALL_LIFT))
        if self.estimates is not None:
            # The factor brings chances to the scale of logits, as the curve's penalty assumes.
            yield from (4 * self.estimates, 4 * np.sqrt(self.estimates.clip(0)))

    def chances(self, tagger: Tagger) -> Array:
        logits = np.zeros(self.shares.shape, np.float32)
        for weight, term in zip(tagger.curve, self.terms(tagger.typical_total), strict=True):
            logits += weight * term
        return _sigmoid(logits)


def shares_of(scores: Array, totals: Array) -> Array:
    return np.asarray(scores / np.where(totals > 0, totals, np.inf)[:, None])


def view(nodes: Inputs, version: Version, slots: Array) -> Array:
    """Return the columns that the regression sees. Only a graph of edges needs the `slots`."""
    if stored := version.column(Field.SPECTRUM):
        return np.hstack([nodes.own, nodes.diffused, stored.rows(slots)])
    return np.hstack([nodes.own, nodes.diffused])


def measured(work: Work, version: Version, given: GivenLabels) -> Version:
    """Fit the curve and the cut. Under `auto`, also choose α and whether to add the regression."""
    asked = version.asked
    version = inputs.without_inputs(Learned().on(replace(version, solve=asked)))
    choice = _Choice(version, _grid(version)[0], Tagger(drift=0), {}, np.empty(0))
    if len(np.unique(given.slots)) >= _LEAST_NODES and not LabelState.of(version).prior:
        columns = _affordable_columns(version, given)
        held = HoldOut.of(work, version, _sampled(given, columns), _FOLDS, _HELD_LABELS)
        held = replace(held, folds=held.folds[: columns // len(held.given.classes)])
        choice = _choose(held, is_sampled=len(given.classes) > columns)
    version, tagger = choice.version, choice.tagger
    if not tagger.is_linear:
        version = inputs.without_embedding(version)
    if asked.method == AUTO:
        chosen = "blend" if tagger.is_linear else choice.options.title
        candidates = [{"name": name, "score": score} for name, score in choice.scores.items()]
        learned = Learned(chosen=chosen, candidates=candidates)
        version = learned.on(replace(version, solve=choice.options))
    return TagState.put(version.without_arrays("model_"), tagger=tagger)


def trial(held: HoldOut) -> Trial:
    """Try the version's options as a fit would. The losses go by node, and give the micro-F1."""
    columns = _affordable_columns(held.version, held.given)
    sample = replace(held, given=_sampled(held.given, columns))
    losses = _choose(sample, is_sampled=len(held.given.classes) > columns).losses
    return Trial(np.empty(0), losses)


def trained(work: Work, version: Version, given: GivenLabels) -> Version:
    """Store the regression on all the labels, and any of its inputs that are missing."""
    version = _with_inputs(work, version)
    [weights] = work.map("learn", _Regression(version, work.plan.task_room), [given])
    return version.with_arrays(work.draft, **{WEIGHTS: weights})


def updated(work: Work, base: Version, version: Version, named: Array, moved: Array) -> Version:
    """Keep the curve while little has changed, and mend the regression's inputs.

    The slots `named` may have other labels than in `base`, and `moved` other edges or features.
    """
    given, tagger = GivenLabels.read(version), TagState.of(version).tagger
    relabelled = np.isin(np.append(given.slots, GivenLabels.read(base).slots), named).sum()
    drift = tagger.drift + max(int(relabelled) / len(given.slots), len(moved) / version.nodes)
    if drift >= _MOST_DRIFT:
        return measured(work, version, given)
    version = TagState.put(version, tagger=replace(tagger, drift=drift))
    if (mended := inputs.with_inputs_at(work, version, moved)) is None:
        return inputs.without_inputs(version)
    if version.column(Field.SPECTRUM) and version.slots > base.slots:
        return spectrum.with_new_rows(work, mended, np.arange(base.slots, version.slots))
    return mended


def without_edges(work: Work, version: Version, own: Array) -> tuple[Array, float]:
    """Return the chances of rows that have only features, and their cut.

    The stored curve and regression count on a node's edges, so these are fitted anew.
    """
    given = GivenLabels.read(version)
    held = HoldOut.of(work, version, given, _FOLDS, _HELD_LABELS)
    regression = _Regression(version, work.plan.task_room, sees_graph=False)

    def evidence(estimates: Array) -> Evidence:
        tags, totals = np.arange(len(given.classes)), np.zeros(len(estimates))
        return Evidence.of(given, tags, np.zeros(estimates.shape), totals, estimates)

    truth = np.vstack([_marks(given.take(fold))[1] for fold in held.folds])
    tagger = _fit(evidence(np.vstack(regression.held_out(held))), truth).tagger
    return evidence(linear.apply(regression(given), own)).chances(tagger), tagger.cut


def held_evidence(held: HoldOut, options: SolveOptions, tags: int) -> Iterator[Evidence]:
    """Yield, for each fold's nodes, propagation's evidence for the first `tags`."""
    for fold, scores in zip(held.folds, held_scores(held, options), strict=True):
        kept, totals = held.kept(fold), scores.sum(axis=1)
        if options.keep_top and tags == len(kept.classes):
            values = class_values(scores, *kept.read_out(options.method))
            scores = scores * (values >= ranked(values, options.keep_top)[1][:, -1:])
        columns = np.broadcast_to(np.arange(tags), (len(scores), tags))
        yield Evidence.of(kept, columns, shares_of(scores[:, :tags], totals), totals, None)


def held_estimates(held: HoldOut) -> list[Array]:
    """Return the regression's estimates for each fold's nodes."""
    return _Regression(held.version, held.work.plan.task_room).held_out(held)


@dataclass(frozen=True)
class _Regression:
    version: Version
    room: int  # bytes
    sees_graph: bool = True

    def __call__(self, given: GivenLabels) -> Array:
        from sklearn.linear_model import RidgeCV

        width = self.rows(given.slots[:1]).shape[1] + len(given.classes)
        most = np.clip(self.room // (64 * width), _LEAST_NODES, _LINEAR_NODES)
        keys = keys_at(self.version, given.slots)
        given = given.take(np.flatnonzero(keys <= np.unique(keys)[:most][-1]))
        slots, marks = _marks(given)
        weights = given.weights[np.searchsorted(given.slots, slots)]
        model = RidgeCV(_PENALTIES).fit(
            self.rows(slots), marks.astype(float), weights / weights.mean()
        )
        return np.vstack([np.atleast_2d(model.coef_).T, model.intercept_]).astype(np.float32)

    def held_out(self, held: HoldOut) -> list[Array]:
        """A fold with a W of its own needs inputs from that."""
        on_graph = {tuple(self.version.kind_weights): self}
        tasks = []
        for fold, graph in zip(held.folds, held.graphs, strict=True):
            if self.sees_graph and tuple(graph.kind_weights) not in on_graph:
                own = _with_inputs(held.work, graph.without_columns(Field.SPECTRUM, Field.DIFFUSED))
                on_graph[tuple(graph.kind_weights)] = replace(self, version=own)
            regression = on_graph.get(tuple(graph.kind_weights), self)
            tasks.append((regression, held.kept(fold), np.unique(held.given.slots[fold])))
        return held.work.map("learn", _estimates, tasks)

    def rows(self, slots: Array) -> Array:
        nodes = StoredInputs(Selection(self.version, slots))
        return view(nodes, self.version, slots) if self.sees_graph else nodes.own


def _estimates(task: tuple[_Regression, GivenLabels, Array]) -> Array:
    regression, given, slots = task
    return linear.apply(regression(given), regression.rows(slots))


class _Fit(NamedTuple):
    tagger: Tagger
    log_loss: float
    losses: Array  # by held node: their mean is 1 less the micro-F1


class _Choice(NamedTuple):
    version: Version  # with any inputs of the regression
    options: SolveOptions
    tagger: Tagger
    scores: dict[str, float | None]  # of the candidates
    losses: Array


def _choose(held: HoldOut, *, is_sampled: bool) -> _Choice:
    """A sample of the tags is enough to choose by, but gives no figure to report."""
    version, work, tags = held.version, held.work, len(held.given.classes) - is_sampled
    fitting = work.plan.room // (_CELL_BYTES * tags * len(held.folds[0]))
    held = replace(held, folds=held.folds[: max(1, fitting)])
    truth = np.vstack([_marks(held.given.take(fold))[1][:, :tags] for fold in held.folds])
    evidence, fits = {}, {}
    for options in sorted(_grid(version), key=lambda key: key.alpha):
        parts = held_evidence(held, replace(options, tol=_TOLERANCE), tags)
        shares, rates, totals, _ = zip(*parts, strict=True)
        evidence[options] = Evidence(np.vstack(shares), np.vstack(rates), np.vstack(totals), None)
        fits[options] = _fit(evidence[options], truth)
        if fits[options].log_loss > min(fit.log_loss for fit in fits.values()):
            break  # a still larger α is unlikely to do better, and takes the most sweeps
    scores = {options.title: fit.tagger.micro_f1 for options, fit in fits.items()}
    options = min(fits, key=lambda key: fits[key].log_loss)
    best, has_inputs = fits[options], work.writing is not None or version.column(Field.SPECTRUM)
    if (
        version.solve.method == AUTO
        and len(LabelState.of(version).classes) <= _LINEAR_TAGS
        and has_inputs
    ):
        version = _with_inputs(work, version)
        estimates = np.vstack(held_estimates(held.on(version)))[:, :tags]
        blend = _fit(evidence[options]._replace(estimates=estimates), truth)
        scores["blend"] = blend.tagger.micro_f1
        if blend.log_loss < _CLEAR_GAIN * best.log_loss:
            best = blend
    tagger = replace(best.tagger, micro_f1=None) if is_sampled else best.tagger
    return _Choice(version, options, tagger, scores, best.losses)


def _fit(evidence: Evidence, truth: Array) -> _Fit:
    """Fit the curve, and cut where it expects the best F1."""
    totals = evidence.totals[evidence.totals > 0]
    typical = float(np.median(totals)) if len(totals) else 1.0
    terms = np.array([np.broadcast_to(t, truth.shape).ravel() for t in evidence.terms(typical)])
    curve, loss = _logistic_curve(terms, truth.ravel())
    tagger = Tagger(curve.tolist(), typical, drift=0)
    chances = evidence.chances(tagger)
    falling = -np.sort(-chances, axis=None).astype(float)
    expected = falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())
    cut = round(max(float(expected.max()), 0.01), 2)  # the best cut is half of the best F1
    listed = chances >= cut
    losses = (listed != truth).sum(axis=1) * len(truth) / max(1, int(listed.sum() + truth.sum()))
    return _Fit(replace(tagger, cut=cut, micro_f1=1 - float(losses.mean())), loss, losses)


def _logistic_curve(terms: Array, marks: Array) -> tuple[Array, float]:
    """Minimise the log loss by Newton's method. Few labels leave it near the default curve."""
    default = np.pad(_DEFAULT_CURVE, (0, len(terms) - len(_DEFAULT_CURVE)))

    def loss(curve: Array) -> float:
        logits = curve.astype(np.float32) @ terms
        penalty = np.square(curve - default).sum() / 2
        return float((np.logaddexp(0, logits) - marks * logits).sum(dtype=float) + penalty)

    curve, least = default, loss(default)
    while True:
        chances = _sigmoid(curve.astype(np.float32) @ terms)
        hessian = (terms * (chances * (1 - chances))) @ terms.T + np.eye(len(terms))
        step = np.linalg.solve(hessian, terms @ (chances - marks) + curve - default)
        while (found := loss(curve - step)) > least:
            step /= 2
        if not found < least - 0.01:
            return curve, least
        curve, least = curve - step, found


def _grid(version: Version) -> list[SolveOptions]:
    asked = version.solve
    if asked.method != AUTO:
        return [asked]
    method, alphas = ("zhou", (0.8,)) if LabelState.of(version).prior else ("poisson", _ALPHAS)
    alphas = alphas if version.searches_alpha else (asked.alpha,)
    return [replace(asked, method=method, alpha=alpha) for alpha in alphas]


def _affordable_columns(version: Version, given: GivenLabels) -> int:
    """Return how many columns one α may solve, so that the trials cost little beside the fit."""
    columns = int(np.clip(_TRIAL_WORK // max(1, entry_count(version)), 16, 256))
    return max(columns, len(given.classes) // 8)


def _sampled(given: GivenLabels, columns: int) -> GivenLabels:
    """Of more tags than `columns`, keep some of every size, and merge the others into the last."""
    tags, kept = len(given.classes), np.arange(columns - 1)
    if tags <= columns:
        return given
    by_size, numbers = np.argsort(given.counts(), kind="stable"), np.full(tags, len(kept))
    numbers[by_size[((kept + 0.5) * tags / len(kept)).astype(int)]] = kept
    return replace(given, columns=numbers[given.columns], classes=range(columns))


def _with_inputs(work: Work, version: Version) -> Version:
    if version.source == "edges" and not version.column(Field.SPECTRUM):
        version = spectrum.with_spectrum(work, version)
    return inputs.with_inputs(work, version)


def _marks(given: GivenLabels) -> tuple[Array, Array]:
    """Return the labelled slots, and whether each has each tag."""
    slots, rows = np.unique(given.slots, return_inverse=True)
    marks = np.zeros((len(slots), len(given.classes)), bool)
    marks[rows, given.columns] = True
    return slots, marks


def _sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-30, 30))))
