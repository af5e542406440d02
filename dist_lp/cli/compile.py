"""`dist-lp compile`: fill the kernel cache, by running small examples of every kind of work."""

import io
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from dist_lp.cli.demo import demo

_ROWS = 1200
_LARGE_ROWS, _PATH_ROWS = 400_000, 500  # enough for an update to stay local
_WIDE_ROWS, _WIDE_COLUMNS = 27_000, 260  # enough for the search to project them
_WIDTHS = (1, 2, 4, 8, 16)  # the numbers of columns of scores that a kernel can take at once


@click.command("compile")
@click.pass_context
def compile_kernels(context: click.Context) -> None:
    """Compile the kernels for this processor now, so that later commands do not wait."""
    from dist_lp.kernels.cache import writable_folder

    if (cache := writable_folder()) is None:
        raise click.UsageError("No cache folder can be written. Set NUMBA_CACHE_DIR to one.")
    with tempfile.TemporaryDirectory(prefix="dist-lp-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with redirect_stdout(io.StringIO()):
            context.invoke(demo)
        _run_on_features(Path(folder))
        _run_on_edges(Path(folder))
        _run_on_a_large_graph(Path(folder))
    _run_halo_kernels()
    click.echo(f"{_compile_other_widths()} kernels are ready. New ones were put in {cache}.")


def _run_on_features(folder: Path) -> None:
    import numpy as np
    from scipy import sparse

    from dist_lp.api.entry import fit, knn

    rows = np.random.default_rng(0).random((_ROWS, 2))
    forms = {"single": rows.astype("float32"), "double": rows, "sparse": sparse.csr_array(rows)}
    for name, features in forms.items():
        options: dict[str, Any] = {"search": "approx", "weights": "cosine", "block_rows": 256}
        model = fit(folder / name, features=features, labels={0: "a", 1: "b"}, **options)
        model.update(add_nodes=features[:3], remove_nodes=[5])
        model.predict(features[:3])
    wide = np.random.default_rng(0).random((_WIDE_ROWS, 2)).repeat(_WIDE_COLUMNS // 2, axis=1)
    for dtype in ("float32", "float64"):
        knn(wide.astype(dtype), search="approx", metric="cosine")


def _run_on_edges(folder: Path) -> None:
    import numpy as np
    import pandas as pd

    from dist_lp.api.entry import fit

    ids = np.char.add("n", np.arange(_ROWS).astype(str))
    ring = pd.DataFrame({"source": ids, "target": np.roll(ids, 1)})
    labels = {ids[row]: row % 3 for row in range(0, _ROWS, 20)}
    variants: list[dict[str, Any]] = [{}, {"tol": 1e-10}, {"method": "harmonic"}]
    variants += [{"keep_top": 2}, {"keep_top": 2, "tol": 1e-10}, {"method": "auto"}]
    for number, variant in enumerate(variants):
        options: dict[str, Any] = {"method": "poisson"} | variant
        for edges in (ring, ring.assign(weight=np.linspace(1, 2, _ROWS))):
            store = folder / f"{number}-{edges.shape[1]}"
            model = fit(store, edges=edges, labels=labels, block_rows=256, **options)
            model.update(add_labels={"n1": 1})
            model.update(add_edges=[("n1", "new")], remove_nodes=["n7"])
            model.export(folder / "out.csv")
            model.explain("n2")
    model = fit(folder / "amounts", edges=ring.assign(amount=1.5), labels=labels)
    model.update(remove_edges=ring[:1])
    for first in (0, 2**40):
        fit(folder / f"from-{first}", edges=[(first, first + 2)], labels={first: "a"})
    # So many ids under so small a budget are numbered in several ranges.
    edges = pd.concat([ring] * 200)
    fit(folder / "ranges", edges=edges, labels=labels, method="poisson", memory="380MB", workers=1)


def _run_on_a_large_graph(folder: Path) -> None:
    """Fit and update many long paths, with labels at one end of each."""
    import numpy as np
    import pandas as pd

    from dist_lp.api.entry import fit

    numbers = np.arange(_LARGE_ROWS)
    linked, first = numbers[numbers % _PATH_ROWS > 0], numbers[numbers % _PATH_ROWS < 2]
    for ids, tol in ((np.char.add("n", numbers.astype(str)), 1e-4), (numbers, 1e-10)):
        edges = pd.DataFrame({"source": ids[linked - 1], "target": ids[linked]})
        labels = pd.DataFrame({"id": ids[first], "label": first % 2})
        store = folder / f"paths-{tol}"
        model = fit(store, edges=edges, labels=labels, method="poisson", tol=tol, alpha=0.5)
        model.update(add_labels={ids[2].item(): 0})
        model.update(remove_edges=edges[3:4])


def _run_halo_kernels() -> None:
    """Only the workers of a cluster run these."""
    import numpy as np

    from dist_lp.kernels import halo, steps
    from dist_lp.kernels.vectors import lanes

    slots, owners = np.zeros(1, np.int32), np.zeros(1, np.uint32)
    halo.foreign_columns(np.arange(2), slots, owners, 1, 0, np.zeros((1, 1), bool))
    halo.renumber(slots, 0, 1, slots, slots, 0)
    rounded, packed = np.zeros((1, 2), np.int8), np.zeros(3, np.int8)
    steps.pack_steps(rounded, slots, 2, packed, lanes(1))
    for dtype in ("float32", "float64"):
        steps.add_steps(packed, 2, np.zeros(1, dtype), np.zeros((1, 1), dtype), lanes(1))


def _compile_other_widths() -> int:
    """Compile each kernel that ran with a vector width for all widths. Return how many exist."""
    from numba import types
    from numba.extending import is_jitted

    from dist_lp.kernels import push

    add_residual: Any = push.add_residual
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("dist_lp.kernels.")]
    members = (item for module in modules for item in vars(module).items())
    kernels = {kernel for name, kernel in members if name[0] != "_" and is_jitted(kernel)}
    for signature in add_residual.signatures:  # the examples give it only float64 scores
        add_residual.compile((*signature[:4], signature[4].copy(types.float32), *signature[5:]))
    for kernel in kernels:
        for *others, last in kernel.signatures:
            if isinstance(last, types.UniTuple) and last.dtype == types.int64:
                for width in _WIDTHS:
                    kernel.compile((*others, types.UniTuple(types.int64, width)))
    return sum(len(kernel.signatures) for kernel in kernels)
