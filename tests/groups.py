"""Groups of workers, played by threads."""

import queue
from concurrent.futures import ThreadPoolExecutor

import cloudpickle

from dist_lp.execution.runtime import Peers


class ThreadPeers(Peers):
    def __init__(self, rank, queues):
        super().__init__(lambda report: None, rank, len(queues))
        self.queues = queues

    def send(self, rank, array, tag=None):
        self.queues[rank][self.rank].put((array, tag))

    def receive(self, rank):
        return self.queues[self.rank][rank].get(timeout=120)


def run_group_of(size):
    """Return a `Runtime.run_group` with so many workers, each with its own copy of the program."""

    def run_group(runtime, program, most, listen):
        ranks, sealed = range(min(most, size)), cloudpickle.dumps(program)
        queues = [[queue.SimpleQueue() for _ in ranks] for _ in ranks]
        with ThreadPoolExecutor(len(ranks)) as pool:
            return list(
                pool.map(lambda r: cloudpickle.loads(sealed)(ThreadPeers(r, queues)), ranks)
            )

    return run_group
