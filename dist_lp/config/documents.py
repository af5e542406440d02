"""Job files and cluster files: TOML whose every key is known."""

import dataclasses
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from dist_lp.config.fields import Options, flag, refuse_unknown
from dist_lp.errors import OptionError

T = TypeVar("T", bound=Options)


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # An editor's curly quotes and no-break spaces show only when they are spelled out.
        lines = [text.split("\n")[int(n) - 1] for n in re.findall(r"at line (\d+)", str(error))]
        odd = [unicodedata.name(mark, "") for mark in "".join(lines) if _is_typographic(mark)]
        hint = f" That line holds a {odd[0].lower()}: type a plain one." if odd else ""
        raise OptionError(f"{path} is not TOML: {error}.{hint}") from None
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise OptionError(f"{path} is not TOML in UTF-8: {error}.") from None


def _is_typographic(mark: str) -> bool:
    return not mark.isascii() and unicodedata.category(mark) in ("Zs", "Pi", "Pf")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file a wrong option came from."""
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None


def table(document: Mapping[str, Any], name: str, known: Iterable[str] | None) -> dict[str, Any]:
    """Return the table `name`, which may be absent. A key may be spelt as its flag is, with `-`."""
    values = document.get(name, {})
    if not isinstance(values, dict):
        raise OptionError(f"{name} must be a table, under [{name}], not {values!r}.")
    values = {key.replace("-", "_"): value for key, value in values.items()}
    if known is not None:
        refuse_unknown(values, known, f"[{name}] key")
    return values


def keys_of(cls: type[T], values: Mapping[str, Any]) -> T:
    """Build options that have no flags, so that an error names the key."""
    try:
        return cls.pick(values)
    except OptionError as error:
        message = str(error)
        for field in dataclasses.fields(cls):
            message = message.replace(f"{flag(field.name)} must", f"{field.name} must")
        raise OptionError(message) from None
