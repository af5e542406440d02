"""Several labels for each node, ranked by score: --multi-label."""

from dataclasses import replace

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.errors import OptionError
from dist_lp.ids import Ids, from_numbers, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Answers, Facts, RecordBatch, Verdict, as_table, labels_of
from dist_lp.methods.classes import Classes, reached_only
from dist_lp.model.selection import Selection

DEFAULT_TOP = 3


class Tags(Classes):
    """An export has a row for each of a node's best labels, or one empty row if it is unreached."""

    has_one_class = False
    compared = "label", ExportOptions(top=1)
    confidence_name = "best score"

    def check(self, options: ExportOptions) -> None:
        if options.scores or options.proof or options.min_confidence:
            raise OptionError(
                "A multi-label export has id,label,score. Choose its size with --top."
            )

    def top(self, options: ExportOptions) -> int:
        wanted = options.top or self.version.solve.keep_top or DEFAULT_TOP
        return super().top(replace(options, top=wanted))

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        best = reached_only(answers)
        pairs = np.nonzero((best >= 0) | (np.arange(best.shape[1]) == 0))
        labels = labels_of(self.version.classes, best[pairs])
        scores = from_numbers(answers["shares"][pairs])
        return as_table({"id": take_ids(ids, pairs[0]), "label": labels, "score": scores})

    def counted(self, rows: Selection) -> Verdict:
        """A node counts under its best label, with that label's score."""
        answers = self.answers(rows, ExportOptions(top=1))
        return Verdict(reached_only(answers)[:, 0], answers["shares"][:, 0], answers["statuses"])

    def guesses(self, count: int, block: int) -> Array:
        rows = Selection.of_block(self.version, block)
        return reached_only(self.answers(rows, ExportOptions(top=count)))

    def describe(self, slots: Array) -> list[Facts]:
        return Classes(self.version).describe(slots)
