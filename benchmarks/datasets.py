"""The large data sets, generated once into a cache folder.

`python -m benchmarks.datasets [NODES ...]` makes MNIST-1M, and planted graphs of those sizes.
"""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
_CLASSES, _COMMUNITIES = 10, 1000
_EDGE_BATCH = 1_000_000


@dataclass(frozen=True)
class Dataset:
    """Ids run from 0. It has either `features` or `edges`."""

    folder: Path

    @property
    def features(self) -> Path:
        return self.folder / "features.npy"

    @property
    def edges(self) -> Path:
        text = self.folder / "edges.csv"
        return text if text.exists() else self.folder / "edges.parquet"

    @property
    def labels(self) -> Path:
        """`id,label` of a random 1% of the nodes."""
        return self.folder / "labels.csv"

    @property
    def truth(self) -> Path:
        """The class of every node, by id."""
        return self.folder / "truth.npy"

    def accuracy(self, ids: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean(np.load(self.truth)[ids] == labels))


def draw_labels(truth: np.ndarray, seed: int) -> np.ndarray:
    """Label a random 1% of the nodes, and one node of each class that this misses."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(truth >= 0))
    firsts = order[np.unique(truth[order], return_index=True)[1]]
    known = np.union1d(order[: round(0.01 * len(truth))], firsts)
    y = np.full(len(truth), -1)
    y[known] = truth[known]
    return y


def data_folder() -> Path:
    """The public data sets, which the repository does not hold."""
    folder = Path(os.environ.get("DIST_LP_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        sys.exit(f"{folder} is absent. Set DIST_LP_DATA to the folder of the public data sets.")
    return folder


def cache_folder() -> Path:
    folder = Path(
        os.environ.get("DIST_LP_BENCH_CACHE", Path(tempfile.gettempdir(), "dist-lp-bench"))
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


def mnist_1m(rows: int = 1_000_000) -> Dataset:
    """MNIST shifted by up to 1 row and 2 columns, on the images' first 64 principal components."""
    return _cached(f"mnist-{rows}", partial(_write_mnist, rows))


def planted(nodes: int, folder: Path | None = None) -> Dataset:
    """10 classes of 100 communities, and 5 edges a node: 80% in a community, the rest uniform.

    It is kept in `folder`, or else in the cache.
    """
    if nodes % _COMMUNITIES:
        raise ValueError(f"The number of nodes must be a multiple of {_COMMUNITIES}, not {nodes}.")
    return _cached(f"planted-{nodes}", partial(_write_planted, nodes), folder)


def as_csv(data: Dataset, folder: Path, *, text: bool) -> Dataset:
    """Copy a planted graph into `folder` with its edges as CSV. With `text`, node 7 is n7."""

    def lines(batch: pa.RecordBatch) -> pa.Buffer:
        if text:
            ends = (pc.binary_join_element_wise("n", ids.cast(pa.string()), "") for ids in batch)
            batch = pa.record_batch(list(ends), names=batch.column_names)
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(batch, sink := pa.BufferOutputStream(), options)
        return sink.getvalue()

    copy = Dataset(Path(tempfile.mkdtemp(dir=folder)))
    with open(copy.folder / "edges.csv", "wb") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        file.write(b"source,target\n")
        for batch in pq.ParquetFile(data.edges).iter_batches(4 * _EDGE_BATCH):
            file.writelines(pool.map(lines, pa.table(batch).to_batches(_EDGE_BATCH // 4)))
    header, *rows = data.labels.read_text().splitlines(keepends=True)
    copy.labels.write_text(("n" if text else "").join([header, *rows]))
    copy.truth.symlink_to(data.truth)
    return copy


def _cached(
    name: str,
    write: Callable[[Dataset, np.random.Generator], np.ndarray],
    parent: Path | None = None,
) -> Dataset:
    """Generate a data set unless it is there. Its folder appears whole or not at all."""
    folder = (parent or cache_folder()) / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft, rng = Dataset(Path(scratch, name)), np.random.default_rng(0)
            draft.folder.mkdir()
            truth = write(draft, rng).astype(np.int8)
            np.save(draft.truth, truth)
            known = np.sort(rng.choice(len(truth), len(truth) // 100, replace=False))
            table = np.column_stack([known, truth[known]])
            np.savetxt(draft.labels, table, "%d", ",", header="id,label", comments="")
            if not folder.exists():
                draft.folder.rename(folder)
    return Dataset(folder)


def _write_mnist(rows: int, data: Dataset, rng: np.random.Generator) -> np.ndarray:
    with np.load(data_folder() / "features" / "mnist.npz") as file:
        images, digits = file["X"], file["y"]
    mean = images.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = (batch - mean for batch in np.array_split(images, 10))
    scatter = sum((batch.T @ batch).astype(np.float64) for batch in centred)
    components = (np.linalg.eigh(scatter).eigenvectors[:, :-65:-1] / 255).astype(np.float32)

    shifts = list(itertools.product(range(3), range(5)))
    padded = np.pad(images.reshape(-1, 28, 28), ((0, 0), (1, 1), (2, 2)))
    chosen = rng.choice(len(shifts) * len(images), rows, replace=False)
    shift, image = np.divmod(chosen, len(images))
    features = np.lib.format.open_memmap(data.features, "w+", np.float32, (rows, 64))
    for number, (top, left) in enumerate(shifts):
        for batch in np.array_split(np.flatnonzero(shift == number), 10):
            moved = padded[image[batch], top : top + 28, left : left + 28].reshape(-1, 784)
            features[batch] = (moved - mean) @ components
    features.flush()
    return digits[image]


def _write_planted(nodes: int, data: Dataset, rng: np.random.Generator) -> np.ndarray:
    ids, size = rng.permutation(nodes), nodes // _COMMUNITIES
    schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
    with (
        pq.ParquetWriter(data.edges, schema, use_dictionary=False) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        written = pool.submit(int)
        for start in range(0, 5 * nodes, _EDGE_BATCH):
            count = min(_EDGE_BATCH, 5 * nodes - start)
            source, anywhere = rng.integers(nodes, size=(2, count))
            inside = source // size * size + anywhere % size
            target = np.where(rng.random(count) < 0.8, inside, anywhere)
            table = pa.table([ids[source], ids[target]], schema=schema)
            written.result()
            written = pool.submit(writer.write_table, table)  # while the next batch is drawn
        written.result()
    truth = np.empty(nodes, np.int8)
    truth[ids] = np.repeat(np.arange(_CLASSES, dtype=np.int8), nodes // _CLASSES)
    return truth


if __name__ == "__main__":
    print(mnist_1m().folder)
    for word in sys.argv[1:]:
        print(planted(int(word)).folder)
