"""The time of `explain` on an open MNIST-1M model, for 21 random nodes."""

from functools import partial

import numpy as np

import dist_lp
from benchmarks import common


def main():
    data, small = common.mnist_1m(), common.mnist_1m(100_000)
    with common.work_folder() as folder:
        fit = partial(dist_lp.fit, folder, method="poisson")
        fit(features=small.features, labels=small.labels).explain(0)  # compiles
        fit(features=data.features, labels=data.labels)
        model = dist_lp.open(folder)
        ids = np.random.default_rng(0).choice(model.ids(), 21, replace=False)
        first, *later = (common.timed(partial(model.explain, node))[0] for node in ids)
    figures = {"first call": first, "median": float(np.median(later)), "slowest": max(later)}
    common.print_table([f"{name}, s" for name in figures], [list(figures.values())])
    common.save_figures("explain", figures)


if __name__ == "__main__":
    main()
