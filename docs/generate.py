"""Rewrite commands.md, api.md and api/keywords.py from the code: python docs/generate.py"""

import dataclasses
import inspect
import json
from collections import Counter
from pathlib import Path

import click

import dist_lp
from dist_lp.cli import COMMANDS
from dist_lp.config.calls import CALLS
from dist_lp.config.reading import ReadOptions
from dist_lp.config.resources import Resources, byte_size

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that. -->"
SHARED_FLAGS = {"Reading": ReadOptions.names(), "Resources": Resources.names()}
SHARED_USES = {"Reading": "inputs.md", "Resources": "memory.md"}

COMMANDS_INTRO = """\
`STORE` is a folder or an `s3://` URL. Versions count from 1. Progress and warnings go to stderr.
The exit status is 0 when done, 2 for wrong input or usage, and 1 for anything else."""

API_INTRO = """\
Options are the [flags](commands.md) as keywords: `--keep-top 5` is `keep_top=5`. An input is a path
or [data in memory](inputs.md). Work runs on the current `distributed.Client`, if there is one.
A *summary* holds what `--json` prints, and is read by key or by attribute."""


def flag_table(options):
    rows = ["| Flag | Meaning |", "| --- | --- |"]
    for option in options:
        value = "" if option.is_flag else f" {option.metavar or option.type.name.upper()}"
        cells = (
            f"`{' / '.join([option.opts[0], *option.secondary_opts])}{value}`",
            option.help or "",
        )
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows)


def options_of(command):
    return {p.name: p for p in command.params if isinstance(p, click.Option) and not p.hidden}


def command_section(command, seen):
    """Give each long run of flags once. `seen` has the flags of the commands before this one."""
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    words = [(p.metavar or p.name.upper(), p.required) for p in arguments]
    usage = ["dist-lp", command.name, *(word if needed else f"[{word}]" for word, needed in words)]
    options, notes = options_of(command), []
    for title, names in SHARED_FLAGS.items():
        if options.keys() >= set(names):
            options = {name: option for name, option in options.items() if name not in names}
            notes.append(f"the [{title.lower()} flags](#{title.lower()})")
    homes = {
        name: seen.setdefault((name, option.help), command.name) for name, option in options.items()
    }
    for home, count in Counter(homes.values()).items():
        if home != command.name and count > 5:
            same = [options.pop(name).opts[0] for name in homes if homes[name] == home]
            notes.append(f"these flags of [{home}](#{home}): `{'`, `'.join(same)}`")
    yield f"## {command.name}"
    yield f"    {' '.join(usage)}"
    yield inspect.cleandoc(command.help).replace("\b\n", "")
    if options:
        yield flag_table(options.values())
    if notes:
        yield f"It also takes {', and '.join(notes)}."


def commands_page():
    yield from ("# Commands", NOTICE, COMMANDS_INTRO)
    yield " · ".join(f"[{command.name}](#{command.name})" for command in COMMANDS)
    seen = {}
    for command in COMMANDS:
        yield from command_section(command, seen)
    of_fit = options_of(next(command for command in COMMANDS if command.name == "fit"))
    for title, names in SHARED_FLAGS.items():
        yield from (f"## {title}", f"See [{SHARED_USES[title]}]({SHARED_USES[title]}).")
        yield flag_table(of_fit[name] for name in names)


def call(name, function):
    """Return the signature without its types."""
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members(cls):
    """Yield the public methods and properties that dist-lp defines, the class's own first."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("dist_lp")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        member = inspect.getattr_static(cls, name)
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield name, member.__doc__
        elif callable(function := getattr(member, "fn", member)):
            yield call(name, function), inspect.unwrap(function).__doc__


def api_section(module, name):
    thing = getattr(module, name)
    yield f"## {name}"
    if not inspect.isclass(thing) or module is not dist_lp:
        yield f"    {module.__name__}.{call(name, thing)}"
    yield inspect.cleandoc(inspect.unwrap(thing).__doc__)
    if inspect.isclass(thing):
        lines = [f"- `{head}`: {' '.join((text or '').split())}" for head, text in members(thing)]
        if lines:
            yield "\n".join(line.removesuffix(": ") for line in lines)


def api_page():
    yield from ("# Python API", NOTICE, API_INTRO)
    names = [name for name in dist_lp.__all__ if not name.startswith("_")]
    for name in sorted(names, key=lambda name: (name.startswith("DistLP"), name[0].isupper())):
        yield from api_section(dist_lp, name)
    from dist_lp import estimators

    for name in estimators.__all__:
        yield from api_section(estimators, name)


def accepted(field):
    """Return the type of an option's keyword, which is looser than that of its field."""
    if choices := field.metadata["choices"]:
        return f"Literal[{', '.join(map(json.dumps, choices))}] | None"
    if field.metadata["parse"] is byte_size:
        return "int | str | None"
    stored = str(field.type)
    if "tuple" in stored:
        return "str | int | Sequence[str | int] | None"
    if "dict" in stored:
        return "str | int | None"
    return f"{getattr(field.type, '__name__', stored).removesuffix(' | None')} | None"


def keywords_module():
    yield (
        '"""The options of each public call, for editors and type checkers.\n\n'
        'Written by docs/generate.py from config/. Change that, and run it.\n"""\n\n'
        "# fmt: off\nfrom collections.abc import Sequence\n"
        "from typing import Any, Literal, TypedDict"
    )
    for cls in dict.fromkeys(cls for classes in CALLS.values() for cls in classes):
        lines = [f"    {field.name}: {accepted(field)}" for field in dataclasses.fields(cls)]
        yield "\n".join([f"\nclass _{cls.__name__}(TypedDict, total=False):", *lines])
    yield "\n" + "\n".join(
        f"class {name}({', '.join(f'_{cls.__name__}' for cls in classes)}): ..."
        for name, classes in CALLS.items()
    )


def pages():
    """Yield each file's name and text. The API is imported only after its keywords are written."""
    made = {
        "../dist_lp/api/keywords.py": keywords_module,
        "commands.md": commands_page,
        "api.md": api_page,
    }
    for name, parts in made.items():
        yield name, "\n\n".join(parts()) + "\n"


if __name__ == "__main__":
    for name, text in pages():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
