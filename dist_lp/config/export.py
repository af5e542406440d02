"""Options of an export."""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.fields import Options, count, option, real, switch
from dist_lp.errors import OptionError

_FORCE = "Write even over an input, or over a sheet with labels that the store lacks."


def share(value: Any) -> float:
    if not 0 <= real(value) <= 1:
        raise ValueError("a number from 0 to 1")
    return real(value)


@dataclass(frozen=True)
class ExportOptions(Options):
    scores: bool = option(False, "Add a column of F for each class.", parse=switch)
    top: int | None = option(
        None, "Give each node's N best labels; in a PU export, the N best rows.", parse=count
    )
    min_confidence: float | None = option(
        None, "Leave out labels below this confidence. For tags, it replaces the cut.", parse=share
    )
    proof: bool = option(
        False, "Add the column `proved`: more sweeps could not change the label.", parse=switch
    )
    spreadsheet: bool = option(
        True,
        "In CSV and TSV, escape text that a spreadsheet would run. On by default.",
        parse=switch,
    )


@dataclass(frozen=True)
class OutputOptions(ExportOptions):
    """Options of an export to a file."""

    join: Any = option(None, "Add this table's other columns, matched by id.", parse=lambda x: x)
    review: int | None = option(
        None, "Write only the N least confident rows, as a sheet to fill in.", parse=count
    )
    matrices: bool = option(False, "Add F, Y and W as arrays to a .zarr export.", parse=switch)
    force: bool = option(False, _FORCE, parse=switch)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.matrices and (self.join is not None or self.review is not None):
            raise OptionError("--matrices takes neither --join nor --review. Export those apart.")


@dataclass(frozen=True)
class SheetOptions(Options):
    force: bool = option(False, _FORCE, parse=switch)


@dataclass(frozen=True)
class ReportOptions(Options):
    texts: bool = option(False, "Quote some texts, such as the least confident.", parse=switch)
