"""Who may read a store on a disk: no one who cannot read its inputs.

Every file of a store lies below its top folder, so that folder's mode guards them all.
"""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dist_lp.errors import StoreError, note
from dist_lp.storage.draft import check_vacant
from dist_lp.storage.folder import Folder
from dist_lp.storage.store import Store, version_path

_SHARED = stat.S_ISGID | stat.S_IWGRP  # the mark of a folder that a group works in


def allowed_mode(sources: Iterable[Any], target: str | os.PathLike[str], group: int) -> int:
    """Return the mode bits that `target`, of this group, may have if it is made from `sources`.

    They are 0o777, 0o770 or 0o700. A source is a file, a folder or a glob. Data in memory, in a
    pipe or in a bucket has no mode, and sets no limit. For what is made from a store, give
    `top_folder(store)`.
    """
    # A folder above both guards the target just as it guards the source.
    seen, allowed = set(Path(target).resolve().parents), 0o777
    for source in sources:
        for path in _paths(source):
            for step in (path, *path.parents):
                if step in seen:
                    break
                seen.add(step)
                allowed &= _readers(step, group)
    return allowed


def top_folder(store: Store) -> str:
    """Name a store as a source whose files need not be listed: one file stands for them all."""
    return f"{store.location}/zarr.json"


def _paths(source: Any) -> Iterator[Path]:
    """Yield the real path of each file of a source."""
    if not isinstance(source, str | os.PathLike):
        return
    location = os.path.expanduser(source).removeprefix("file://")
    location = "/dev/stdin" if location == "-" else location
    pattern = glob.escape(location) if os.path.exists(location) else location
    waiting, entered = glob.glob(pattern, recursive=True), set()
    while waiting:
        path = os.path.realpath(waiting.pop())
        if os.path.isfile(path):
            yield Path(path)
        elif path not in entered:  # links may lead in a circle
            entered.add(path)
            waiting += glob.glob(f"{glob.escape(path)}/*")


def _readers(path: Path, group: int) -> int:
    """Return the bits of those who can read a file, or pass through a folder."""
    try:
        status = path.stat()
    except FileNotFoundError:  # deleted while it is open, as a shell's here-document is
        return 0o777
    if stat.S_ISDIR(status.st_mode):
        by_group, by_others = status.st_mode & stat.S_IXGRP, status.st_mode & stat.S_IXOTH
    else:
        by_group, by_others = status.st_mode & stat.S_IRGRP, status.st_mode & stat.S_IROTH
    if by_group and by_others:
        return 0o777
    return 0o770 if by_group and status.st_gid == group else 0o700


@contextmanager
def as_private_as(store: Store, sources: Iterable[Any]) -> Iterator[None]:
    """Surround work that takes `sources` into a store. First close it to all who cannot read them.

    A folder that is made here is removed again if the work leaves it empty.
    """
    if not isinstance(store.files, Folder):
        yield
        return
    root = store.files.root
    is_new = not store.files.exists("")
    check_vacant(store)
    store.files.make()
    try:
        _restrict(root, list(sources), in_use=store.files.exists(version_path(1)))
        yield
    finally:
        if is_new:
            with suppress(OSError):
                root.rmdir()


def _restrict(root: Path, sources: list[Any], *, in_use: bool) -> None:
    status = root.stat()
    mode = stat.S_IMODE(status.st_mode)
    closed = mode & 0o077 & ~allowed_mode(sources, root, status.st_gid)
    if not closed:
        return
    private = next(s for s in sources if closed & ~allowed_mode([s], root, status.st_gid))
    refusal = StoreError(
        f"Some who can read the store {root} cannot read {private}. Let them read that input, "
        f"or have the store's owner run `chmod {mode & 0o777 & ~closed:o} {root}`."
    )
    if in_use and mode & _SHARED == _SHARED and closed & stat.S_IWGRP:
        raise refusal  # closing it would lock the other writers out
    try:
        root.chmod(mode & ~closed)
    except OSError:
        raise refusal from None
    if in_use:
        note(f"{root} now has mode {mode & 0o777 & ~closed:o}, since {private} is that private.")
