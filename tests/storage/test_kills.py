"""A writer that is killed at any step leaves the old version or the new one, and nothing else."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import patches_of
from dist_lp.storage.store import Store
from tests.execution.test_faults import assert_whole
from tests.storage import killed_commits

SLOTS = 64


def assert_holds(location, rows):
    version, expected = Version.open(Store(location)), np.where(np.arange(SLOTS) < rows, rows, 0)
    assert_array_equal(version.column("degree").whole(), expected)
    assert_array_equal(version.column("scores").panel(0, [0], float)[:, 0], expected)


@pytest.mark.parametrize(("rows", "patches"), [(4, 1), (20, 0)], ids=["delta", "folding"])
def test_a_commit_killed_at_each_step(rows, patches, tmp_path, monkeypatch):
    """The store has a delta already, which the commit absorbs into its own or folds."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    draft = Draft.begin(store := Store(start := tmp_path / "store"))
    version = Version(store, SLOTS).with_slots(SLOTS)
    version = version.with_rows(draft, "degree", np.arange(SLOTS), np.zeros(SLOTS))
    version = version.with_rows(draft, "scores", np.arange(SLOTS), np.zeros((SLOTS, 1)), [0])
    draft.commit(version.to_manifest(), 1)
    killed_commits.change(start, 2)
    subprocess.run([sys.executable, killed_commits.__file__, start, str(rows)], check=True)

    copies = sorted(tmp_path.glob("store.[0-9]*"), key=lambda path: int(path.suffix[1:]))
    latest = [Store(copy).latest() for copy in copies]
    assert latest == sorted(latest)
    assert (latest.count(2) > 15, latest.count(3) > 5, set(latest)) == (True, True, {2, 3})
    for copy, number in zip(copies, latest, strict=True):
        assert_holds(copy, 2 if number == 2 else rows)
        killed_commits.change(copy, rows)
        assert_whole(copy)
        assert_holds(copy, rows)
    fields = Store(copies[-1]).manifest(3).blocks[0]
    assert [len(patches_of(item)) for item in fields.values()] == [patches] * 2
