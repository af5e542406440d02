"""Leases: how a writer tells `gc` what it needs, and how `gc` tells that it is still running.

On the writer's own machine, its process shows that. From elsewhere, only its heartbeat does.
"""

import hashlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dist_lp.errors import DistLPError, StorageError
from dist_lp.storage.files import Files
from dist_lp.storage.folder import Folder

LEASE = "lease.json"
HEARTBEAT = "heartbeat"
BEAT_SECONDS = 30.0
LEAST_GRACE = 600.0  # seconds: many beats, and room for clocks that differ


@dataclass(frozen=True)
class Lease:
    """Keeps the draft's folder, version `base` and all later ones, and the `borrowed` arrays."""

    base: int = 0
    machine: str = ""
    pid: int = 0
    began: float = 0.0
    borrowed: tuple[str, ...] = ()

    def holds(self, age: float, grace: float) -> bool:
        """Say whether it still counts, when the draft's newest file is `age` seconds old."""
        if self.machine != _machine():
            return age < max(grace, LEAST_GRACE)
        return age < grace or self._is_running()

    def _is_running(self) -> bool:
        import psutil

        try:
            process = psutil.Process(self.pid)
            reused = process.create_time() > self.began + LEAST_GRACE
            return bool(process.status() != psutil.STATUS_ZOMBIE and not reused)
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)


def read_lease(files: Files, folder: str) -> Lease | None:
    try:
        return Lease(**json.loads(files.read(f"{folder}/{LEASE}").tobytes()))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError):
        return Lease()  # half written, so assume the most


def is_draft_name(name: str) -> bool:
    return len(name) == 16 and set(name) <= set("0123456789abcdef")


class LeasedFolder:
    """A run's own folder in a store: a draft, or scratch space.

    A thread rewrites its heartbeat file until the lease is released.
    """

    def __init__(self, files: Files, base: int) -> None:
        self._files, self.path = files, f"data/{uuid.uuid4().hex[:16]}"
        self._file, self._heartbeat = f"{self.path}/{LEASE}", f"{self.path}/{HEARTBEAT}"
        self._lease = Lease(base, _machine(), os.getpid(), time.time())
        files.write(self._file, [self._to_json()])
        self.stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="dist-lp lease", daemon=True)
        self._thread.start()

    def borrow(self, paths: Iterable[str]) -> None:
        """Also keep these arrays, which another draft wrote and no version names."""
        self.check()
        self._lease = replace(self._lease, borrowed=(*self._lease.borrowed, *paths))
        self._files.publish(self._file, self._to_json(), replace=True)

    def check(self) -> None:
        """Raise if `gc` has deleted the lease, which it does before the draft's files."""
        if not self._files.exists(self._file):
            raise StorageError(
                f"This run stalled for so long that `gc` removed its unfinished files from "
                f"{self._files.location}. Nothing was committed. Run it again."
            )

    def release(self) -> None:
        self.stopped.set()
        self._thread.join()
        self._files.delete([self._heartbeat, self._file])

    def abandon(self, *, keep_files: bool = False) -> None:
        """Release the lease, and remove the files. If that fails, `gc` does it."""
        files = self._files
        with suppress(OSError, DistLPError):
            self.release()
            if not keep_files:
                files.delete([file.path for file in files.walk(self.path)])
            if isinstance(files, Folder) and not files.exists("zarr.json"):
                (files.root / "data").rmdir()

    def _to_json(self) -> bytes:
        return json.dumps(asdict(self._lease)).encode()

    def _beat(self) -> None:
        while not self.stopped.wait(BEAT_SECONDS):
            with suppress(OSError, DistLPError):
                self._files.write(self._heartbeat, [b"."])


def _machine() -> str:
    """Name the space in which a process id has meaning: containers can share a host's name."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [
            os.readlink("/proc/self/ns/pid"),
            Path("/proc/sys/kernel/random/boot_id").read_text(),
        ]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
