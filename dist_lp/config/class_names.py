"""The value of --class-names, and how a name reads as a text."""

import csv
import os
import re
from pathlib import Path
from typing import Any

from dist_lp.errors import OptionError

_HEADER = re.compile(r"(label|class|name|class name|intent|topic)(e?s)?|categor(y|ies)")


def class_names(value: Any) -> tuple[str, ...]:
    """Take names with commas between them, a file with one on each line, or a list."""
    if path := names_file(value):
        value = _names_in(path)
    elif isinstance(value, str):
        value = next(csv.reader([value.replace("\n", ",")], skipinitialspace=True), [])
    elif not hasattr(value, "__iter__"):
        value = [value]
    names = tuple(dict.fromkeys(filter(None, (str(name).strip() for name in value))))
    if len(names) < 2:
        raise ValueError("two or more names with commas between them, or a file that lists them")
    seen: dict[str, str] = {}
    for name in names:
        if not any(map(str.isalpha, name)):
            raise OptionError(f"The class name {name!r} says nothing. Name the class in words.")
        if seen.setdefault(as_words(name), name) != name:
            raise OptionError(f"The class names {seen[as_words(name)]!r} and {name!r} read alike.")
    return names


def as_words(name: str) -> str:
    """Return `card arrival` for `card_arrival`, `Card-Arrival` and `cardArrival`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|[_-]", " ", name)
    return " ".join(spaced.casefold().split())


def names_file(value: Any) -> Path | None:
    """Return the file that the value names, if it names one."""
    if not isinstance(value, str | Path):
        return None
    path = os.path.expanduser(value)
    return Path(path) if isinstance(value, Path) or os.path.isfile(path) else None


def _names_in(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        raise ValueError("a text file in UTF-8, with a name on each line") from None
    rows = [row for row in csv.reader(lines, skipinitialspace=True) if "".join(row).strip()]
    if len(rows) == 1:
        return rows[0]
    if any("\t" in row[0] or "".join(row[1:]).strip() for row in rows):
        raise ValueError("a file with one name on each line, in quotes if it holds a comma")
    names = [row[0] for row in rows]
    return names[1:] if names and _HEADER.fullmatch(as_words(names[0])) else names
