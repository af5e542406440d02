"""Positive or not, for each unlabelled row, by PU learning."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.config.fields import flag
from dist_lp.config.propagation import GraphOptions
from dist_lp.config.pu import PUOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, OptionError, StoreError, note
from dist_lp.execution.plan import RESERVE, MemoryPlan, Shape
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, from_numbers, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import stack
from dist_lp.methods.base import (
    SEEN_BY_MODELS,
    Answers,
    Facts,
    Fitted,
    Method,
    RecordBatch,
    Verdict,
    as_table,
    labels_of,
    model_input_bytes,
)
from dist_lp.methods.pu.ranking import Ranking
from dist_lp.methods.pu.split import (
    EXTERNAL,
    UNLABELLED,
    VACANT,
    PUState,
    Split,
    marks_at,
    stand_in_row,
    stored_given,
)
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.results import REMOVED, Status

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs, Read
    from dist_lp.readers.reader import Labels, Reader
    from dist_lp.readers.roles.nodes import Nodes

_RESERVE = RESERVE + 70_000_000  # POT and scikit-learn are loaded too
_ROW_BYTES = 40  # a row's rank, vote, shard, share and scores
_KINDS = ("negatives", "positives")  # by their marks


class Positives(Method):
    """The answers are `labels`, `scores` and `marks`. An export leaves out the rows marked 1."""

    holds_out_in_store = classes_in_order = True
    command, label_kind = "pu", "positives"
    noun = "known positives"
    adding = "add_positives", "add_negatives", "add_labels"
    removing = "remove_positives", "remove_negatives", "remove_labels"
    input_arrays = (EXTERNAL,)
    report_template = "positives.html"

    @cached_property
    def _options(self) -> PUOptions:
        return PUState.of(self.version).options

    def scale_for(self, schema: FeatureSchema) -> str:
        """Texts are weighed against the other columns as they are read. Scaling would undo that."""
        if schema.text_columns and PUState.of(self.version).asked.scale is None:
            return "none"
        return super().scale_for(schema)

    def with_options(self, options: Mapping[str, Any]) -> Version:
        """The options that are not given follow `--method`."""
        version, on_edges = self.version, self.version.source == "edges"
        asked = PUState.of(version).asked.changed(options)
        if on_edges and not asked.propagates:
            raise OptionError(
                f"--method {asked.method} compares rows of features, and takes no --edges. "
                "Leave out --method, or --edges."
            )
        if version.array_names(EXTERNAL) and asked.method != "gw":
            raise OptionError(
                "The store's positives have columns of their own, which only --method gw can use. "
                "For another method, run `dist-lp pu` again."
            )
        if unused := [flag(name) for name in asked.unused(on_edges) if name in options]:
            cause = "--edges" if on_edges else f"--method {asked.method}"
            raise OptionError(
                f"With {cause}, these mean nothing: {', '.join(unused)}. Leave them out."
            )
        return PUState.put(
            replace(version, graph=asked.graph()), asked=asked, options=asked.settled()
        )

    def read(self, reader: "Reader", inputs: "Inputs") -> "Read":
        from dist_lp.methods.pu.inputs import read_known, read_two_tables, with_negatives
        from dist_lp.readers.inputs import read_inputs

        graph = self.version.graph
        if inputs.positives is not None:
            read = read_two_tables(reader, inputs, graph, self._options.method == "gw")
            if inputs.negatives is None:
                return read
            return with_negatives(reader, read, inputs.negatives)
        for_edges = GraphOptions(seed=graph.seed)  # the method's k is for rows of features
        read = read_inputs(
            reader, inputs, for_edges, None, partial(read_known, reader, inputs.negatives)
        )
        return replace(read, graph=graph)

    @property
    def keeps_inputs(self) -> bool:
        return self._options.method != "gw" and not self.version.reading.distances

    @property
    def needs_graph(self) -> bool:
        return self._options.propagates

    def row_bytes(self, read: "Read") -> int:
        return _ROW_BYTES + (model_input_bytes(read) if read.described else 0)

    def with_needs(self, shape: Shape) -> Shape:
        return replace(shape, reserve=_RESERVE)

    def check_plan(self, plan: MemoryPlan, read: "Read") -> None:
        from dist_lp.methods.pu.shards import Sharding

        rows, known = read.features, len(read.positions)
        if read.external is not None:
            plan.require(8 * read.external.nbytes, "Holding the positives for --method gw")
        if rows is not None and not read.described and self._options.method != "knn":
            counts = max(rows.rows - known, 1), max(known, 1)
            Sharding.plan(plan, self._options, counts, rows.nbytes // rows.rows)

    def without_results(self) -> Version:
        version = self.version.without_columns(*owned_by(Owner.PU))
        if version.source == "edges":
            version = version.without_columns(Field.POINTS, *owned_by(Owner.MODEL_INPUTS))
        version = version.without_arrays("forest_").without_arrays("shards")
        return PUState.put(version, forest_ratio=0.0)

    def with_own_inputs(self, work: Work, read: "Read") -> Version:
        version = replace(self.version, own_table=read.own_table)
        if read.external is None:
            return version
        rows = stack(list(read.external.batches(2**16)))
        return version.with_arrays(work.draft, **{EXTERNAL: rows})

    def fit(self, work: Work, given: GivenLabels) -> Fitted:
        from dist_lp.methods.pu.scoring import label_rows

        return label_rows(work, self.version, given)

    @cached_property
    def given(self) -> GivenLabels:
        return stored_given(self.version)

    def check_changes(self, names: Collection[str]) -> None:
        of_positives = {"add_positives", "remove_positives", "add_labels"}
        if self.version.array_names(EXTERNAL) and of_positives & set(names):
            raise OptionError(
                "The store's positives have columns of their own, so no row can join them. To "
                "change them, run `dist-lp pu` again."
            )
        if self.version.reading.distances and "add_edges" in names:
            raise OptionError(
                "A PU store does not keep the scale by which its --distances became weights, so it "
                "takes no --add-edges. Run `dist-lp pu` again on all the edges."
            )

    def check_removed(self, name: str, slots: Array) -> None:
        marks = marks_at(self.given, Selection(self.version, slots))
        for mark, kind in enumerate(_KINDS):
            if name not in (f"remove_{kind}", "remove_labels") and (marks == mark).any():
                ids = show(ids_at(self.version, slots[marks == mark]))
                raise InputError(
                    f"{flag(name)} has known {kind}: {ids}. Give those to --remove-{kind}."
                )

    def read_added(self, reader: "Reader", sources: Mapping[str, Any], order: "Nodes") -> "Labels":
        from dist_lp.methods.pu.inputs import read_changes

        return read_changes(reader, sources, order)

    def update(self, work: Work, base: Version, given: GivenLabels, named: Array) -> Fitted:
        from dist_lp.methods.pu.scoring import label_rows

        version = self.version
        if version.source == "edges" and version.changed_blocks(base, SEEN_BY_MODELS):
            version = version.without_columns(Field.POINTS, Field.VOTE)
        return label_rows(work, version, given, base)

    def label_counts(self, given: GivenLabels, labelled: Array) -> dict[str, int]:
        counts = {}
        for mark, kind in enumerate(_KINDS):
            old, new = (
                known.slots[np.take(known.classes, known.columns) == mark]
                for known in (self.given, given)
            )
            counts[f"{kind}_added"] = len(np.setdiff1d(new, old))
            counts[f"{kind}_removed"] = len(np.setdiff1d(old, new))
        return counts

    @property
    def verdict_names(self) -> Sequence[str]:
        rest = "ranked" if self._ranks_only else "negative"
        return "known positive", "found positive", rest, "known negative"

    @property
    def _ranks_only(self) -> bool:
        return self.version.summary["prior"] is None

    def check(self, options: ExportOptions) -> None:
        if options.min_confidence or options.proof:
            raise OptionError(
                "A PU export has id,label,score, and takes no --min-confidence or --proof. Filter "
                "it by score, or take the best rows with --top."
            )
        if options.scores:
            raise OptionError(
                "A PU store has one score, which is always given. Leave out --scores."
            )

    def unexported(self) -> Array:
        return self._positives

    def listed(self, options: ExportOptions, work: Work | None = None) -> Array | None:
        return self._ranking.first(options.top, work) if options.top else None

    @property
    def _positives(self) -> Array:
        return np.asarray(self.given.slots[self.given.columns == 1])

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.version, self.given, _stored_keys)

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        """Where the prior is unknown, `--top` says how many rows are labelled 1."""
        labels, marks = rows.read(Field.LABEL), marks_at(self.given, rows)
        if options.top:
            labels = np.where(labels == UNLABELLED, 1, labels)
        return {"labels": labels, "scores": rows.read(Field.SCORE), "marks": marks}

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        rows = answers["marks"] != 1
        labels = labels_of([0, 1], answers["labels"][rows].astype(np.int8))
        scores = from_numbers(answers["scores"][rows].astype(np.float32))
        return as_table({"id": take_ids(ids, rows), "label": labels, "score": scores})

    def table_at(self, slots: Array, options: ExportOptions) -> RecordBatch:
        """A known positive that is asked for by its id has label 1 and score 1."""
        if options.top and len(slots):
            raise OptionError("In a PU store, --top picks the rows of an export. Leave it out.")
        answers = self.answers(Selection(self.version, slots), options)
        answers["marks"] = np.full(len(slots), UNLABELLED)
        return self.table(ids_at(self.version, slots), answers)

    def verdict(self, rows: Selection) -> Verdict:
        labels, scores, marks = self.answers(rows, ExportOptions()).values()
        statuses = np.where(marks == UNLABELLED, Status.PREDICTED, Status.GIVEN)
        statuses[marks == VACANT] = REMOVED
        classes = np.select([marks == 1, marks == 0, labels == 1], [0, 3, 1], 2)
        return Verdict(classes, scores, statuses)

    def doubt(self, rows: Selection) -> Array:
        """Without labels, the best rows are those most worth checking."""
        labels, scores, marks = self.answers(rows, ExportOptions()).values()
        return np.where(marks == UNLABELLED, np.where(labels == 1, 1 - scores, scores), np.nan)

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        from dist_lp.methods.pu.explain import predict

        if options.scores or options.top:
            raise OptionError("A PU store predicts id,label,score. Leave out --scores and --top.")
        labels, scores = predict(work, self.version, features)
        return {"labels": labels, "scores": scores, "marks": np.full(len(labels), UNLABELLED)}

    def held_out(self, work: Work, folds: int | None) -> Facts:
        from dist_lp.methods.pu.evaluation import held_out

        _note_folds(folds)
        return held_out(work, self.version, self.given)

    def against(self, slots: Array, truth: Ids) -> Facts:
        from dist_lp.methods.pu.evaluation import against
        from dist_lp.readers.roles.meaning import as_marks

        marked, truth = as_marks("the truth", truth)
        positive, rows = to_numbers(truth) == 1, Selection(self.version, slots[marked])
        labels, scores, marks = self.answers(rows, ExportOptions()).values()
        if not (is_open := marks == UNLABELLED).any():
            raise InputError("No id of the truth is an unlabelled row. Give the truth of some.")
        return against(positive[is_open], labels[is_open], scores[is_open])

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """Give a node's rank, the known positives behind it, and a path to the first of them."""
        from dist_lp.methods.pu.explain import sources
        from dist_lp.methods.pu.walks import shortest_path

        version, known = self.version, self._positives
        listed, measures = sources(work, version, known, slot, count)
        path, rank, row = [], None, Selection(version, np.array([slot]))
        if len(listed) and self.needs_graph:
            path = work.runtime.call(shortest_path, version, slot, known[listed[0]])
        if marks_at(self.given, row) == UNLABELLED:
            rank = 1 + self._ranking.count_ahead(work, self._ranking.keys_of(row)[0])
        named = zip(_names(version, known, listed), measures, strict=True)
        return {
            "rank": rank,
            "contributions": [{"id": name, **own} for name, own in named],
            "path": _names(version, np.array(path, int), np.arange(len(path))),
        }

    def deciding_columns(self, work: Work, slot: int) -> list[Facts]:
        from dist_lp.methods.pu.explain import columns

        return columns(work, self.version, slot)

    def suspects(self, work: Work, count: int, folds: int | None) -> list[Facts]:
        from dist_lp.methods.pu.explain import doubts_of

        version = self.version
        if version.array_names(EXTERNAL):
            raise StoreError(
                "`suspects` compares each known positive with the rows around it, and these "
                "positives have columns of their own. Give both kinds of rows the same columns."
            )
        _note_folds(folds)
        split = Split.of(work, version, self.given)
        doubts = doubts_of(work, version, split)
        listed = np.lexsort((split.known["rank"], -doubts))[:count]
        named = zip(_names(version, split.known["slot"], listed), doubts[listed], strict=True)
        return [{"id": name, "label": 1, "rival": 0, "doubt": float(own)} for name, own in named]

    def suggest(self, work: Work, count: int) -> Array:
        from dist_lp.methods.suggestions import suggest

        version = self.version
        if self._ranks_only:
            return self._ranking.first(count, work)
        if not self._options.propagates:
            raise StoreError(
                f"`suggest` needs a graph and graded scores, and --method {self._options.method} "
                "stores neither. Run `dist-lp recompute STORE --method auto` first."
            )
        return suggest(work, version, self.given, self.doubt, count, random_rows=False)


def _stored_keys(rows: Selection) -> list[Array]:
    return [rows.read(Field.SCORE), rows.read(Field.LABEL), -rows.read(Field.RANK)]


def _note_folds(folds: int | None) -> None:
    if folds not in (5, None):
        note("--folds has no effect: known positives are always held out in fifths.")


def _names(version: Version, slots: Array, listed: Array) -> list[Any]:
    """Return the ids at `slots[listed]`. Rows of a table of positives go by their numbers there.

    Where `slots` has both, those numbers are set apart from the ids.
    """
    if not version.own_table:
        return list(ids_at(version, slots[listed]).to_pylist())
    ids = ids_at(version, slots).to_pylist()
    rows = [stand_in_row(node) for node in ids]
    if None not in rows:
        return [rows[place] for place in listed]
    if set(rows) == {None}:
        return [ids[place] for place in listed]
    return [str(ids[at]) if rows[at] is None else f"positives:{rows[at]}" for at in listed]
