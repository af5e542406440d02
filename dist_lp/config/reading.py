"""Options that settle how an input file is read."""

import io
import numbers
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from dist_lp.config.fields import Options, option, switch
from dist_lp.config.text import DEFAULT_EMBEDDER

# A header, or a number from 1. {"if_present": name} is a choice that a store remembers from its
# first files: it holds for a later file that has the column, and is passed over otherwise.
ColumnChoice: TypeAlias = str | dict[str, str]
_KEPT = (
    "missing",
    "missing_label",
    "missing_node",
    "distances",
    "bipartite",
    "same_nodes",
    "label_side",
)
_REMEMBERED = (
    "id_column",
    "label_id_column",
    "label_column",
    "source_column",
    "target_column",
    "weight_column",
    "kind_column",
)
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


class LabelType(Enum):
    """What a source of labels gives each node."""

    CLASS = auto()
    TAGS = auto()
    NUMBER = auto()


def column(value: Any) -> ColumnChoice:
    if isinstance(value, dict) and set(value) == {"if_present"}:
        return value
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise ValueError("a column's header, or its number from 1")
    return str(value).strip()


def columns(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return tuple(str(column(name)) for name in (value if hasattr(value, "__iter__") else [value]))


def categorical_columns(value: Any) -> tuple[str, ...]:
    return columns("auto" if value is True else "" if value is False else value)


def label_text(value: Any) -> str:
    return str(value).strip()


def encoding_name(value: Any) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=str(value))
    except LookupError:
        raise ValueError("a text encoding, such as utf-8, cp1252 or utf-16") from None
    return str(value)


def delimiter_mark(value: Any) -> str:
    mark = _DELIMITERS.get(str(value), str(value))
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError("comma, semicolon, tab, space or one character")
    return mark


@dataclass(frozen=True)
class ReadOptions(Options):
    """Which columns hold what, and how text is written. A column is a header or a number from 1."""

    id_column: ColumnChoice | None = option(
        None, "Column of ids in a table of features, nodes or ids.", parse=column
    )
    drop_columns: tuple[str, ...] = option(
        (), "Columns of features or edges to leave out, separated by commas.", parse=columns
    )
    categorical: tuple[str, ...] = option(
        (),
        "Columns that hold categories although they look like numbers or ids, or all.",
        parse=categorical_columns,
    )
    text_column: tuple[str, ...] = option(
        (), "Columns of the features that hold text, separated by commas.", parse=columns
    )
    embedder: str | None = option(
        None,
        f"An ONNX text model's hub name or folder, or tfidf. Default: {DEFAULT_EMBEDDER}.",
        parse=str,
    )
    missing: str = option(
        "fill",
        "A missing number gets its column's mean and a flag; only the mean; or is refused.",
        choices=("fill", "mean", "refuse"),
    )
    label_id_column: ColumnChoice | None = option(
        None, "Column of ids in the labels.", parse=column
    )
    label_column: ColumnChoice | None = option(None, "Column of labels.", parse=column)
    missing_label: str | None = option(None, "A label that means no label.", parse=label_text)
    source_column: ColumnChoice | None = option(
        None, "Column of an edge's first node.", parse=column
    )
    target_column: ColumnChoice | None = option(
        None, "Column of an edge's second node.", parse=column
    )
    weight_column: ColumnChoice | None = option(
        None, "Column of edge weights, or none to ignore them.", parse=column
    )
    kind_column: ColumnChoice | None = option(
        None, "Column of each edge's kind, or none to ignore it.", parse=column
    )
    directed: bool = option(
        False, "Keep each edge's direction, so that models tell sources from targets.", parse=switch
    )
    missing_node: str | None = option(
        None, "An id in the edges that means no node, such as -1.", parse=label_text
    )
    distances: bool = option(
        False, "The edges hold distances, which become weights as --weights says.", parse=switch
    )
    bipartite: bool = option(
        False, "Sources and targets are two sets of nodes: source 7 is not target 7.", parse=switch
    )
    same_nodes: bool = option(
        False, "Sources and targets are one set of nodes, whatever their headers.", parse=switch
    )
    label_side: str = option(
        "source",
        "In a two-sided graph, the side of ids that have no side column.",
        choices=("source", "target"),
    )
    encoding: str = option("utf-8", "Encoding of text files.", parse=encoding_name)
    delimiter: str | None = option(
        None, "Between cells: comma, semicolon, tab, space or a character.", parse=delimiter_mark
    )
    header: str = option(
        "auto",
        "Whether a first row that holds no known column name is a header.",
        choices=("auto", "yes", "no"),
    )
    decimal: str = option("auto", "Decimal mark in text files.", choices=("auto", "point", "comma"))
    date_order: str = option(
        "auto",
        "How to read a date such as 01/02/2024.",
        choices=("auto", "day-first", "month-first"),
    )

    def inherited(self) -> "ReadOptions":
        """Return what later files of the same store reuse.

        How a file is written is found anew for each, and the store's feature schema remembers
        which columns are features.
        """
        kept: dict[str, Any] = {name: getattr(self, name) for name in _KEPT}
        for name in _REMEMBERED:
            value = getattr(self, name)
            kept[name] = {"if_present": value} if isinstance(value, str) else value
        return ReadOptions(**kept)
