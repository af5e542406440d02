"""Whatever a manifest's file holds, it is read as a version or reported as damaged."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_lp.errors import DamagedStoreError, StoreError
from dist_lp.model.version import Version
from dist_lp.storage.manifest import Manifest, to_checked_json
from dist_lp.storage.store import HINT, Store, version_path
from dist_lp.storage.upkeep import history
from tests.conftest import ROOT

SAMPLES = sorted((ROOT / "storage/frozen").glob("*/*/versions/*.json"))
SAMPLES = [path for path in SAMPLES if "collected" not in json.loads(path.read_text())]
LEAVES = st.none() | st.booleans() | st.integers(-2, 9) | st.sampled_from([0.5, 2**70, "", "a/.."])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("base"), inner)
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


def read(store, content, sample):
    """Return the version whose file has this content, or None if it is refused."""
    shutil.rmtree(store.location)
    store.files.write(version_path(version := int(sample.stem)), [content])
    (store.files.root / "data").symlink_to(sample.parents[1] / "data")
    try:
        assert history(store)[-1]["version"] == version
    except StoreError as error:
        if "Upgrade dist-lp" not in str(error):
            raise
    with suppress(DamagedStoreError, StoreError):
        return Version.open(store)
    return None


def spoil(data, node):
    """Replace or delete one member, at any depth."""
    key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    if isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4)):
        spoil(data, node[key])
    elif data.draw(st.booleans()):
        node[key] = data.draw(VALUES)
    else:
        del node[key]


@settings(max_examples=400)
@given(path=st.sampled_from(SAMPLES), data=st.data())
def test_a_wrong_member_is_refused_or_harmless(store, path, data):
    document = json.loads(path.read_text())
    del document["crc"]
    spoil(data, document)
    if (version := read(store, to_checked_json(document), path)) is not None:
        manifest = version.to_manifest()
        assert Manifest.from_document(json.loads(manifest.to_json())).blocks == manifest.blocks
        assert all(ref.path.startswith("data/") and ".." not in ref.path for ref in manifest.refs())


@given(path=st.sampled_from(SAMPLES), data=st.data())
def test_any_change_of_the_bytes_is_refused(store, path, data):
    whole = path.read_bytes()
    start = data.draw(st.integers(0, len(whole) - 1))
    stop = data.draw(st.sampled_from([start, start + 1, len(whole)]))
    content = whole[:start] + data.draw(st.binary(max_size=3)) + whole[stop:]
    assert (read(store, content, path) is not None) == (content.rstrip() == whole)


@given(value=VALUES)
def test_a_hint_of_any_value_does_no_harm(store, value):
    assert read(store, SAMPLES[0].read_bytes(), SAMPLES[0]) is not None
    store.files.write(HINT, [to_checked_json({"version": value})])
    hinted = value if type(value) is int and value < 10**8 else 0
    assert store.latest(listed=True) == max(hinted, int(SAMPLES[0].stem))
