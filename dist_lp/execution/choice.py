"""Where a run's tasks run."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from dist_lp.config.resources import Resources
from dist_lp.execution.machine import core_count, memory_limit
from dist_lp.execution.runtime import Runtime


@contextmanager
def open_runtime(resources: Resources) -> Iterator[Runtime]:
    """Choose the cluster that `resources` names, else the current Client, else local threads."""
    if resources.scheduler or resources.cluster or "distributed" in sys.modules:
        from dist_lp.execution.connect import open_cluster

        with open_cluster(resources) as remote:
            if remote is not None:
                yield remote
                return
    threads, memory = resources.workers or core_count(), resources.memory or memory_limit()
    with closing(Runtime(threads, memory)) as runtime:
        yield runtime
