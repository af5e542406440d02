"""The one resolver of columns: rules give columns their roles, and checks judge the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, listing_problems
from dist_lp.readers.formats.table import Table

Role: TypeAlias = Literal["id", "label", "side", "source", "target", "weight", "kind"]


@dataclass
class Columns:
    """The columns of `table` that have a role so far. Those in `spared` are to get none."""

    table: Table
    options: ReadOptions
    spared: list[int | None]
    found: dict[Role, int] = field(default_factory=dict)
    guessed: set[Role] = field(default_factory=set)  # found by no option and no usual header

    def __getitem__(self, role: Role) -> int | None:
        return self.found.get(role)

    @property
    def taken(self) -> list[int | None]:
        return [*self.found.values(), *self.spared]

    @property
    def free(self) -> list[int]:
        """The columns without a role, such as features, or the further columns of edges."""
        return self.table.others(*self.taken)

    @property
    def free_data(self) -> list[int]:
        """Those of them that are not the table's index."""
        return self.table.others(*self.taken, self.table.index)


Finder: TypeAlias = Callable[[Columns], int | None]
Rule: TypeAlias = tuple[Role, Finder]
Check: TypeAlias = Callable[[Columns], str | None]  # returns a message if something is amiss


@dataclass(frozen=True)
class Kind:
    """How one kind of table is resolved. A role goes to the first column that a rule finds."""

    stated: Sequence[Rule]
    guesses: Sequence[Rule] = ()
    refusals: Sequence[Check] = ()


def resolve(
    table: Table, options: ReadOptions, kind: Kind, spared: Iterable[int | None] = ()
) -> Columns:
    """A refusal lists every option that names no column or, failing that, every failed check."""
    columns = Columns(table, options, list(spared))
    _refuse(_apply(kind.stated, columns))
    for role, find in kind.guesses:
        if role not in columns.found and (column := find(columns)) is not None:
            columns.found[role] = column
            columns.guessed.add(role)
    _refuse([message for check in kind.refusals if (message := check(columns))])
    return columns


def _apply(rules: Sequence[Rule], columns: Columns) -> list[str]:
    problems = []
    for role, find in rules:
        with listing_problems(problems):
            if role not in columns.found and (column := find(columns)) is not None:
                columns.found[role] = column
    return problems


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
