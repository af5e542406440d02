"""Where an estimator keeps its store."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.config


class PrivateFolder:
    """A temporary folder that goes when its owner does, and is copied or pickled as its files."""

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        parent = dask.config.get("temporary-directory", None)  # a cluster's workers must share it
        self.path = Path(tempfile.mkdtemp(prefix="dist-lp-", dir=parent))
        weakref.finalize(self, _remove, self.path, os.getpid())
        for name, content in (files or {}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content)

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in sorted(self.path.rglob("*")) if path.is_file())
        return PrivateFolder, ({str(f.relative_to(self.path)): f.read_bytes() for f in files},)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked process has the object too, but not the folder
        shutil.rmtree(path, ignore_errors=True)
