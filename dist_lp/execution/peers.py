"""How the tasks of a group, which run at once and one to a worker, talk to each other."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array


class Peers:
    """One task's view of its group. This class is a group of one, in the client's process.

    Tasks are numbered by `rank`, from 0 to `size` - 1. The arrays that one task sends to another
    arrive in order. `report` passes a value to the client while the task goes on.
    """

    def __init__(self, report: Callable[[Any], None], rank: int = 0, size: int = 1) -> None:
        self.report, self.rank, self.size = report, rank, size
        self.others = [other for other in range(size) if other != rank]

    def send(self, rank: int, array: Array, tag: int = 0) -> None:
        """Start sending an array to another task. Nothing may write to it until it arrives."""
        raise ValueError(f"A group of one has no task {rank}.")

    def receive(self, rank: int) -> tuple[Array, int]:
        """Wait for the next array from another task, and its tag."""
        raise ValueError(f"A group of one has no task {rank}.")

    def has_arrived(self, rank: int) -> bool:
        """Tell whether `receive` would not have to wait."""
        return False

    def all_gather(self, array: Array) -> Array:
        """Return the arrays that all tasks give to this call, stacked in order of rank."""
        for rank in self.others:
            self.send(rank, array)
        return np.stack([array if r == self.rank else self.receive(r)[0] for r in range(self.size)])
