"""What a store remembers of its table of edges, so that later edges are read the same way."""

from collections.abc import Sequence
from dataclasses import dataclass

from dist_lp.errors import InputError

MOST_KINDS = 1000


@dataclass(frozen=True)
class EdgeSchema:
    """What the edges say beyond W. A column goes by its header, or by its number from 1."""

    directed: bool = False
    weighted: bool = False
    kind_column: str = ""
    kinds: Sequence[str] = ()  # the commonest first. A plain graph may remember its only one.
    amounts: Sequence[str] = ()  # the further columns
    times: Sequence[str] = ()  # those of them that hold times
    date_order: str = "auto"  # of dates such as 01/02/2024

    def __post_init__(self) -> None:
        for name in ("kinds", "amounts", "times"):  # a manifest has lists
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.kinds) > MOST_KINDS:
            raise InputError(
                f"The edges' column {self.kind_column!r} has over {MOST_KINDS:,} kinds. Name "
                "another --kind-column, or none."
            )

    @property
    def is_plain(self) -> bool:
        """Whether W holds all that the edges say."""
        return not (self.directed or self.kind_column or self.amounts)
