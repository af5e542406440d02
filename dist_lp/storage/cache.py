"""Arrays kept in memory, up to a number of bytes."""

import threading
from collections import OrderedDict

from dist_lp.kernels.arrays import Array


class Cache:
    """Drops the least recently used. Stored arrays never change, so none is ever stale."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._arrays: OrderedDict[str, Array] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, path: str) -> Array | None:
        with self._lock:
            if path in self._arrays:
                self._arrays.move_to_end(path)
            return self._arrays.get(path)

    def put(self, path: str, array: Array) -> None:
        with self._lock:
            if path not in self._arrays and array.nbytes <= self.capacity:
                self._arrays[path] = array
                self._size += array.nbytes
                self._trim()

    def keep_only(self, paths: set[str]) -> None:
        with self._lock:
            for path in self._arrays.keys() - paths:
                self._size -= self._arrays.pop(path).nbytes

    def resize(self, capacity: int) -> None:
        with self._lock:
            self.capacity = capacity
            self._trim()

    def _trim(self) -> None:
        while self._arrays and self._size > self.capacity:
            self._size -= self._arrays.popitem(last=False)[1].nbytes
