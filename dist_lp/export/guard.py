"""What no output may destroy: an input, or a sheet with labels that the store lacks."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from glob import escape, glob, has_magic
from typing import Any, BinaryIO

import pyarrow as pa

from dist_lp.errors import DistLPError, OptionError, held_warnings
from dist_lp.execution.runtime import Runtime
from dist_lp.export.tables import Output
from dist_lp.storage import user_files
from dist_lp.storage.access import top_folder
from dist_lp.storage.files import absolute, is_url
from dist_lp.storage.store import Store
from dist_lp.storage.upkeep import describe

_RECENT_VERSIONS = 100
_HEAD_BYTES = 2**16
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OF_SHEETS = "guess1"
_OF_EXPORTS = ("status", "score", "old")  # every export has one of these columns


def guarded(
    store: Store,
    runtime: Runtime,
    location: str,
    *,
    inputs: Mapping[str, Any] | None = None,
    sheet: bool = False,
    force: bool | None = None,
) -> Output:
    """Return the output at `location`, or refuse it if writing there would lose something.

    `inputs` are the command's own, named by what they hold.
    `sheet` says that a sheet is to be written. `force` is None if the command has no such flag.
    """
    paths = {
        kind: absolute(os.fspath(source))
        for kind, source in (inputs or {}).items()
        if isinstance(source, str | os.PathLike)
    }
    sources = [top_folder(store), *paths.values()]
    if location == "-" or force:
        return Output(location, sources=sources)
    target = absolute(location)
    columns = _columns(target)
    is_foreign = bool(columns) and not _is_export(columns)
    stored: Sequence[int] = store.version_range() if store.latest() else range(0)
    if not is_foreign:  # at most an export is replaced, so a long history need not be read
        stored = sorted({*stored[:1], *stored[-_RECENT_VERSIONS:]})
    in_use = [*paths.items(), *_stored_inputs(store, stored, sheet and _OF_SHEETS in columns)]
    fix = "Name another path." if force is None else "Name another path, or give --force."
    for kind, source in dict.fromkeys(in_use):
        if source == target:
            raise OptionError(f"{location} holds {kind}. {fix}")
        if _overlaps(source, target):
            raise OptionError(f"Writing {location} would change {kind}, in {source}. {fix}")
    if is_foreign and (loss := _lost_labels(store, runtime, target, columns, sheet)):
        raise OptionError(f"{location} {loss} {fix}")
    return Output(location, sources=sources)


def _stored_inputs(
    store: Store, numbers: Sequence[int], next_round: bool
) -> Iterator[tuple[str, str]]:
    """Yield what each input holds, and where it lies.

    In the `next_round`, a new sheet replaces the one that `update` has read. A job reads its
    inputs again, so they always count.
    """
    for entry in store.files.map(lambda number: describe(store, number), numbers):
        summary = entry["summary"]
        by_hand = summary.get("operation") == "update" and "job_digest" not in summary
        for account in summary.get("inputs", ()):
            if not (next_round and by_hand):
                for place in _places(store, account):
                    yield f"this store's {account['kind']}", place


def _places(store: Store, account: Mapping[str, Any]) -> list[str]:
    """If the location is unknown or has moved, look for the name from here and beside the store."""
    location = account.get("location")
    if location and (is_url(location) or os.path.exists(location)):
        return [location]
    names = [account["source"], os.path.join(os.path.dirname(store.location), account["source"])]
    places = [place for place in map(absolute, names) if is_url(place) or os.path.exists(place)]
    return [location, *places] if location and has_magic(location) else places


def _overlaps(source: str, target: str) -> bool:
    """Say whether `target` holds the input, or lies where a read of the input would find it."""
    places = [source] if is_url(source) else _linked(source)
    if any(_is_within(target, place) or _is_within(place, target) for place in places):
        return True
    return has_magic(source) and user_files.matches(target.split("/"), source.split("/"))


def _is_within(location: str, folder: str) -> bool:
    return f"{location}/".startswith(f"{folder}/")


def _linked(source: str) -> set[str]:
    """Return the files and folders that a path or a glob names, and those that they link to."""
    found, waiting = set(), [source] if os.path.exists(source) else glob(source, recursive=True)
    while waiting:
        if (place := os.path.realpath(waiting.pop())) not in found:
            found.add(place)
            for folder, folders, files in os.walk(place):
                waiting += filter(os.path.islink, (f"{folder}/{n}" for n in folders + files))
    return found


def _columns(target: str) -> list[str]:
    """Return the words that head the table at `target`, in whatever form it was saved.

    A workbook, and a file that cannot be opened, count as a sheet.
    """
    try:
        file = _first_file(target)
        if file is None:
            return []
        with file:
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            if head.startswith(_WORKBOOKS):
                return [_OF_SHEETS]
            if head.startswith(b"PAR1"):
                import pyarrow.parquet as pq

                return [name.lower() for name in pq.read_schema(file).names]
            if head.startswith(b"\x1f\x8b"):
                head = gzip.GzipFile(fileobj=file).read(_HEAD_BYTES)
    except PermissionError:
        return [_OF_SHEETS]
    except (OSError, EOFError, zlib.error, pa.ArrowException):
        return ["damaged"]
    text = head.replace(b"\0", b"").decode("latin-1").lower()  # headers are ASCII, in UTF-16 too
    first_line = re.split("[\r\n]", text, maxsplit=1)[0]
    if first_line.startswith("{"):
        return re.findall(r'"(\w+)"\s*:', first_line)
    words = re.findall("[a-z0-9_]+", first_line)
    return [*words, _OF_SHEETS] if _OF_SHEETS in text else words


def _first_file(target: str) -> BinaryIO | None:
    """Open the file at `target`, or the first part of a folder."""
    if is_url(target):
        files = user_files.list_files(target)
        files = [f for f in files if f.url == target or f.url.startswith(f"{target}/part-")]
        return io.BufferedReader(user_files.RemoteStream(files[0])) if files else None
    paths = [target] if os.path.isfile(target) else sorted(glob(f"{escape(target)}/part-*"))
    with suppress(IndexError, FileNotFoundError):  # another export may be replacing it
        return open(paths[0], "rb")
    return None


def _is_export(columns: list[str]) -> bool:
    marks = [name for name in columns if name in (_OF_SHEETS, *_OF_EXPORTS)]
    return bool(marks) and marks[0] != _OF_SHEETS and columns[0] == "id"


def _lost_labels(
    store: Store, runtime: Runtime, target: str, columns: list[str], sheet: bool
) -> str | None:
    """Say what replacing the table at `target` would lose, if anything."""
    if not sheet and not {_OF_SHEETS, "label"} & set(columns):
        return None
    from dist_lp.export.sheets import labels_not_stored

    token = held_warnings.set([])  # they are about a file that the user did not ask to read
    try:
        lost = labels_not_stored(store, runtime, target)
    except DistLPError as error:
        return f"may be a filled sheet, and cannot be read. {error}"
    finally:
        held_warnings.reset(token)
    if lost:
        return (
            f"has labels that the store lacks, on {lost:,} of its rows. Give it to `dist-lp "
            "update` first."
        )
    return None
