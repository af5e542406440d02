"""Where an export goes: it is written aside, then put in place whole, on a disk or at a URL."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dist_lp.errors import OptionError, StorageError
from dist_lp.storage import foreign
from dist_lp.storage.files import Folder, is_url, open_files

MARK = "dist-lp-export"
UPLOADING = f".{MARK}"  # marks a folder at a URL as ours while it has no zarr.json


def local_path(location: str) -> Path:
    """Follow links, so that a link's target is replaced and the link stays."""
    return Path(os.path.realpath(Folder(location.removeprefix("file://")).root))


def check_writable(location: str) -> None:
    if is_url(location):
        return
    folder = next(parent for parent in local_path(location).parents if os.path.exists(parent))
    if not folder.is_dir():
        raise OptionError(f"Cannot write {location}: {folder} is not a folder. Name another path.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OptionError(f"Cannot write {location}: {folder} is read-only. Name another path.")


def is_folder(location: str) -> bool:
    if is_url(location):
        return bool(open_files(location).names(""))
    return local_path(location).is_dir()


def is_file(location: str) -> bool:
    folder, _, name = location.rstrip("/").rpartition("/")
    return open_files(folder).exists(name) if is_url(location) else local_path(location).is_file()


@contextmanager
def staged(location: str) -> Iterator[Path]:
    """Yield the path of a file or a folder to write. If all goes well, it becomes `location`."""
    target = None if is_url(location) else local_path(location)
    with _reporting(location):
        if target is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{MARK}-", dir=target and target.parent) as aside:
            path = Path(aside, "new")
            yield path
            if target is not None:
                _move(path, target)
            elif path.is_dir():
                _upload_folder(path, location)
            else:
                foreign.upload(path, location)


def _move(path: Path, target: Path) -> None:
    aside = Folder(str(path.parent))
    aside.sync([file.path for file in aside.walk("")])
    if target.exists():
        shutil.copymode(target, path)
    old = path.with_name("old")
    try:
        if path.is_dir() and target.is_dir():
            target.rename(old)
        path.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)


def _upload_folder(path: Path, url: str) -> None:
    """The root zarr.json goes first and comes last, so no reader opens a mixture."""
    files = open_files(url)
    old = [file.path for file in files.walk("") if file.path != UPLOADING]
    files.write(UPLOADING, [])
    files.delete(["zarr.json"])
    files.delete(old)
    new = [file.path for file in Folder(str(path)).walk("")]
    for name in sorted(new, key=lambda name: name == "zarr.json"):
        files.write(name, [(path / name).read_bytes()])
    files.delete([UPLOADING])


@contextmanager
def _reporting(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {location}: {error.strerror or 'it was not found'}. Check the path, its "
            "permissions and the free space."
        ) from error
