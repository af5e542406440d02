"""Sheets for a person to fill in: `suggest --out` and `export --review`."""

from functools import partial

import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, as_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts, Method, RecordBatch, as_table
from dist_lp.model.selection import Selection
from dist_lp.model.texts import text_parts, texts_of
from dist_lp.model.version import Version

_GUESSES = 3


def with_texts(version: Version, records: list[Facts]) -> list[Facts]:
    """Add each record's text, by its id, if the version keeps texts."""
    if not records or not text_parts(version):
        return records
    texts = texts_of(version, as_ids([record["id"] for record in records])).to_pylist()
    return [record | {"text": text} for record, text in zip(records, texts, strict=True)]


def sheet(target: Method, slots: Array, top: int | None = None) -> RecordBatch:
    """Return each node's id, text, empty label and guesses, which `--add-labels` reads back."""
    guesses = target.sheet_columns(slots, top or _GUESSES)
    columns: Facts = {name: guesses.pop(name) for name in ("id", "side") if name in guesses}
    if text_parts(target.version):
        columns["text"] = texts_of(target.version, columns["id"])
    columns["label"] = pa.nulls(len(slots), TEXT)
    return as_table(columns | guesses)


def review_queue(work: Work, target: Method, count: int, options: ExportOptions) -> RecordBatch:
    """Return a sheet of the `count` answers that are most in doubt, the worst first."""
    if options.scores or options.min_confidence:
        raise OptionError("--review writes guesses. Leave out --scores and --min-confidence.")
    if target.confidence_name is None:
        raise OptionError(
            "Every number's interval is equally wide, so none is more in doubt. For the nodes "
            "that are most worth measuring, use `dist-lp suggest --out`."
        )
    found = work.map("statuses", partial(_most_doubted, target, count), target.version.blocks)
    slots, doubts, ranks = map(np.concatenate, zip(*found, strict=True))
    return sheet(target, slots[np.lexsort((ranks, -doubts))[:count]], options.top)


def _most_doubted(target: Method, count: int, block: int) -> tuple[Array, Array, Array]:
    rows = Selection.of_block(target.version, block)
    doubts, ranks = target.doubt(rows), rows.read("rank")
    worst = np.lexsort((ranks, -doubts))[:count]
    worst = worst[~np.isnan(doubts[worst])]
    return target.version.span(block).start + worst, doubts[worst], ranks[worst]
