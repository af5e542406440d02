"""Opening the files at a location, which is a path or a bucket's URL."""

import os
from typing import TypeAlias

from dist_lp.storage.bucket import Bucket
from dist_lp.storage.folder import Folder

Files: TypeAlias = Folder | Bucket


def is_url(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def absolute(location: str) -> str:
    """Return the location as it is named from any working folder, with links followed."""
    if is_url(location):
        return location.rstrip("/")
    return os.path.realpath(os.path.expanduser(location.removeprefix("file://")))


def open_files(location: str) -> Files:
    return Bucket(location) if is_url(location) else Folder(location.removeprefix("file://"))
