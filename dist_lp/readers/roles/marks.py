"""Marks that say which rows are known positives, such as 1 and 0, or yes and no."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.ids import TEXT, Ids, from_texts, is_blank, normalise, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.cells import Cells, is_in
from dist_lp.readers.roles.resolver import Columns

_YES, _NO = ("1", "+1", "true", "yes"), ("0", "-1", "false", "no")
# Beside a column of ids, these are marks too. Alone, they could be ids.
_POSITIVE = (*_YES, "y", "pos", "positive")
_OTHER = (*_NO, "n", "neg", "negative", "unlabelled", "unlabeled")
_HEADERS = (*names.LABEL, "positive", "ispositive", "known", "labelled", "labeled")


class Candidate(NamedTuple):
    column: int
    certain: bool


def mark_candidates(columns: Columns) -> Iterator[Candidate]:
    """Yield the columns beside the ids that hold marks, or may."""
    table = columns.table
    ids = next(c for c in (columns["id"], table.index, table.unnamed_index, 0) if c is not None)
    free, headed = table.others(ids, *columns.taken), table.usual(_HEADERS, [ids])
    for column in free[:30] if headed is None else [headed]:
        cells = _spelled(from_texts(c for c in table.head(column) if not names.is_missing(c)))
        share = is_in(cells, (*_POSITIVE, *_OTHER)).sum() / max(len(cells), 1)
        certain = (column == headed and share > 0.5) or (len(free) == 1 and share == 1)
        if certain or (len(cells.unique()) > 1 and (column == headed or share == 1)):
            yield Candidate(column, certain)


def yes_or_no(values: Ids) -> Array | None:
    """Return where the values mean yes, if all of them mean yes or no."""
    if not len(values) or len(pc.unique(values[:100])) > 3:
        return None
    texts = _spelled(values)
    yes = is_in(texts, _YES)
    return yes if (yes | is_in(texts, _NO)).all() else None


def marked_rows(cells: Cells) -> Array:
    filled = np.flatnonzero(~is_blank(cells.values))
    texts, marked = _spelled(normalise(take_ids(cells.values, filled))), np.zeros(len(cells), bool)
    marked[filled] = is_in(texts, _POSITIVE)
    if not (known := is_in(texts, [*_POSITIVE, *_OTHER, *names.MISSING])).all():
        row = filled[known.argmin()]
        raise InputError(
            f"{cells.where(row)} holds {cells.shown(row)}. Mark a positive 1, and others 0."
        )
    return marked


def _spelled(values: Ids) -> Ids:
    """Spell `True`, `1.0` and `1.0e+00` as `_YES` and `_NO` do."""
    texts = pc.utf8_lower(values.cast(TEXT))
    return pc.replace_substring_regex(texts, r"^([-+]?[01])([.,]0*)?(e[-+]?0+)?$", r"\1")
