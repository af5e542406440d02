"""Neighbour search: `dist_lp.knn` against pynndescent and faiss, on all cores.

`python -m benchmarks.neighbours [--rows N] [--exact-rows N]`

Each peer runs at several settings, and is credited with its fastest that reaches the recall.
Recall is measured on the same random rows for all, against brute force in float64.
"""

import argparse
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pynndescent import NNDescent
from threadpoolctl import threadpool_info

import dist_lp
from benchmarks.common import data_folder, mnist_1m, print_table, save_figures

K, RECALL, JUDGED = 10, 0.95, 2000
HEADERS = ["Search", "Settings", "Seconds", "Recall", "Times ours"]


def load_faiss() -> Any:
    """Its wheel's old OpenBLAS takes new processors for ancient ones. NumPy's knows them."""
    known = {pool.get("architecture") for pool in threadpool_info()}
    if known & {"SkylakeX", "Cooperlake", "SapphireRapids"}:
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
    elif known & {"Haswell", "Zen"}:
        os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
    import faiss

    return faiss


faiss = load_faiss()


class Trial(NamedTuple):
    name: str
    settings: str
    seconds: float
    recall: float


class Judge:
    """Counts a neighbour as found if it is no further than the true k-th."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self.rows = np.random.default_rng(7).permutation(len(features))[:JUDGED]
        self.sample = features[self.rows].astype(np.float64)
        least = np.empty((len(self.rows), 0))
        for part in np.array_split(features, len(features) // 20_000 + 1):
            part = part.astype(np.float64)
            squares = (part**2).sum(axis=1) - 2 * self.sample @ part.T
            least = np.partition(np.hstack([least, squares]), K, axis=1)[:, : K + 1]
        self.radii = least.max(axis=1) + (self.sample**2).sum(axis=1)

    def recall(self, lists: np.ndarray) -> float:
        """`lists` are those of the judged rows, and may hold the row itself."""
        squares = ((self.features[lists] - self.sample[:, None]) ** 2).sum(axis=2)
        near = squares <= self.radii[:, None] * (1 + 1e-9)
        found = (near & (lists >= 0) & (lists != self.rows[:, None])).sum(axis=1)
        return float(np.minimum(found, K).mean() / K)

    def trial(self, name: str, settings: str, search: Callable[[], np.ndarray]) -> Trial:
        start = time.perf_counter()
        lists = search()
        return Trial(name, settings, time.perf_counter() - start, self.recall(lists[self.rows]))


def ours(judge: Judge, search: str) -> Trial:
    def run(features: np.ndarray) -> np.ndarray:
        return dist_lp.knn(features, k=K, search=search)[0].compute()

    run(judge.features[:21_000])  # compiles
    return judge.trial("dist-lp", search, lambda: run(judge.features))


def descent(judge: Judge) -> Iterator[Trial]:
    """For each number of trees, lengthen the lists until they reach the recall."""

    def run(features: np.ndarray, **settings: int) -> np.ndarray:
        index = NNDescent(features, n_jobs=-1, low_memory=False, random_state=0, **settings)
        return index.neighbor_graph[0][:, : K + 1]

    run(judge.features[:21_000], n_trees=4, n_neighbors=K + 1)  # compiles
    for trees in (4, 8):
        for length in (K + 1, 13, 15, 20, 30):
            settings = {"n_neighbors": length, "n_trees": trees}
            text = f"{length} neighbours, {trees} trees"
            trial = judge.trial("pynndescent", text, lambda s=settings: run(judge.features, **s))
            yield trial
            if trial.recall >= RECALL:
                break


def inverted_file(judge: Judge) -> Iterator[Trial]:
    """For each number of cells, use the fewest probes that reach the recall; that is not timed."""
    features = judge.features
    for factor in (2, 4):
        cells = factor * math.isqrt(len(features))
        start = time.perf_counter()
        index = faiss.index_factory(features.shape[1], f"IVF{cells},Flat")
        index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 40, 1
        index.train(features)
        index.add(features)
        building = time.perf_counter() - start
        while judge.recall(index.search(features[judge.rows], K + 1)[1]) < RECALL:
            index.nprobe += 1
        text = f"{cells} cells, {index.nprobe} probes"
        trial = judge.trial("faiss IVF", text, lambda i=index: i.search(features, K + 1)[1])
        yield trial._replace(seconds=trial.seconds + building)


def flat(judge: Judge) -> Trial:
    def run() -> np.ndarray:
        features = judge.features.astype(np.float32)
        index = faiss.IndexFlatL2(features.shape[1])
        index.add(features)
        return index.search(features, K + 1)[1]

    return judge.trial("faiss flat", "", run)


def report(title: str, own: Trial, peers: list[Trial]) -> dict[str, object]:
    print(title)
    print_table(HEADERS, [[*trial, trial.seconds / own.seconds] for trial in (own, *peers)])
    best = min(trial.seconds for trial in peers if trial.recall >= RECALL)
    print(f"The fastest peer that reaches the recall takes {best / own.seconds:.2f} times ours.\n")
    return {"trials": [trial._asdict() for trial in (own, *peers)], "ratio": best / own.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--exact-rows", type=int, default=70_000)
    arguments = parser.parse_args()
    judge = Judge(np.load(mnist_1m(arguments.rows).features))
    own, peers = ours(judge, "approx"), [*descent(judge), *inverted_file(judge)]
    figures = {"approximate": report(f"Approximate, {arguments.rows:,} x 64", own, peers)}
    with np.load(data_folder() / "features" / "mnist.npz") as file:
        judge = Judge(file["X"][: arguments.exact_rows])
    title = f"Exact, {len(judge.features):,} x 784"
    figures["exact"] = report(title, ours(judge, "exact"), [flat(judge)])
    save_figures("neighbours", figures)


if __name__ == "__main__":
    main()
