"""Where an export goes: it is written aside, then put in place whole, on a disk or at a URL."""

import errno
import json
import os
import re
import shutil
import stat
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from dist_lp.errors import DistLPError, OptionError, StorageError
from dist_lp.storage import user_files
from dist_lp.storage.access import allowed_mode
from dist_lp.storage.chunks import GROUP
from dist_lp.storage.files import Files, is_url, open_files
from dist_lp.storage.folder import FileInfo, Folder

MARK = "dist-lp-export"
UPLOADING = f".{MARK}"  # marks a folder at a URL as ours while its files are replaced
OTHERS = f"{MARK}-others"  # the attribute that lists what a Zarr export has besides columns
_ASIDE = f".{MARK}-"
_DONE = "_SUCCESS"
_ABANDONED_SECONDS = 24 * 3600
_COPIERS = 16
_LOOKS = 5  # at a folder, which another export may replace during a look
_SILENT_SECONDS = 30  # after which an export that was copying at a URL counts as dead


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


def is_replaceable(location: str) -> bool:
    """Say whether nothing is there but an empty folder, or one that an export wrote."""
    return any(_looks_replaceable(location) for _ in range(_LOOKS))


def _looks_replaceable(location: str) -> bool:
    files = open_files(location)
    names = {name for name in files.names("") if not name.startswith((_ASIDE, ".DS_Store"))}
    if not names:
        return not is_file(location)
    if UPLOADING in names:
        return True
    try:
        if _DONE in names:
            parts = all(re.match(r"part-\d{5}", name) for name in names - {_DONE})
            return parts and files.read(_DONE).tobytes() == MARK.encode()
        ours = json.loads(files.read("zarr.json").tobytes())["attributes"]
        return names <= {"zarr.json", *ours[MARK], *ours.get(OTHERS, ())}
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False


@contextmanager
def staged(location: str, sources: Sequence[str]) -> Iterator[Path]:
    """Yield the path of a file or a folder to write. If all goes well, it becomes `location`.

    On a disk, it is no more readable than the `sources`, or than what it replaces.
    """
    target = None if is_url(location) else local_path(location)
    with _reporting(location):
        if target is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_ASIDE, dir=target and target.parent) as aside:
            path = Path(aside, "new")
            yield path
            if target is None:
                user_files.upload(path, location)
            else:
                _restrict(path, target, sources)
                _move(path, target)


@contextmanager
def staged_folder(location: str, sources: Sequence[str], *, zarr: bool) -> Iterator[str]:
    """Yield a folder that any process can write into. If all goes well, it becomes `location`.

    It starts with the file that tells readers that it is whole: zarr.json, or else _SUCCESS.
    """
    sign, content = ("zarr.json", GROUP) if zarr else (_DONE, MARK.encode())
    with _staged_url(location, sign) if is_url(location) else staged(location, sources) as folder:
        open_files(str(folder)).write(sign, [content])
        yield str(folder)


def _restrict(path: Path, target: Path, sources: Sequence[str]) -> None:
    with suppress(FileNotFoundError):
        older = target.stat()
        path.chmod(stat.S_IMODE(older.st_mode))
        if older.st_gid != path.stat().st_gid:
            try:
                os.chown(path, -1, older.st_gid)
            except PermissionError:  # the rights of one group must not pass to another
                path.chmod(stat.S_IMODE(older.st_mode) & ~stat.S_IRWXG)
    allowed = allowed_mode(sources, target, path.stat().st_gid)
    if allowed != 0o777:
        for part in (path, *path.rglob("*")):
            part.chmod(stat.S_IMODE(part.stat().st_mode) & allowed)


def _move(path: Path, target: Path) -> None:
    """No rename replaces a full folder. So move it aside, and any that another export brings."""
    aside, old = Folder(str(path.parent)), path.with_name("old")
    aside.sync([file.path for file in aside.walk("")])
    try:
        while not _renamed(path, target):
            shutil.rmtree(old, ignore_errors=True)
            with suppress(FileNotFoundError):
                target.rename(old)
    finally:
        if path.exists() and old.exists():
            _renamed(old, target)


def _renamed(path: Path, target: Path) -> bool:
    try:
        path.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def _staged_url(url: str, sign: str) -> Iterator[str]:
    """A bucket cannot rename a folder. So the old `sign` goes first, and the new one comes last."""
    from dist_lp.storage.bucket import connect, writing

    files, aside = open_files(url), f"{_ASIDE}{uuid.uuid4().hex}"
    try:
        yield f"{files.location}/{aside}"
        client = connect(files.location, writes=True)
        names = {file.path.removeprefix(f"{aside}/") for file in files.walk(aside)} - {sign}
        with _taking_turns(files), writing(url), ThreadPoolExecutor(_COPIERS) as pool:
            files.delete(["zarr.json", _DONE])
            files.delete([file.path for file in files.walk("") if _is_replaced(file)])
            for wave in (names, [sign]):  # the server copies: no byte passes through here
                list(pool.map(lambda name: client.copy(f"{aside}/{name}", name), wave))
    finally:
        with suppress(OSError, DistLPError):
            files.delete([file.path for file in files.walk(aside)])


@contextmanager
def _taking_turns(files: Files) -> Iterator[None]:
    """Hold the file UPLOADING, which has the time of its holder's last sign of life.

    After a failure it stays, without a time, so that the next export replaces what is left.
    """
    while True:
        try:
            files.publish(UPLOADING, str(time.time()).encode(), replace=False)
            break
        except FileExistsError:
            with suppress(FileNotFoundError):
                if time.time() - float(files.read(UPLOADING).tobytes() or 0) > _SILENT_SECONDS:
                    break
            time.sleep(0.2)

    def renew() -> None:
        while not done.wait(_SILENT_SECONDS / 5):
            files.write(UPLOADING, [str(time.time()).encode()])

    done = threading.Event()
    files.write(UPLOADING, [str(time.time()).encode()])
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(renew)
            try:
                yield
            finally:
                done.set()
    except BaseException:
        with suppress(DistLPError):
            files.write(UPLOADING, [])
        raise
    files.delete([UPLOADING])


def _is_replaced(file: FileInfo) -> bool:
    """Spare what another export is still writing aside, but not what a killed one has left."""
    if file.path.startswith(_ASIDE):
        return time.time() - file.modified > _ABANDONED_SECONDS
    return file.path != UPLOADING


@contextmanager
def _reporting(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {location}: {error.strerror or 'it was not found'}. Check the path, its "
            "permissions and the free space."
        ) from error
