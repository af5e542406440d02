"""Positive or not, for each unlabelled row, by PU learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.errors import InputError, OptionError, StoreError, warn
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, find, from_numbers, from_texts, show, take_ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Answers, Facts, Method, RecordBatch, Verdict, as_table
from dist_lp.methods.pu.split import known_slots, stand_in_ids
from dist_lp.model.nodes import ids_at, input_order
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.results import REMOVED, Status

_POSITIVE, _NEGATIVE = ("1", "true", "True"), ("0", "false", "False", "-1")


class Positives(Method):
    """The answers are `labels` and `scores`, and `known` for the rows that an export leaves out."""

    holds_out_in_store = classes_in_order = True
    report_template = "positives.html"

    @property
    def class_names(self) -> Sequence[str]:
        return "known positive", "found positive", "negative"

    def check(self, options: ExportOptions) -> None:
        if options.min_confidence:
            raise OptionError(
                "A PU export has id,label,score, and takes no --min-confidence. Filter it by "
                "score, or take the best rows with --top."
            )
        if options.scores:
            warn("--scores has no effect on a PU store, whose one score is always given.")

    def exported(self) -> Array:
        order = input_order(self.version)
        return order[~np.isin(order, known_slots(self.version))]

    def given_labels(self) -> tuple[Array, Ids]:
        slots = known_slots(self.version)
        return slots, from_numbers(np.ones(len(slots), np.int64))

    def listed(self, options: ExportOptions) -> Array | None:
        return self._best_first()[: options.top] if options.top else None

    def _best_first(self) -> Array:
        slots = self.exported()
        labels, scores = (self.version.column(name).whole()[slots] for name in ("label", "score"))
        return slots[np.lexsort((-labels, -scores))]

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        known = np.isin(rows.read("rank"), self.version.array("positives"))
        return {"labels": rows.read("label"), "scores": rows.read("score"), "known": known}

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        rows = ~answers["known"]
        labels = from_numbers(answers["labels"][rows].astype(np.int64))
        scores = from_numbers(answers["scores"][rows].astype(np.float32))
        return as_table({"id": take_ids(ids, rows), "label": labels, "score": scores})

    def table_at(self, slots: Array, options: ExportOptions) -> RecordBatch:
        """A known positive that is asked for by its id has label 1 and score 1."""
        answers = self.answers(Selection(self.version, slots), options)
        answers["known"] = np.zeros(len(slots), bool)
        return self.table(ids_at(self.version, slots), answers)

    def verdict(self, rows: Selection) -> Verdict:
        labels, scores, known = self.answers(rows, ExportOptions()).values()
        statuses = np.where(known, Status.GIVEN, Status.CERTAIN)
        statuses[rows.read("rank") < 0] = REMOVED
        return Verdict(np.where(known, 0, 2 - labels), scores, statuses)

    def doubt(self, rows: Selection) -> Array:
        labels, scores, known = self.answers(rows, ExportOptions()).values()
        return np.where(known | (rows.read("rank") < 0), np.nan, np.abs(labels - scores))

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        from dist_lp.methods.pu.predict import predict

        if options.scores or options.top:
            raise OptionError("A PU store predicts id,label,score. Leave out --scores and --top.")
        labels, scores = predict(work, self.version, features)
        return {"labels": labels, "scores": scores, "known": np.zeros(len(labels), bool)}

    def held_out(self, work: Work, folds: int) -> Facts:
        from dist_lp.methods.pu.evaluation import held_out

        return held_out(work, self.version)

    def against(self, slots: Array, truth: Ids) -> Facts:
        from dist_lp.methods.pu.evaluation import against

        codes = find(from_texts(_POSITIVE + _NEGATIVE), truth.cast(TEXT))
        if (codes < 0).any():
            others = show(take_ids(truth, codes < 0).unique())
            raise InputError(f"The truth has the labels {others}. Write 1 for positive, 0 for not.")
        rows = Selection(self.version, slots)
        labels, scores, known = self.answers(rows, ExportOptions()).values()
        if known.all():
            raise InputError("No id of the truth is an unlabelled row. Give the truth of some.")
        return against(codes[~known] < len(_POSITIVE), labels[~known] == 1, scores[~known])

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """Give a node's rank, the known positives behind it, and a path to the first of them."""
        from dist_lp.methods.pu.walks import page_rank_parts, shortest_path

        version, known = self.version, known_slots(self.version)
        if version.source != "edges":
            raise StoreError("`explain` follows edges, and this store was made without --edges.")
        shares = page_rank_parts(work, version, known, slot)
        listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
        path = shortest_path(version, slot, known[listed[0]]) if len(listed) else []
        [places] = np.nonzero(self._best_first() == slot)
        sources = zip(ids_at(version, known[listed]).to_pylist(), shares[listed], strict=True)
        return {
            "rank": int(places[0]) + 1 if len(places) else None,
            "contributions": [{"id": node, "share": float(share)} for node, share in sources],
            "path": ids_at(version, np.array(path, np.int64)).to_pylist(),
        }

    def suspects(self, work: Work, count: int, folds: int) -> list[Facts]:
        from dist_lp.methods.pu.predict import doubts_of

        version, slots = self.version, known_slots(self.version)
        if version.array_names("apart"):
            raise StoreError(
                "`suspects` compares each known positive with the rows around it, and these "
                "positives have columns of their own. Give both kinds of rows the same columns."
            )
        doubts = doubts_of(work, version, slots)
        listed = np.argsort(-doubts, kind="stable")[:count]
        names = _names(version, slots)
        return [{"id": names[i], "label": 1, "rival": 0, "doubt": float(doubts[i])} for i in listed]

    def suggest(self, work: Work, count: int) -> Array:
        from dist_lp.propagation.coverage import cover

        version, known = self.version, known_slots(self.version)
        if not version.pu.propagates:
            raise StoreError(
                f"`suggest` needs a graph and graded scores, and --method {version.pu.method} "
                "stores neither. Run `dist-lp recompute STORE --method auto` first."
            )
        doubt = np.concatenate([self.doubt(Selection.of_block(version, b)) for b in version.blocks])
        return cover(work, version, doubt, known, count)


def _names(version: Version, known: Array) -> list[Any]:
    """Return the known positives' ids. The rows of a table of positives go by their numbers there.

    Once an update has made positives of nodes too, those numbers are set apart from the ids.
    """
    if version.shares_ids:
        return list(range(len(known)))
    ids = ids_at(version, known)
    rows = find(stand_in_ids(version.slots), ids)
    if (rows >= 0).all() or (rows < 0).all():
        return list(ids.to_pylist() if rows[0] < 0 else rows.tolist())
    texts = zip(ids.cast(TEXT).to_pylist(), rows, strict=True)
    return [node if row < 0 else f"positives:{row}" for node, row in texts]
