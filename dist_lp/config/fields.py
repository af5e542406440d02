"""One declaration per option, from which its flag, its keyword and its job-file key derive."""

import dataclasses
import difflib
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from dist_lp.errors import OptionError

T = TypeVar("T")


def option(
    default: T, text: str, *, parse: Callable[[Any], Any] = str, choices: tuple[str, ...] = ()
) -> T:
    """Declare a field. `parse` takes a flag's text or a Python value, or raises ValueError."""
    metadata = {"help": text, "parse": parse, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


def shared(options: type[Any], name: str) -> Any:
    """Declare a field that is the same as one of another class of options."""
    own = options.__dataclass_fields__[name]
    return dataclasses.field(default=own.default, metadata=own.metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def whole(value: Any) -> int:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
    if is_real and float(value).is_integer():
        return int(float(value))
    try:
        return int(str(value))
    except ValueError:
        raise ValueError("a whole number") from None


def count(value: Any) -> int:
    if whole(value) < 1:
        raise ValueError("a whole number from 1 up")
    return whole(value)


def real(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError("a number") from None


def positive(value: Any) -> float:
    if not 0 < real(value) < float("inf"):
        raise ValueError("a number above 0")
    return real(value)


def not_negative(value: Any) -> float:
    if not 0 <= real(value) < float("inf"):
        raise ValueError("a number from 0 up")
    return real(value)


def fraction(value: Any) -> float:
    if not 0 < real(value) < 1:
        raise ValueError("a number between 0 and 1, both excluded")
    return real(value)


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def refuse_unknown(keys: Iterable[str], known: Iterable[str], what: str = "option") -> None:
    """Refuse the first key that is not known, and name the nearest one that is."""
    names = list(known)
    for key in keys:
        if key not in names:
            nearest = difflib.get_close_matches(key.lower(), names, n=1, cutoff=0)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise OptionError(f"Unknown {what} {key!r}.{hint}")


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of the option classes: parses and checks each field declared with `option`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None:
                object.__setattr__(self, field.name, field.default)
                continue
            choices = field.metadata["choices"]
            try:
                if choices and not (isinstance(value, str) and value in choices):
                    raise ValueError("one of " + ", ".join(choices))
                object.__setattr__(self, field.name, field.metadata["parse"](value))
            except ValueError as wanted:
                raise OptionError(f"{flag(field.name)} must be {wanted}, not {value!r}.") from None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build from the entries of `values` that belong to this class."""
        return cls(**{name: values[name] for name in cls.names() if name in values})

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with those entries of `values` that belong to this class."""
        return self.pick({**self.to_dict(), **values})

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}
