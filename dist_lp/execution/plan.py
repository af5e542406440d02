"""The memory plan: how one process's budget is shared out, checked before work starts.

    budget = RESERVE + node_bytes · nodes + cache + room

The reserve is the interpreter and its libraries. A step may hold `node_bytes` for every node:
NODE_BYTES, unless the work is known to need fewer.
The cache keeps stored blocks in memory. Room is what a step's tasks may use together: each step
sizes its batches to it, so the same code streams under a small budget and not under a large one.
"""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.resources import format_size
from dist_lp.errors import InputError, MemoryBudgetError

RESERVE = 330_000_000
LEARNING_RESERVE = 50_000_000  # more, for scikit-learn and SciPy's optimisers
NODE_BYTES = 24
EDGE_NODE_BYTES = 8  # all that a fit of edges needs. Only steps before and after a solve use them.
MAX_SLOTS = 2**31 - 1  # slots are int32
LEAST_TASK_ROOM = 24_000_000
CACHE_SHARE = 0.25
_BLOCK_COPIES = 6  # copies of a block that the most demanding task holds
_SMALLEST_BLOCK = 256


@dataclass(frozen=True)
class Shape:
    """The size of a job, as far as it is known before it runs."""

    nodes: int
    row_bytes: float  # of a node's features, neighbour list, edges and scores, on average
    reserve: int = RESERVE  # more for work that loads more libraries
    node_bytes: int = NODE_BYTES
    loaded_later: int = 0  # what its steps will add to the reserve


@dataclass(frozen=True)
class MemoryPlan:
    budget: int
    threads: int
    nodes: int
    block_rows: int
    least_budget: int
    reserve: int = RESERVE
    node_bytes: int = NODE_BYTES

    @property
    def free(self) -> int:
        """The cache and the room together."""
        return self.budget - self.reserve - self.node_bytes * self.nodes

    @property
    def free_in_solve(self) -> int:
        return self.free + min(self.node_bytes, EDGE_NODE_BYTES) * self.nodes

    @property
    def cache(self) -> int:
        return int(self.free * CACHE_SHARE)

    @property
    def room(self) -> int:
        return self.free - self.cache

    @property
    def task_room(self) -> int:
        return self.room // self.threads

    def require(self, task_bytes: float, what: str) -> None:
        """Refuse a step whose every task needs `task_bytes`, if they do not fit."""
        if task_bytes > self.task_room:
            least = self.reserve + _budget_for(
                self.node_bytes * self.nodes, self.threads, task_bytes
            )
            raise refusal(self.budget, least, what)

    def require_in_all(self, size: int, what: str) -> None:
        """Refuse a step that needs `size` bytes in a process, the cache's share included."""
        if size > self.free:
            raise refusal(self.budget, self.budget - self.free + size, what)

    def to_dict(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            "blocks": -(-self.nodes // self.block_rows),
            "block_rows": self.block_rows,
            "threads": self.threads,
            "budget_bytes": self.budget,
            "least_budget_bytes": self.least_budget,
            "reserve_bytes": self.reserve,
            "node_bytes": self.node_bytes * self.nodes,
            "cache_bytes": self.cache,
            "task_bytes": self.task_room,
        }


def plan_memory(shape: Shape, budget: int, threads: int, block_rows: int | None) -> MemoryPlan:
    """Choose the block size, unless it is given, and the threads that the budget can feed."""
    if shape.nodes > MAX_SLOTS:
        raise InputError(f"There are {shape.nodes:,} nodes, and a store holds {MAX_SLOTS:,}.")

    def needed(rows: int, threads: int) -> int:
        block_bytes = min(rows, shape.nodes) * shape.row_bytes
        task_bytes = max(LEAST_TASK_ROOM, _BLOCK_COPIES * block_bytes)
        held = shape.loaded_later + shape.node_bytes * shape.nodes
        return shape.reserve + _budget_for(held, threads, task_bytes)

    smallest = block_rows or _SMALLEST_BLOCK
    least = needed(smallest, 1)
    if budget < least:
        raise refusal(
            budget, least, f"Work on {shape.nodes:,} nodes" if shape.nodes else "Any work"
        )
    while needed(smallest, threads) > budget:
        threads -= 1
    rows = block_rows or _preferred_rows(shape)
    while needed(rows, threads) > budget:
        rows //= 2
    return MemoryPlan(budget, threads, shape.nodes, rows, least, shape.reserve, shape.node_bytes)


def edge_node_bytes(is_local: bool) -> int:
    """Return `node_bytes` for work on edges alone. A worker's tables of nodes fit its room."""
    return EDGE_NODE_BYTES if is_local else 0


def reading_memory(budget: int) -> int:
    """Return what readers may use, before the size of the input is known."""
    return plan_memory(Shape(0, 0), budget, 1, None).free


def refusal(budget: int, least: int, what: str) -> MemoryBudgetError:
    return MemoryBudgetError(
        f"{what} needs at least {format_size(least)} of memory, and the budget is "
        f"{format_size(budget)}. Give --memory {format_size(least)} or more."
    )


def _budget_for(held: int, threads: int, task_bytes: float) -> int:
    """Return what a budget must hold besides the reserve, if the nodes take `held` bytes."""
    return int(held + threads * task_bytes / (1 - CACHE_SHARE)) + 8


def _preferred_rows(shape: Shape) -> int:
    """Many blocks keep many workers busy. Few blocks mean few files, tasks and messages."""
    rows = 16_384
    while shape.nodes > (16 if rows < 2**16 else 128) * rows and rows < 2**20:
        rows *= 2
    while rows * shape.row_bytes > 64_000_000 and rows > _SMALLEST_BLOCK:
        rows //= 2
    return rows
