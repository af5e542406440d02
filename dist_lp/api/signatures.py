"""Showing a call's options to `help()`, and refusing unknown ones."""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

from dist_lp.config.calls import CALLS
from dist_lp.config.fields import refuse_unknown
from dist_lp.errors import noting, run_notes, take_notes
from dist_lp.results import Summary

F = TypeVar("F", bound=Callable[..., Any])


def with_options(function: F) -> F:
    """Spell out `**options: Unpack[keywords.NAME]` in the signature and in the docstring."""
    signature = inspect.signature(function)
    *named, options = signature.parameters.values()
    [keywords] = get_args(options.annotation)
    fields = [field for cls in CALLS[keywords.__name__] for field in dataclasses.fields(cls)]
    types = keywords.__annotations__
    added = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=types[f.name]
        )
        for f in fields
    ]
    known = [parameter.name for parameter in named + added]

    @functools.wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        refuse_unknown(given, known)
        if run_notes.get() is not None:  # the caller shows them
            return function(*arguments, **given)
        with noting():
            result = function(*arguments, **given)
            if isinstance(result, Summary) and (notes := take_notes()):
                return Summary({**result, "notes": [*result.get("notes", ()), *notes]})
        return result

    lines = "\n".join(f"{field.name}: {field.metadata['help']}" for field in fields)
    checked.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{textwrap.indent(lines, '    ')}"
    checked.__signature__ = signature.replace(parameters=named + added)  # type: ignore[attr-defined]
    return cast(F, checked)
