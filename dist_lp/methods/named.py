"""One class for each text, from --class-names, until the labels do better without them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dist_lp.config.class_names import as_words
from dist_lp.config.propagation import AUTO
from dist_lp.errors import OptionError, note
from dist_lp.evaluation.accuracy import accuracy_facts
from dist_lp.evaluation.holdout import HoldOut, Trial, can_hold_out
from dist_lp.execution.plan import Shape
from dist_lp.execution.work import Work
from dist_lp.ids import from_texts
from dist_lp.kernels.arrays import Array
from dist_lp.learning.choice import choose
from dist_lp.learning.inputs import QueryInputs, StoredInputs, sample_slots, with_inputs
from dist_lp.learning.names import Directions, NameModel, positions, try_names
from dist_lp.methods.base import Facts, Fitted
from dist_lp.methods.blended import Blended
from dist_lp.methods.given import label_names, make_given
from dist_lp.methods.unlabelled import FIRST_STEP, Awaiting
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Calibration
from dist_lp.readers.table import RowAccount
from dist_lp.solvers.calibration import confidence, fit_curve
from dist_lp.text.embedding import embedder_bytes, vectors_of
from dist_lp.text.weighing import Weighing

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs, Read
    from dist_lp.readers.reader import Reader

_PREFIX = "names_"
_SAMPLE, _SAMPLE_ROW_BYTES = 10_000, 8000
_ENOUGH_A_CLASS = 5  # labels, beside which a name says nothing new
_LEAST_TO_MEASURE = 20  # labels
_MOST_UNTESTED = 0.1  # of the nodes, for an accuracy to be given


class Named(Awaiting, Blended):
    """Its classes are the names and the labels. The arrays `names_*` have a row for each."""

    @cached_property
    def blend(self) -> NameModel:  # type: ignore[override]
        return NameModel(self.version)

    def with_options(self, options: Mapping[str, Any]) -> Version:
        if options.get("method", AUTO) != AUTO:
            raise OptionError(
                "The store answers from its --class-names, and so has no method to name or tune. "
                "Add labels until they take over, or fit again without the names."
            )
        return super().with_options(options)

    def read(self, reader: "Reader", inputs: "Inputs") -> "Read":
        read = super().read(reader, inputs)
        if read.features is None or read.features.texts is None or read.prior is not None:
            raise _needs_texts()
        if inputs.names_file is not None:
            path, count = str(inputs.names_file), len(self.version.solve.class_names or ())
            reader.accounts.append(
                RowAccount(path, "class names", count, location=os.path.realpath(path))
            )
        return read

    def with_needs(self, shape: Shape) -> Shape:
        shape, embedder = super().with_needs(shape), self.version.embedder
        size = embedder_bytes(embedder) if embedder.name else 0
        return replace(shape, loaded_later=shape.loaded_later + size)

    def fit(self, work: Work, given: GivenLabels) -> Fitted:
        if not self.version.embedder.name or self.prior_classes:
            raise _needs_texts()
        names = {as_words(name): name for name in self.version.solve.class_names or ()}
        plain = make_given(given.slots, label_names(given), given.weights)
        labelled = {as_words(str(label)) for label in plain.classes}
        lacking = [name for words, name in names.items() if words not in labelled]
        successor = self.on(self.version.without_arrays(_PREFIX))
        if not lacking and plain.counts().min() >= _ENOUGH_A_CLASS:
            return successor.hand_over(work, plain)
        given = make_given(plain.slots, label_names(plain), plain.weights, from_texts(lacking))
        version = with_inputs(work, self.with_labels(work, given))
        rows = _name_rows(work, version, [as_words(str(label)) for label in given.classes])
        rows[[as_words(str(label)) not in names for label in given.classes]] = 0
        version = version.with_arrays(work.draft, names_rows=rows)

        sample = _sample(work, version)
        nodes = StoredInputs(Selection(version, given.slots))
        labelled_at = positions(nodes) if len(given.slots) else rows[:0]
        found = Directions.fit(rows, labelled_at, given, positions(sample))
        version = version.with_arrays(
            work.draft, names_anchors=found.anchors, names_centres=found.centres
        )
        calibration: Calibration | None = Calibration()
        if can_hold_out(plain):
            held = HoldOut.of_fit(work, version, given)
            calibration = _compared(held, plain, found, sample)
        if calibration is None:
            if lacking:
                note(f"The labels have taken over. {len(lacking):,} named classes have none yet.")
            return successor.hand_over(work, plain)
        method = self.on(calibration.on(version))
        return method.version, method._facts(work, len(lacking))

    def _facts(self, work: Work, lacking: int) -> Facts:
        if lacking:
            count = len(self.given.classes)
            note(f"Only names stand for {lacking:,} of the {count:,} classes. {FIRST_STEP}")
        facts = self.facts(self.count_unreached(work))
        return accuracy_facts(self.version) | facts | {"chosen": "class names"}

    def trial(self, held: HoldOut) -> Trial:
        """Another version's hold-out, as of `evaluate --baseline`, may have other classes."""
        stored = dict(zip(self.classes, self.version.array("names_rows"), strict=True))
        blank = np.zeros_like(next(iter(stored.values())))
        rows = np.array([stored.get(label, blank) for label in held.given.classes])
        return try_names(held, rows, positions(_sample(held.work, self.version)))[0]

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        [chances], _ = self.blend.estimates(Selection(self.version, np.array([slot])))
        listed = self.by_chance(chances)
        return {"scores": [], "contributions": [], "probabilities": listed, "members": []}


def _needs_texts() -> OptionError:
    return OptionError(
        "--class-names are compared with texts. Give --features with a --text-column, and no "
        "--prior-scores."
    )


def _name_rows(work: Work, version: Version, texts: list[str]) -> Array:
    """Return the models' view of some texts, as of rows whose other columns are at their means."""
    weighing = Weighing.load(version)
    rows = weighing.text_rows(vectors_of(work, version, texts))
    others = version.column(Field.FEATURES).width - rows.shape[1]
    rows = np.pad(rows, ((0, 0), (others, 0))).astype(np.float32)
    return QueryInputs.of(work, version, rows).own.copy()


def _sample(work: Work, version: Version) -> StoredInputs:
    count = min(_SAMPLE, work.plan.room // _SAMPLE_ROW_BYTES)
    return StoredInputs(Selection(version, sample_slots(work, version, count)))


def _compared(
    held: HoldOut, plain: GivenLabels, found: Directions, sample: StoredInputs
) -> Calibration | None:
    """Return how the names do on held-out labels, or None unless they clearly help.

    The labels may all be of a few classes. They then say nothing of a share of the nodes, on which
    labels alone are always wrong, and names about as often right as on the labelled classes.
    """
    given, names, around = held.given, held.version.array("names_rows"), positions(sample)
    trial, support = try_names(held, names, around)
    classes, has_no_label = found.logits(around).argmax(axis=1), given.counts() == 0
    untested = max(0.0, has_no_label[classes].mean() - has_no_label[trial.answers].mean())

    alone = Directions.fit(names, names[:0], given.take(held.entries[:0]), around)
    nodes = StoredInputs(Selection(held.version, given.slots[held.entries]))
    hits = np.count_nonzero(alone.logits(positions(nodes)).argmax(axis=1) == held.truth)
    version = plain.write(held.work.draft, held.version)
    version = replace(version, solve=replace(version.solve, method=AUTO))
    gain, error = trial.gain(choose(replace(held, version=version, given=plain))[1])
    if (1 - untested) * (gain - error) + untested * (hits + 1) / (len(nodes.own) + 2) <= 0:
        return None
    if len(held.entries) < _LEAST_TO_MEASURE or untested > _MOST_UNTESTED:
        return Calibration()
    correct = trial.losses == 0
    curve = fit_curve(support, correct)
    is_free = ~np.isin(sample.rows.slots, given.slots)
    of_nodes = found.support(sample.own, classes)[is_free] if is_free.any() else support
    accuracy = float(confidence(of_nodes, curve).mean())  # the labelled rows may be the hard ones
    return Calibration(curve, len(correct), accuracy, held.baseline)
