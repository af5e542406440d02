"""Rows that are written as deltas read back as those of a plain list do."""

import json
import tempfile

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from dist_lp.errors import DamagedStoreError
from dist_lp.ids import from_texts
from dist_lp.model.column import Column
from dist_lp.storage import chunks
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Panels, patches_of
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.rows import Ragged, as_rows, as_value, offsets_of
from dist_lp.storage.store import Store

BLOCK = 64


def lists(rows):
    weights = np.array([weight for row in rows for weight in row], float)
    lengths = np.array(list(map(len, rows)), int)
    entries = (10 * weights).astype(np.int32)
    return Ragged(offsets_of(lengths), entries, weights[: len(weights) * (weights != 1).any()])


def from_lists(ragged):
    assert_array_equal(ragged.entries, 10 * (ragged.weights if len(ragged.weights) else 1))
    return [(part / 10).tolist() for part in np.split(ragged.entries, ragged.offsets[1:-1])]


# For each kind: how to draw a row, how to store a list of rows, and how to list stored ones.
KINDS = {
    "dense": (lambda rng: rng.integers(9, size=3).tolist(), np.array, np.ndarray.tolist),
    "text": (lambda rng: "é7"[: rng.integers(3)] * 3, from_texts, lambda own: own.to_pylist()),
    "sparse": (
        lambda rng: rng.integers(2, size=4).astype(float).tolist(),
        lambda rows: csr_array(np.array(rows)),
        lambda own: own.toarray().tolist(),
    ),
    "lists": (lambda rng: [1.0 + (rng.random() < 0.1)] * rng.integers(3), lists, from_lists),
}


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 32)
    monkeypatch.setattr("dist_lp.model.column.SMALL_DELTA", 0)
    monkeypatch.setattr("dist_lp.model.column.FOLD_SHARE", 0.25)
    monkeypatch.setattr("os.fsync", lambda _: None)


def column_of(store, items, slots, block_rows=BLOCK):
    blocks = [{} if item is None else {"x": item} for item in items]
    return Column(store, "x", block_rows, slots, blocks)


def after(items, written):
    return [written[block]["x"] if block in written else item for block, item in enumerate(items)]


def reopened(store, items, slots):
    """Return the column as another process finds it, through a manifest's JSON."""
    blocks = tuple({"x": item} for item in items)
    document = json.loads(Manifest("pu", BLOCK, slots, blocks).to_json())
    return Column(Store(store.location), "x", BLOCK, slots, Manifest.from_document(document).blocks)


def chosen(rng, among, count):
    return np.sort(rng.choice(among, count, replace=False))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(
    seed=st.integers(0, 99),
    sizes=st.lists(st.sampled_from([1, 2, 5, 12, 40]), min_size=6, max_size=10),
)
def test_rows_read_back(kind, seed, sizes):
    draw, stored, listed = KINDS[kind]
    rng, truth, items = np.random.default_rng(seed), [], []
    with tempfile.TemporaryDirectory() as folder:
        draft = Draft.begin(store := Store(folder))
        for size in [0, *sizes]:
            old, added = len(truth), int(rng.integers(4)) if size else 3 * BLOCK - 5
            slots = np.append(chosen(rng, old, size), np.arange(old, old + added))
            truth += [None] * added
            items += [None] * (-(-len(truth) // BLOCK) - len(items))
            for slot in slots:
                truth[slot] = draw(rng)
            rows = stored([truth[slot] for slot in slots])
            items = after(items, column_of(store, items, len(truth)).write_rows(draft, slots, rows))
            column, some = reopened(store, items, len(truth)), chosen(rng, len(truth), 7)
            assert listed(column.rows(some)) == [truth[slot] for slot in some]
            for block in range(len(items)):
                own = truth[block * BLOCK : (block + 1) * BLOCK]
                whole = as_rows(column.block(block))
                assert listed(as_value(whole)) == own
                entries = whole.size if kind == "dense" else len(whole.entries)
                assert (column.length(block), column.block_values(block)) == (len(own), entries)
        draft.abandon()


@settings(max_examples=10)
@given(
    seed=st.integers(0, 99),
    sizes=st.lists(st.sampled_from([0, 1, 5, 12, 60]), min_size=8, max_size=12),
)
def test_columns_of_panels_read_back(seed, sizes):
    """A size of 0 stands for a change of the classes, which renumbers the columns."""
    rng, truth, items = np.random.default_rng(seed), np.zeros((150, 3)), [Panels()] * 3
    with tempfile.TemporaryDirectory() as folder:
        draft = Draft.begin(store := Store(folder))
        for size in [140, *sizes]:
            if not size:
                items = [item.renumbered({0: 1, 2: 0}) for item in items]
                truth = np.column_stack([truth[:, 2], truth[:, 0], np.zeros(150)])
            slots, columns = chosen(rng, 150, size), chosen(rng, 3, rng.integers(1, 4)).tolist()
            truth[np.ix_(slots, columns)] = rows = rng.random((size, len(columns)))
            written = column_of(store, items, 150).write_rows(draft, slots, rows, columns)
            items = after(items, written)
            column, some = reopened(store, items, 150), chosen(rng, 150, 20)
            assert_array_equal(column.panel_rows(some, [2, 0], float), truth[some][:, [2, 0]])
            for block in range(len(items)):
                own = truth[block * BLOCK : (block + 1) * BLOCK]
                assert_array_equal(column.panel(block, range(3), float), own)
        draft.abandon()


def test_many_small_writes_leave_few_deltas(tmp_path):
    draft, rng = Draft.begin(store := Store(tmp_path)), np.random.default_rng(0)
    items, most, folds = [draft.put("x", np.zeros(400))], 0, 0
    for _ in range(250):
        column = column_of(store, items, 400, 400)
        items = after(items, column.write_rows(draft, chosen(rng, 400, 1), np.ones(1)))
        most, folds = max(most, len(patches_of(items[0]))), folds + (not patches_of(items[0]))
    assert (most <= 7, folds) == (True, 2)  # a block is folded at 100 rows, and 2**7 > 100
    draft.abandon()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(1001,), (203, 5), (3, 100)])
def test_a_shard_is_read_by_stock_zarr_and_by_the_checked_chunk(tmp_path, compressed, shape):
    values, store = np.random.default_rng(0).integers(1000, size=shape), Store(tmp_path, 0)
    ref = (draft := Draft(store, "data/a")).put_array("x", values, compressed=compressed)
    assert ref.chunks > 2
    assert_array_equal(zarr.open_array(tmp_path / ref.path)[:], values, strict=True)
    assert_array_equal(zarr.open_array(tmp_path / ref.path)[-2:], values[-2:])
    assert_array_equal(store.get(ref), values, strict=True)
    file, first, last = tmp_path / ref.chunk_path, np.array([0]), np.array([len(values) - 1])
    whole = file.read_bytes()
    file.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    assert_array_equal(store.items.rows(ref, last), values[last])
    other = draft.put_array("y", values + 1, compressed=compressed)
    for content in (file.read_bytes(), whole[:-1], b"", (tmp_path / other.chunk_path).read_bytes()):
        file.write_bytes(content)
        for read in (lambda: store.items.rows(ref, first), lambda: store.get(ref)):
            with pytest.raises(DamagedStoreError, match="cut or altered"):
                read()
