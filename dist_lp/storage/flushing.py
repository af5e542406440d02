"""Making files durable on other threads, while the work that wrote them goes on."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar


class Flusher:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(8)
        self._flushes: dict[str, Future[None]] = {}  # by the folder that each makes durable

    def start(self, folder: str, flush: Callable[[], None]) -> None:
        self._flushes[folder] = self._pool.submit(flush)

    def wait_for(self, folders: list[str]) -> None:
        wait([flush for flush in map(self._flushes.get, folders) if flush is not None])

    def finish(self) -> None:
        """Wait for all that were started, and raise the error of any that failed."""
        for folder in list(self._flushes):
            self._flushes.pop(folder).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


task_flusher: ContextVar[Flusher | None] = ContextVar("task_flusher", default=None)


@contextmanager
def flushing_aside() -> Iterator[None]:
    """Surround a task on a worker: what it writes is durable when the block ends."""
    token = task_flusher.set(flusher := Flusher())
    try:
        yield
        flusher.finish()
    finally:
        task_flusher.reset(token)
        flusher.close()
