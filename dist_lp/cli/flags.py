"""Flags made from the option classes, and what commands do alike with them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

import dist_lp
from dist_lp.cli.output import print_plan, showing_progress
from dist_lp.config.calls import CALLS
from dist_lp.config.fields import Options, flag, switch
from dist_lp.config.resources import Resources
from dist_lp.errors import OptionError

if TYPE_CHECKING:
    from dist_lp.api.stored import Versions

F = TypeVar("F", bound=Callable[..., Any])

store_argument = click.argument("store")
at_flag = click.option(
    "--at", type=int, metavar="VERSION", help="Read this version, not the newest."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
dry_run_flag = click.option("--dry-run", is_flag=True, help="Print the plan, and store nothing.")


def file_flag(name: str, text: str) -> Callable[[F], F]:
    """Add a flag for an input. Given twice it is refused, as one file would go unread."""

    def only(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | None:
        if len(paths) > 1:
            raise OptionError(
                f"{name} is given more than once. For several files, name their folder, or a glob "
                "in quotes such as 'part-*.csv'."
            )
        return paths[0] if paths else None

    return click.option(name, metavar="FILE", help=text, multiple=True, callback=only)


def flags_of(*classes: type[Options]) -> Callable[[F], F]:
    """Add a flag for each field. One that is not given arrives as None."""

    def decorate(command: F) -> F:
        for field in reversed([field for cls in classes for field in dataclasses.fields(cls)]):
            command = _flag_of(field)(command)
        return command

    return decorate


def _flag_of(field: dataclasses.Field[Any]) -> Callable[[F], F]:
    names, text = flag(field.name), field.metadata["help"]
    if field.metadata["parse"] is switch:
        if field.default:
            names += "/" + flag(f"no_{field.name}")
        return click.option(names, is_flag=True, default=None, help=text)
    if field.default not in (None, ()):
        text += f" Default: {field.default}."
    value = "|".join(field.metadata["choices"]) or field.name.rpartition("_")[2].upper()
    return click.option(names, metavar=value, help=text)


def computing(call: str) -> Callable[[F], F]:
    """Add the flags of a command that computes, and run it with progress shown.

    The command gets the flags that were given as keywords, to hand on to the API's `call`.
    """

    def decorate(command: F) -> F:
        @functools.wraps(command)
        def run(dry_run: bool, **values: Any) -> None:
            from dist_lp.operations import session

            token = session.dry_run.set(dry_run)
            try:
                with showing_progress():
                    command(**{name: value for name, value in values.items() if value is not None})
            except session.Planned as planned:
                print_plan(planned.plan.to_dict(), values["as_json"])
            finally:
                session.dry_run.reset(token)

        return cast(F, flags_of(*CALLS[call])(dry_run_flag(json_flag(run))))

    return decorate


def opened(store: str, options: dict[str, Any]) -> Any:
    """Open the model that --at names."""
    resources = {name: options[name] for name in Resources.names() if name in options}
    return dist_lp.open(store, options.pop("at", None), **resources)


def refuse_json_beside(out: str | None, as_json: bool) -> None:
    if out == "-" and as_json:
        raise OptionError("--json and the table cannot both go to stdout. Name a file.")


def versions_of(store: str) -> "Versions":
    from dist_lp.api.stored import Versions
    from dist_lp.storage.store import Store

    return Versions(Store(store))
