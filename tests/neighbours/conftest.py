import itertools
from contextlib import ExitStack

import pytest

from dist_lp.config.resources import Resources
from dist_lp.execution.plan import NODE_BYTES, RESERVE, MemoryPlan
from dist_lp.execution.work import Work, open_runtime
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store


@pytest.fixture
def make_work(tmp_path):
    """Make work on a new store. `free` is the memory beyond the reserve."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def make(block_rows=64, free=10**9, nodes=0):
            runtime = stack.enter_context(open_runtime(Resources(workers=2)))
            budget = RESERVE + NODE_BYTES * nodes + free
            plan = MemoryPlan(budget, runtime.threads, nodes, block_rows, budget)
            store = Store(tmp_path / f"store{next(numbers)}", plan.cache)
            return Work(store, runtime, plan, writing=Draft.begin(store))

        yield make
