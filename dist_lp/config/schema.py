"""What a store remembers of its features, so that later rows are read the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# The numbers that a date becomes, each with the spread by which it is scaled. That of the days is
# measured. The others are wide, so that a date counts about as much as two other columns.
DATE_PARTS = {
    "days": 0.0,
    "season sine": 2.0,
    "season cosine": 2.0,
    "weekday": 6.0,
    "weekend": 2.0,
    "hour sine": 2.0,
    "hour cosine": 2.0,
}
HASHED_COLUMNS = 32
NUMERIC = ("number", "vector", "date")


@dataclass(frozen=True)
class Reading:
    """How one column of a table is read.

    A number, a vector and a date give `width` numbers. A category and a text give a column for
    each of the `categories` and `words`, and some more for all other words if they are `hashed`.
    An id and an empty column give none.
    """

    type: str = "number"
    width: int = 0
    notation: str = ""  # of a number: its decimal mark. Of a date: day-first or month-first
    unit: str = ""  # written beside a number, such as $ or kg
    marks: list[str] = field(default_factory=list)  # the words that stand for no number or date
    categories: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    hashed: bool = False
    missing: float = 0.0  # the share of the cells
    centre: float = 0.0
    spread: float = 0.0

    @property
    def is_feature(self) -> bool:
        return self.type not in ("id", "empty")

    @property
    def encoded_width(self) -> int:
        return len(self.categories) + len(self.words) + (HASHED_COLUMNS if self.hashed else 0)


@dataclass(frozen=True)
class FeatureSchema:
    """The matrix has `columns` columns: the numbers, the encoded words, and the flags.

    The source had `width` columns, with ids at `id_position`. Those at `positions` each have one
    of the `readings`; if it had a header, they were called `names` and the rest `ignored`.
    `means` fill in missing numbers, and each of the numbers `flagged` has a column that says so.
    `one_unit` says that the numbers are measured alike, as pixels are.
    A plain matrix has at most `means`, and `first_index` is for svmlight files only.
    The `text_columns`, by header or number, are not in the matrix: their vector follows it.
    """

    columns: int
    width: int | None = None
    id_position: int | None = None
    id_name: str | None = None
    positions: list[int] | None = None
    names: list[str] | None = None
    ignored: list[str] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    means: list[float] | None = None
    flagged: list[int] = field(default_factory=list)
    one_unit: bool = False
    first_index: int | None = None
    text_columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        readings = [Reading(**own) if isinstance(own, dict) else own for own in self.readings]
        object.__setattr__(self, "readings", readings)  # a manifest has them as objects

    def to_json(self) -> dict[str, Any]:
        default = vars(Reading())
        readings = [
            {k: v for k, v in vars(own).items() if v != default[k]} for own in self.readings
        ]
        return vars(self) | {"readings": readings}

    @property
    def numbers(self) -> int:
        """How many of the matrix's columns are numbers. They come first."""
        return self.columns - len(self.flagged) - sum(own.encoded_width for own in self.readings)

    @property
    def is_table(self) -> bool:
        """Whether the columns differ in kind or unit, so that `--scale auto` scales them."""
        mixed = not self.one_unit or self.numbers + len(self.flagged) < self.columns
        return bool(self.readings) and mixed and not self.text_columns

    @property
    def titled(self) -> list[tuple[str, Reading]]:
        """Each reading with its column's header, or else its number from 1."""
        titles = self.names or [str(position + 1) for position in self.positions or ()]
        return list(zip(titles, self.readings, strict=True))

    def origins(self) -> list[str]:
        """Return, for each column of a table's matrix, the title of the column that it is from."""
        numbers = [title for title, own in self.titled for _ in range(own.width)]
        if len(numbers) != self.numbers:  # a matrix, or a table from before format 3
            numbers = [title for title, own in self.titled if own.type in NUMERIC]
        if len(numbers) != self.numbers:
            numbers = [str(column + 1) for column in range(self.numbers)]
        encoded = [title for title, own in self.titled for _ in range(own.encoded_width)]
        return numbers + encoded + [numbers[column] for column in self.flagged]

    def scaling(self) -> Iterator[tuple[float, float]]:
        """Yield the centre and the spread of each number of a table."""
        for own in self.readings:
            if own.type == "date":
                yield own.centre, own.spread
                yield from ((0.0, spread) for spread in list(DATE_PARTS.values())[1:])
            else:
                yield from [(own.centre, own.spread)] * own.width

    def described(self) -> dict[str, dict[str, Any]]:
        """Say how each column of a table was read."""
        columns: dict[str, dict[str, Any]] = {self.id_name: {"type": "id"}} if self.id_name else {}
        for title, own in self.titled:
            facts = {
                "missing": float(f"{own.missing:.3g}"),
                "unit": own.unit,
                "notation": own.notation,
                "length": own.width if own.type == "vector" else 0,
                "categories": len(own.categories),
                "words": len(own.words),
            }
            columns[title] = {"type": own.type} | {k: v for k, v in facts.items() if v}
        return columns | {title: {"type": "text", "embedded": True} for title in self.text_columns}
