import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import dist_lp
from dist_lp.api.stored import Versions
from dist_lp.errors import (
    DamagedStoreError,
    DroppedVersionError,
    OptionError,
    StorageError,
    StoreError,
)
from dist_lp.ids import from_texts
from dist_lp.storage import lease
from dist_lp.storage.draft import ConflictError, Draft
from dist_lp.storage.garbage import collect
from dist_lp.storage.manifest import Manifest, to_checked_json
from dist_lp.storage.store import HINT, Store, version_path
from dist_lp.storage.upkeep import history, repair, rollback
from dist_lp.storage.verification import Fault, verify

WRITER = """
import sys, numpy as np
from dataclasses import replace
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store
store = Store(sys.argv[1])
draft = Draft.begin(store, 2)
done = draft.put("done", np.arange(5))
draft.checkpoint("job", replace(store.manifest(2), arrays={"done": done}))
draft.put("unfinished", np.arange(5))
draft._make_durable()
print(flush=True)
sys.stdin.read()
"""


def with_arrays(manifest, **arrays):
    return replace(manifest, arrays={**manifest.arrays, **arrays})


def add_version(store):
    """Commit a version that has its own array `own`, and shares the others."""
    while True:
        draft = Draft.begin(store, store.latest())
        old = store.manifest()
        new = with_arrays(old, own=draft.put("own", np.full(50, old.version + 1)))
        try:
            return draft.commit(new, old.version + 1)
        except ConflictError:
            draft.abandon()


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store", cache_bytes=10**6)
    draft = Draft.begin(store)
    values = {
        "own": np.full(50, 1),
        "shared": np.random.default_rng(0).random((9, 4), np.float32),
        "mask": np.arange(7) > 2,
        "empty": np.empty((0, 3), np.int32),
        "sparse": sparse.csr_array(np.eye(3)),
        "text": from_texts(["é", "007"]),
    }
    arrays = {name: draft.put(name, value) for name, value in values.items()}
    draft.commit(Manifest("propagation", 256, arrays=arrays, summary={"nodes": 9}), 1)
    add_version(store)
    add_version(store)
    return store


def paths(store, prefix=""):
    return {file.path for file in store.files.walk(prefix)}


def assert_only_needed_files(store):
    result = verify(store)
    assert result.ok
    refs = {ref for version in result.versions for ref in store.manifest(version).refs()}
    needed = {path for ref in refs for path in (ref.chunk_path, ref.metadata_path)}
    needed |= {f"{os.path.dirname(ref.path)}/zarr.json" for ref in refs}
    assert paths(store, "data") == needed | {"data/zarr.json"}


def age_files(store, seconds):
    for path in paths(store):
        os.utime(store.files.root / path, (time.time() - seconds,) * 2)


def move_to_another_machine(draft):
    path = draft.store.files.root / draft.folder / lease.LEASE
    path.write_text(json.dumps({**json.loads(path.read_text()), "machine": "elsewhere"}))


def before_call(monkeypatch, files, method, action):
    """Run `action` once, just before the next call of a method of `files`."""
    real = getattr(files, method)

    def call(*args, **keywords):
        monkeypatch.setattr(files, method, real)
        action()
        return real(*args, **keywords)

    monkeypatch.setattr(files, method, call)


def test_stock_zarr_reads_every_array(store):
    collect(store, 2, 0)
    root = zarr.open_group(store.location, mode="r")
    for ref in [*store.manifest(2).refs(), *store.manifest(3).refs()]:
        assert_array_equal(root[ref.path][...], Store(store.location).get(ref), strict=True)


def test_dropped_versions_stay_in_the_history(store):
    before, own = history(store), store.manifest(2).arrays["own"]
    assert collect(store, None, 0).files == 0
    result = collect(store, 1, 0)
    assert (result.kept, result.dropped, result.files) == ((3,), (1, 2), 5)
    assert not (store.files.root / own.path).parent.exists()
    assert history(store) == [{**entry, "kept": entry["version"] == 3} for entry in before]
    assert before[0]["summary"] == {"nodes": 9}
    for read in (store.manifest, lambda at: verify(store, at)):
        with pytest.raises(StoreError, match="removed by `gc`"):
            read(2)
    assert add_version(store).version == 4
    assert_only_needed_files(store)


def test_bad_requests_are_refused(store, tmp_path):
    for keep, grace in ((0, 0), (1, -1), (1, float("nan"))):
        with pytest.raises(OptionError):
            Versions(store).gc(keep=keep, grace_hours=grace)
    for command in (collect, verify, history):
        with pytest.raises(StoreError, match="no store"):
            command(Store(tmp_path))
    with pytest.raises(StoreError, match="not 4"):
        verify(store, 4)


@pytest.mark.parametrize("how", ["missing", "cut", "altered"])
def test_verify_names_each_damaged_file_and_the_versions_it_harms(store, how):
    own, shared = (store.manifest(2).arrays[name] for name in ("own", "shared"))
    store.get(own), store.get(shared)  # the cache must hide nothing
    for path, harmed in {
        own.chunk_path: (2,),
        own.metadata_path: (2,),
        f"{os.path.dirname(own.path)}/zarr.json": (2,),
        version_path(2): (2,),
        shared.chunk_path: (1, 2, 3),
        "data/zarr.json": (1, 2, 3),
        "zarr.json": (1, 2, 3),
    }.items():
        file = store.files.root / path
        whole = file.read_bytes()
        file.write_bytes(whole[:-1] if how == "cut" else whole[:9] + b"!" + whole[10:])
        if how == "missing":
            file.unlink()
        problem = "missing" if how == "missing" else "cut or altered"
        assert verify(store).faults == (Fault(path, problem, harmed),)
        assert verify(store, 2).faults == (Fault(path, problem, (2,)),)
        assert verify(store, 3).ok == (3 in verify(store).whole) == (3 not in harmed)
        file.write_bytes(whole)


def cut(store, path):
    file = store.files.root / path
    file.write_bytes(file.read_bytes()[:-1])


@pytest.mark.parametrize("keep", [None, 1])
def test_a_damaged_manifest_that_is_to_be_kept_stops_gc(store, keep):
    shutil.copy(store.files.root / version_path(2), store.files.root / version_path(3))
    before = paths(store)
    with pytest.raises(StoreError, match=r"deleted none.*dist-lp repair"):
        collect(store, keep, 0)
    assert paths(store) == before
    assert verify(store, 2).ok


@pytest.mark.parametrize("harm", [cut, lambda store, path: store.files.delete([path])])
def test_a_damaged_older_manifest_can_be_dropped(store, harm):
    harm(store, version_path(2))
    assert history(store)[1]["summary"] == {"damaged": True}
    assert collect(store, 1, 0).dropped == (1, 2)
    assert_only_needed_files(store)


def test_no_rollback_to_a_damaged_version(store):
    cut(store, store.manifest(2).arrays["own"].chunk_path)
    before = paths(store)
    with pytest.raises(StoreError, match="Version 2 is damaged"):
        rollback(store, 2)
    assert paths(store) == before


@pytest.mark.parametrize("keep", [1, 2])
def test_gc_drops_no_whole_version_for_a_damaged_one(store, keep):
    cut(store, store.manifest(3).arrays["own"].chunk_path)
    before = paths(store)
    with pytest.raises(StoreError, match="Nothing was deleted"):
        collect(store, keep, 0)
    assert (paths(store), verify(store).whole) == (before, (1, 2))


def test_a_lost_newest_manifest_is_noticed_and_keeps_its_number(store):
    store.files.delete([version_path(3)])
    assert verify(store).faults == (Fault(version_path(3), "missing", (3,)),)
    with pytest.raises(DamagedStoreError, match="is missing"):
        store.manifest()
    assert rollback(store, 2).version == 4


@pytest.mark.parametrize("content", [None, b"", to_checked_json({"version": 1})])
def test_a_lost_or_stale_hint_does_no_harm(store, content):
    store.files.delete([HINT])
    if content is not None:
        store.files.write(HINT, [content])
    assert (store.manifest().version, verify(store).ok) == (3, True)


def test_repair_makes_any_damaged_file_whole_or_drops_what_needs_it(store, tmp_path):
    shared = {
        ref.chunk_path for ref in set(store.manifest(1).refs()) & set(store.manifest().refs())
    }
    for number, path in enumerate(sorted(paths(store))):
        copy = Store(shutil.copytree(store.location, tmp_path / str(number)))
        cut(copy, path)
        if path in shared:
            with pytest.raises(StoreError, match="No version"):
                repair(copy)
            continue
        harmed = set() if path.endswith("zarr.json") else {1, 2, 3} - set(verify(copy).whole)
        assert set(repair(copy)["dropped"]) == harmed
        assert copy.get(copy.manifest().arrays["own"])[0] == (2 if 3 in harmed else 3)
        collect(copy, None, 0)
        assert_only_needed_files(copy)


def test_gc_frees_space_when_no_byte_can_be_written(store):
    script = (
        "import resource, sys; from dist_lp.storage.garbage import Store, collect;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0));"
        "print(collect(Store(sys.argv[1]), 1).files)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store.location]) == b"5\n"
    assert [entry["kept"] for entry in history(store)] == [False, False, True]
    assert_only_needed_files(store)


def test_a_reader_is_told_that_its_version_was_dropped(store):
    old, new = (store.manifest(version).arrays["own"] for version in (2, 3))
    collect(store, 1, 0)
    with pytest.raises(DroppedVersionError, match="dropped by `gc`"):
        Store(store.location).get(old)
    store.files.delete([new.chunk_path])
    with pytest.raises(DamagedStoreError, match="is missing"):
        Store(store.location).get(new)


def test_a_file_system_without_hard_links_is_refused_at_the_start(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StoreError, match="no hard links"):
        dist_lp.fit(tmp_path / "store", edges=[(0, 1)], labels={0: "a"})
    assert not list(tmp_path.iterdir())


def test_the_parent_folder_need_not_be_readable(tmp_path, monkeypatch):
    def unreadable(path, *args, real=os.open, **keywords):  # root may read any folder
        if os.path.realpath(path) == str(tmp_path):
            raise OSError(errno.EACCES, "Permission denied")
        return real(path, *args, **keywords)

    monkeypatch.setattr(os, "open", unreadable)
    assert Draft.begin(Store(tmp_path / "store")).commit(Manifest("pu", 256), 1).version == 1


def test_files_of_others_stay(store):
    others = {"notes.txt", "data/mine/x", "runs/1.json", "my.pending"}
    pending = f"{version_path(4)}.{'0' * 32}.pending"
    for path in (*others, pending):
        store.files.write(path, [b"x"])
    assert collect(store, None, 0).files == 0
    age_files(store, 3600)
    assert collect(store, None, 0).files == 1
    assert paths(store) >= others


def test_a_writer_is_spared_while_it_runs_and_for_the_grace_after(store):
    command = [sys.executable, "-c", WRITER, store.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        age_files(store, 100)
        result = collect(store, 1, 0)
        assert (result.kept, result.writers, result.files) == ((2, 3), 1, 2)
        writer.kill()
    assert collect(store, 1, 200).files == 0
    assert collect(store, 1, 0).kept == (3,)
    assert not paths(store, "resume")
    assert_only_needed_files(store)


def test_a_checkpoint_keeps_its_arrays_and_so_does_the_run_that_took_it_up(store):
    draft = Draft.begin(store, 3)
    done = draft.put("done", np.arange(5))
    draft.checkpoint("job", with_arrays(store.manifest(), done=done))
    draft.put("unfinished", np.arange(5))
    draft._make_durable()
    draft.abandon()
    assert collect(store).files == 2
    draft = Draft.begin(store, 3)
    resumed = draft.resume("job")
    store.files.delete(["resume/job.json"])  # as when another run of the same job finishes
    collect(store, None, 0)
    draft.commit(resumed, 4)
    assert_only_needed_files(store)


def test_a_heartbeat_spares_a_writer_on_another_machine(store, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.01)
    draft = Draft.begin(store, 1)
    move_to_another_machine(draft)
    age_files(store, 3600)
    beats, real = threading.Semaphore(0), store.files.write
    monkeypatch.setattr(store.files, "write", lambda *args: (real(*args), beats.release()))
    assert beats.acquire(timeout=60)
    assert collect(store, 1, 0).kept == (1, 2, 3)
    draft.abandon()
    assert_only_needed_files(store)


def test_a_stalled_writer_on_another_machine_cannot_commit_lost_files(store):
    draft = Draft.begin(store, 3)
    manifest = with_arrays(store.manifest(), own=draft.put("own", np.arange(3)))
    draft._make_durable()
    move_to_another_machine(draft)
    age_files(store, 3600)
    assert collect(store, 1, 0).writers == 0
    with pytest.raises(StorageError, match="stalled"):
        draft.commit(manifest, 4)
    assert store.latest() == 3


def test_a_rollback_that_lands_during_gc_is_whole(store, monkeypatch):
    other = Store(store.location)
    before_call(
        monkeypatch,
        store.files,
        "publish",
        lambda: Draft.begin(other, 1).commit(other.manifest(1), 4),
    )
    assert collect(store, 1, 0).kept == (3, 4)
    assert_only_needed_files(store)


def test_a_writer_that_begins_on_a_version_as_it_is_dropped_can_still_read_it(store, monkeypatch):
    other, drafts, old = Store(store.location), [], store.manifest(1)
    before_call(monkeypatch, store.files, "publish", lambda: drafts.append(Draft.begin(other, 1)))
    assert collect(store, 1, 0).files == collect(store, 1, 0).files == 0
    assert_array_equal(other.get(old.arrays["own"]), np.full(50, 1))
    with pytest.raises(StoreError, match="removed by `gc`"):
        drafts[0].commit(old, 4)


def test_gc_stopped_at_any_step_harms_nothing(store, tmp_path, monkeypatch):
    def stopping(real, steps):
        def call(*args, **keywords):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return real(*args, **keywords)

        return call

    for allowed in itertools.count():
        copy = Store(shutil.copytree(store.location, tmp_path / str(allowed)))
        steps = iter(range(allowed))
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, stopping(getattr(os, name), steps))
            try:
                collect(copy, 1, 0)
                break
            except KeyboardInterrupt:
                pass
        assert verify(copy).ok
        assert collect(copy, 1, 0).kept == (3,)
        assert_only_needed_files(copy)
    assert allowed > 10


def test_writers_race_with_gc_and_verify(store):
    with ThreadPoolExecutor(3) as pool:
        commits = [pool.submit(add_version, Store(store.location)) for _ in range(30)]
        while not all(commit.done() for commit in commits):
            collect(store, 1, 0)
            assert verify(store).ok
    assert sorted(commit.result().version for commit in commits) == list(range(4, 34))
    collect(store, 1, 0)
    assert_only_needed_files(store)
