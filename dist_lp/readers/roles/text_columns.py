"""The text columns of a table of features, as one text for each row."""

from typing import TypeAlias

import pyarrow.compute as pc

from dist_lp.ids import Ids, from_texts
from dist_lp.readers.cells import Cells, spelled
from dist_lp.readers.row_values import RowValues

LONGEST = 32_000  # characters: more than an embedder reads, and what a spreadsheet's cell holds


Texts: TypeAlias = RowValues


def row_texts(columns: list[Cells]) -> Ids:
    """Return a chunk's texts, with each column on a line of its own."""
    lines = pc.binary_join_element_wise(*map(spelled, columns), from_texts(["\n"])[0])
    return pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(lines), 0, LONGEST)
