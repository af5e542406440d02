"""Neighbour search: `dist_lp.knn` against other libraries, on all cores.

The parts are `mnist` (MNIST-1M), `wide` (the same, turned into 768 columns), `sentences` (MiniLM
vectors of banking77 and clinc150), `pairs` (tf-idf of 160,000 random pairs of banking77 texts),
`exact` (MNIST's 784 pixels), `identical` (nine rows in ten are
the same) and `workers` (two worker processes against two threads).

A peer runs with the first of its settings in `neighbour_peers.PEERS`, or with --all-settings with
each of them. It is credited with its fastest run that reaches the recall. On a million rows only
pynndescent runs unless --peers names others: on 40,000 wide rows they took over twice as long.
"""

import argparse
import math
from functools import partial

import numpy as np

import dist_lp
from benchmarks.cluster import running
from benchmarks.common import (
    cache_folder,
    choose_parts,
    data_folder,
    mnist_1m,
    print_table,
    save_figures,
    timed,
)
from benchmarks.neighbour_peers import PEERS, RECALL, Judge, K

WIDE_COLUMNS = 768
APPROXIMATE = [name for name in PEERS if name != "flat"]


def mnist(rows: int | None) -> np.ndarray:
    return np.load(mnist_1m(rows or 1_000_000).features)


def wide(rows: int | None) -> np.ndarray:
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDE_COLUMNS, 64)))[0]
    return mnist(rows) @ turn.T.astype(np.float32)


def sentences(rows: int | None) -> np.ndarray:
    path = cache_folder() / "sentences.npy"
    if not path.exists():
        import pandas as pd

        from dist_lp.text.models import find_model
        from dist_lp.text.sentences import Encoder

        encoder = Encoder(find_model("Xenova/all-MiniLM-L6-v2"))
        files = (data_folder() / "text" / f"{name}.csv.gz" for name in ("banking77", "clinc150"))
        np.save(path, np.vstack([encoder.encode(list(pd.read_csv(f)["text"]))[0] for f in files]))
    return np.load(path)[:rows]


def pairs(rows: int | None) -> np.ndarray:
    path = cache_folder() / "pairs.npy"
    if not path.exists():
        import pandas as pd

        from dist_lp.text import tfidf

        texts = pd.read_csv(data_folder() / "text" / "banking77.csv.gz")["text"].to_numpy()
        drawn = np.random.default_rng(0).choice(texts, (160_000, 2))
        batches = tfidf._counts(texts, False)
        holders = sum(np.bincount(own.indices, minlength=own.shape[1]) for own in batches)
        idf = (1 + np.log((1 + len(texts)) / (1 + holders))).astype(np.float32)
        np.save(path, tfidf.encode_tfidf(idf, [" ".join(pair) for pair in drawn], False)[0])
    return np.load(path)[:rows]


def pixels(rows: int | None) -> np.ndarray:
    with np.load(data_folder() / "features" / "mnist.npz") as file:
        return file["X"][:rows]


def ours(features, search="approx", **options) -> np.ndarray:
    return dist_lp.knn(features, k=K, search=search, **options)[0].compute()


def against_peers(load, search, usual_peers, target, given):
    judge = Judge(load(given.rows))
    ours(judge.features[:21_000], search)  # compiles
    own = judge.trial(search, partial(ours, judge.features, search))
    table = [["dist-lp", *own, 1.0]]
    print(f"{judge.features.shape}: ours takes {own.seconds:.2f} s", flush=True)
    for name in usual_peers if given.peers is None else given.peers:
        peer, choices = PEERS[name]
        for settings in choices if given.all_settings else choices[:1]:
            trial = peer(judge, *settings)
            table.append([name, *trial, trial.seconds / own.seconds])
            print(f"{name}, {trial.settings}: {trial.seconds:.2f} s", flush=True)
    print_table(["Search", "Settings", "Seconds", "Recall", "Times ours"], table)
    ratio = min((row[-1] for row in table[1:] if row[-2] >= RECALL), default=math.nan)
    print(f"The fastest peer at the recall takes {ratio:.2f} times ours. The target is {target}.\n")
    return {"table": table, "ratio": ratio}


def identical(given):
    table, rng = [], np.random.default_rng(0)
    for rows in (20_000, given.rows or 200_000):
        distinct = np.ascontiguousarray(mnist(given.rows or 200_000)[:rows, :16])
        repeated = np.where(rng.random((rows, 1)) < 0.9, distinct[0], distinct)
        ours(distinct, "auto")  # compiles
        seconds = [timed(partial(ours, own, "auto"), 3)[0] for own in (repeated, distinct)]
        table.append([rows, *seconds, seconds[0] / seconds[1], "about 1"])
    print_table(["Rows", "Nine in ten identical, s", "Distinct, s", "Ratio", "Target"], table)
    return table


def workers(given):
    seconds = []
    for count in (2, 0):
        with running(count):
            ours(mnist_1m(100_000).features)  # imports and compiles
            options = {} if count else {"workers": 2}
            features = mnist_1m(given.rows or 1_000_000).features
            seconds.append(timed(partial(ours, features, **options))[0])
    row = [*seconds, seconds[0] / seconds[1], "about 1"]
    print_table(["Two workers, s", "Two threads, s", "Ratio", "Target"], [row])
    return row


PARTS = {
    "mnist": partial(against_peers, mnist, "approx", ["pynndescent"], 3.5),
    "wide": partial(against_peers, wide, "approx", ["pynndescent"], 2),
    "sentences": partial(against_peers, sentences, "approx", APPROXIMATE, 2),
    "pairs": partial(against_peers, pairs, "approx", ["pynndescent"], 1.5),
    "exact": partial(against_peers, pixels, "exact", ["flat"], 5),
    "identical": identical,
    "workers": workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="use fewer rows")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS))
    parser.add_argument("--all-settings", action="store_true")
    given = choose_parts(parser, list(PARTS), len(PARTS))
    for part in given.parts:
        print(part, flush=True)
        save_figures(f"neighbours-{part}", PARTS[part](given))


if __name__ == "__main__":
    main()
