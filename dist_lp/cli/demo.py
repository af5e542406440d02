"""`dist-lp demo`: a tour on the handwritten digits that scikit-learn ships."""

import tempfile
from pathlib import Path
from typing import Any

import click

from dist_lp.cli.output import print_summary, showing_progress

_LABELS_A_CLASS = 3
_HELD_BACK = 297  # rows that arrive by an update
_POSITIVE_DIGIT = 3


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path | None) -> None:
    """Fit, update and learn from positives on real data. FOLDER keeps the stores."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    images = images.astype("float32")  # each type of number has kernels of its own to compile
    click.echo(f"{len(images):,} handwritten digits (E. Alpaydin and C. Kaynak, UCI).\n")
    with tempfile.TemporaryDirectory(prefix="dist-lp-") as scratch, showing_progress():
        _propagate((folder or Path(scratch)) / "digits", images, digits)
        _find_positives((folder or Path(scratch)) / "threes", images, digits)


def _propagate(store: Path, images: Any, digits: Any) -> None:
    import numpy as np

    from dist_lp.api.entry import fit

    first, rng = len(images) - _HELD_BACK, np.random.default_rng(0)
    of_digit = (np.flatnonzero(digits[:first] == digit) for digit in range(10))
    chosen = np.concatenate([rng.choice(rows, _LABELS_A_CLASS, replace=False) for rows in of_digit])
    click.echo(f"1. Fit {first:,} of them from {len(chosen)} labels.")
    model = fit(store, features=images[:first], labels={row: digits[row] for row in chosen})
    _report(model, digits)
    unsure = model.predictions().compute().nsmallest(10, "confidence")["id"]
    click.echo(f"2. Add the other {_HELD_BACK}, and label the {len(unsure)} least sure.")
    model.update(add_nodes=images[first:], add_labels={row: digits[row] for row in unsure})
    _report(model, digits)


def _report(model: Any, digits: Any) -> None:
    rows = model.predictions().compute().query("status != 'given'")
    accuracy = (rows["label"].fillna(-1) == digits[rows["id"]]).mean()
    shown = ("version", "operation", "nodes", "edges", "changes", "statuses", "seconds")
    facts = {name: fact for name, fact in model.info().items() if name in shown}
    print_summary({"accuracy": f"{accuracy:.1%} of the unlabelled rows", **facts}, False)
    click.echo()


def _find_positives(store: Path, images: Any, digits: Any) -> None:
    import numpy as np

    from dist_lp.api.entry import fit_pu

    positive = digits == _POSITIVE_DIGIT
    known = np.random.default_rng(0).permutation(np.flatnonzero(positive))[:60]
    rest = np.setdiff1d(np.arange(len(digits)), known)
    click.echo(
        f"3. Find the other {_POSITIVE_DIGIT}s from {len(known)} of them, with no negatives."
    )
    model = fit_pu(store, positives=images[known], unlabelled=images[rest])
    rows = model.predictions().compute()
    accuracy = (rows["label"] == positive[rest][rows["id"]]).mean()
    prior = f"{model.prior:.3f} estimated, {positive[rest].mean():.3f} true"
    print_summary({"prior": prior, "accuracy": f"{accuracy:.1%}"}, False)
