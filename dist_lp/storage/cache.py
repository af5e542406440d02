"""What has been read from a store, kept in memory up to a number of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, TypeAlias

# What a value was made from. Its texts are the paths of arrays.
Key: TypeAlias = tuple[Hashable, ...]


class Cache:
    """Drops the least recently used. Stored arrays never change, so none is ever stale."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._values: OrderedDict[Key, Any] = OrderedDict()
        self._pinned: dict[Key, Any] = {}
        self._size = self._pinned_size = 0
        self._lock = threading.Lock()

    def get(self, key: Key, *, keep: bool = True) -> Any:
        """Return a value, or None. Without `keep`, this does not count as a use."""
        with self._lock:
            if keep and key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key, self._pinned.get(key))

    def put(self, key: Key, value: Any) -> None:
        with self._lock:
            if key not in self._values and value.nbytes <= self.capacity:
                self._values[key] = value
                self._size += value.nbytes
                self._trim()

    def pin(self, key: Key, value: Any) -> bool:
        """Keep a value that is stored nowhere else, if there is room. It is never dropped."""
        with self._lock:
            if self._pinned_size + value.nbytes > self.capacity:
                return False
            self._pinned[key] = value
            self._pinned_size += value.nbytes
            self._trim()
            return True

    def keep_only(self, paths: set[str]) -> None:
        """Drop what was made from any other array."""
        with self._lock:
            for key in list(self._values):
                if not paths.issuperset(part for part in key if isinstance(part, str)):
                    self._size -= self._values.pop(key).nbytes

    def resize(self, capacity: int) -> None:
        with self._lock:
            self.capacity = capacity
            self._trim()

    def _trim(self) -> None:
        while self._values and self._size + self._pinned_size > self.capacity:
            self._size -= self._values.popitem(last=False)[1].nbytes
