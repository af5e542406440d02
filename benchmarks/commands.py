"""Every command on every kind of store, as a process and through the API.

`python -m benchmarks.commands [KIND ...] [--rows N] [--through cli|api]`

Each time is given in seconds, and as a share of a plain fit's in the same run.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dist_lp
from benchmarks import common
from dist_lp.config.fields import flag

KINDS = {  # the options of the fit, and the file of its labels
    "poisson": ({"method": "poisson"}, "classes.csv"),
    "default": ({}, "classes.csv"),
    "numbers": ({"numeric": True}, "numbers.csv"),
    "tags": ({"multi_label": True}, "classes.csv"),
    "pu": ({"prior": 0.1}, "positives.csv"),
}


def write_inputs(data, folder):
    """Write each kind's labels, 100 more of them, and ten new rows."""
    truth, given = np.load(data.truth), pd.read_csv(data.labels)["id"].to_numpy()
    others = np.setdiff1d(np.arange(len(truth)), given)
    for prefix, ids in (("", given), ("more-", others[:: len(others) // 100][:100])):
        classes = pd.DataFrame({"id": ids, "label": truth[ids]})
        classes.to_csv(folder / f"{prefix}classes.csv", index=False)
        classes.assign(label=truth[ids] + 0.5).to_csv(folder / f"{prefix}numbers.csv", index=False)
        classes[["id"]][truth[ids] == 3].to_csv(folder / f"{prefix}positives.csv", index=False)
    np.save(folder / "new.npy", np.load(data.features, mmap_mode="r")[:10] * np.float32(1.01))
    return int(others[0])


def steps(kind, data, folder, node):
    """Return each step's name, command, arguments and options."""
    options, labels = KINDS[kind]
    fit, given, add = "fit", "labels", "add_labels"
    if kind == "pu":
        fit, given, add = "pu", "positive_ids", "add_positives"
    return [
        ("fit", fit, [], {"features": data.features, given: folder / labels, **options}),
        ("export to CSV", "export", [folder / "out.csv"], {}),
        ("export to JSON lines", "export", [folder / "out.jsonl"], {}),
        ("get", "get", [node], {}),
        ("explain", "explain", [node], {}),
        ("evaluate", "evaluate", [], {}),
        ("suspects", "suspects", [], {}),
        ("suggest", "suggest", [], {"count": 100}),
        ("predict", "predict", [folder / "new.npy", folder / "new.csv"], {}),
        ("report", "report", [folder / "report.html"], {}),
        ("update, more labels", "update", [], {add: folder / f"more-{labels}"}),
        ("update, ten nodes", "update", [], {"add_nodes": folder / "new.npy"}),
    ]


def as_process(store, command, arguments, options):
    words = []
    for name, value in options.items():
        words += [flag(name)] if value is True else [flag(name), value]
    return common.dist_lp(command, store, *arguments, *words).seconds


def as_call(store, command, arguments, options):
    if command in ("fit", "pu"):
        call = partial(dist_lp.fit if command == "fit" else dist_lp.fit_pu, store)
    else:
        call = getattr(dist_lp.open(store), command)
    return common.timed(partial(call, *arguments, **options))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--through", choices=("cli", "api"), default="cli")
    given = common.choose_parts(parser, list(KINDS), len(KINDS))
    run, data = as_process if given.through == "cli" else as_call, common.mnist_1m(given.rows)
    seconds = {}
    with common.work_folder() as name:
        folder, store = Path(name), Path(name, "store")
        node = write_inputs(data, folder)
        for kind in dict.fromkeys(["poisson", *given.parts]):
            listed = steps(kind, data, folder, node)
            seconds[kind] = {step: run(store, *call) for step, *call in listed}
            shutil.rmtree(store)
    plain = seconds["poisson"]["fit"]
    rows = [
        [step, *(f"{times[step]:.2f} s, {times[step] / plain:.2f}" for times in seconds.values())]
        for step in seconds["poisson"]
    ]
    common.print_table(["Command", *seconds], rows)
    common.save_figures(f"commands-{given.through}-{given.rows}", seconds)


if __name__ == "__main__":
    main()
