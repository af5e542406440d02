"""Files in a bucket, on a real MinIO."""

import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import numpy as np
import obstore
import pytest
import zarr

import dist_lp
from dist_lp.errors import DistLPError, InputError, StorageError, StoreError
from dist_lp.storage import bucket as bucket_module
from dist_lp.storage import user_files
from dist_lp.storage.files import open_files
from tests.services import proxy, serving, signed
from tests.workloads import fit_poisson


@pytest.fixture(params=["folder", "bucket"])
def files(request, tmp_path):
    """Both kinds of place must keep one contract."""
    on_disk = request.param == "folder"
    return open_files(str(tmp_path) if on_disk else request.getfixturevalue("bucket"))


def test_files_are_written_listed_and_deleted(files):
    files.write("data/a/x", [b"ab", np.arange(3, dtype=np.uint8).data])
    files.write("data/ab/empty", [])
    assert files.read("data/a/x").tobytes() == b"ab\0\1\2"
    assert files.read("data/ab/empty").size == 0
    assert sorted(files.names("data")) == ["a", "ab"]
    assert list(files.names("absent")) == []
    assert [(file.path, file.size) for file in files.walk("data/a")] == [("data/a/x", 5)]
    files.delete([])
    files.delete(["data/a/x", "data/a/never-there"])
    assert not files.exists("data/a/x")
    with pytest.raises(FileNotFoundError):
        files.read("data/a/x")


def test_one_of_many_racing_creators_wins(files):
    def create(number):
        try:
            files.publish("versions/1.json", b"%d" % number, replace=False)
        except (FileExistsError, StorageError):  # MinIO may reset a loser's connection
            return None
        return b"%d" % number

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, range(8))))
    assert winners == [files.read("versions/1.json").tobytes()]
    assert list(files.names("versions")) == ["1.json"]


def test_a_refused_create_does_not_spoil_the_next_request(bucket):
    open_files(bucket).write("taken", [])

    def publish(number):
        files = open_files(bucket)
        files.require_create("taken")  # makes a create that must be refused
        files.publish(f"versions/{number}.json", b"{}", replace=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(60)))
    assert len(open_files(bucket).names("versions")) == 60


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in/a.csv", ["in/a.csv"]),
        ("in/day=1", ["in/day=1/c.csv"]),
        ("in/day=1/", ["in/day=1/c.csv"]),
        ("in/*.csv", ["in/a.csv", "in/b b.csv"]),
        ("in/?.csv", ["in/a.csv"]),
        ("in/day=*", ["in/day=1/c.csv", "in/day=10/d.csv"]),
        ("in/**/[ac].csv", ["in/a.csv", "in/day=1/c.csv"]),
        ("in/a", []),
    ],
)
def test_urls_expand_as_paths_do(bucket, pattern, expected):
    for name in ("in/a.csv", "in/b b.csv", "in/day=1/c.csv", "in/day=10/d.csv", "other.csv"):
        open_files(bucket).write(name, [b"id\n"])
    found = user_files.list_files(f"{bucket}/{pattern}")
    assert [file.url for file in found] == [f"{bucket}/{name}" for name in expected]


@pytest.mark.parametrize(
    "name", ["plain.bin", "with space é.bin", "day=2024-01-01 00%3A00/x#1.bin"]
)
def test_a_large_file_goes_up_and_comes_down(bucket, tmp_path, name):
    (tmp_path / "up").write_bytes(content := os.urandom(11_000_000))
    user_files.upload(tmp_path / "up", f"{bucket}/{name}")
    (listed,) = user_files.list_files(bucket)
    user_files.download(listed.url, tmp_path / "down")
    assert (listed.url, (tmp_path / "down").read_bytes()) == (f"{bucket}/{name}", content)


@pytest.mark.parametrize("name", ["a#b", "a%20b", "a b é", "a?b"])
def test_a_folders_name_is_taken_literally(bucket, name):
    open_files(f"{bucket}/{name}").write("x", [b"1"])
    assert [file.url for file in user_files.list_files(bucket)] == [f"{bucket}/{name}/x"]


def test_a_create_is_tried_again_if_the_name_is_still_free(bucket, monkeypatch):
    files, conflicts = open_files(bucket), [FileExistsError] * 2
    put = files._put

    def contended(path, content, mode):
        if path == "versions/1.json" and conflicts:
            raise conflicts.pop()
        put(path, content, mode)

    monkeypatch.setattr(files, "_put", contended)
    files.publish("versions/1.json", b"first", replace=False)
    with pytest.raises(FileExistsError):
        files.publish("versions/1.json", b"second", replace=False)
    assert files.read("versions/1.json").tobytes() == b"first"


def test_zarr_inputs_are_read_in_place(bucket):
    values = np.arange(12.0).reshape(4, 3)
    zarr.create_array(user_files.zarr_store(f"{bucket}/x.zarr", read_only=False), data=values)
    assert np.array_equal(user_files.open_zarr(f"{bucket}/x.zarr")[:], values)
    with pytest.raises(InputError, match="not a Zarr array"):
        user_files.open_zarr(f"{bucket}/absent.zarr")


def uses_of(url, tmp_path):
    (tmp_path / "file").write_text("id\n")
    return [
        lambda: open_files(url).names("versions"),
        lambda: open_files(url).publish("x", b"", replace=False),
        lambda: user_files.list_files(url),
        lambda: user_files.upload(tmp_path / "file", f"{url}/x"),
        lambda: user_files.download(f"{url}/x", tmp_path / "copy"),
        lambda: user_files.open_zarr(f"{url}/x.zarr"),
    ]


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_reported_but_not_shown(bucket, monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, "mistyped-credential")
    for use in uses_of(bucket, tmp_path):
        with pytest.raises(StorageError, match="credentials") as caught:
            use()
        told = "".join(traceback.format_exception(caught.value))
        assert os.environ["AWS_ACCESS_KEY_ID"] not in told
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in told


def test_an_absent_bucket_is_reported(bucket, tmp_path):
    for use in uses_of("s3://absent/store", tmp_path):
        with pytest.raises(DistLPError, match="s3://absent"):
            use()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("gs://test/store", "gs:// is not supported"),
        ("az://test/store", "az:// is not supported"),
        ("s3://key:hunter2@test/store", "no password"),
        ("s3://key:hunter2/with/slashes@test/store", "no password"),
        ("s3://test/store?X-Amz-Signature=hunter2", "no query"),
        ("memory:///store", "not supported"),
    ],
)
def test_these_are_refused_before_any_client_is_made(monkeypatch, tmp_path, url, cause):
    monkeypatch.setattr(obstore.store, "from_url", lambda *_, **__: pytest.fail("made a client"))
    for use in uses_of(url, tmp_path):
        with pytest.raises(StoreError, match=cause) as caught:
            use()
        assert "hunter2" not in str(caught.value)


def answering(status):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.send_header("ETag", '"1"')
            self.end_headers()

        do_GET = do_PUT = answer

    return serving(Handler)


def test_absent_credentials_are_named(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "work")
    with answering(404) as url:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", url)
        with pytest.raises(StorageError, match=r"no credentials.*AWS_PROFILE"):
            dist_lp.open(bucket)


def test_a_bucket_in_another_region_is_named(bucket, monkeypatch):
    with answering(301) as url:  # as S3 answers: a redirect that names no place
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(StorageError, match="another region"):
            dist_lp.open(bucket)


def test_a_server_that_ignores_create_only_is_refused(bucket, monkeypatch):
    with answering(200) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(StoreError, match="ignores create-only"):
            open_files(bucket).require_create("taken")


def test_folder_markers_are_passed_over(bucket, minio):
    folders = ["in", "in/empty", "store", "store/data", "store/versions", "out.zarr"]
    for key in [f"{name}{mark}" for name in folders for mark in ("/", "_%24folder%24")]:
        assert signed(minio, "PUT", f"{bucket.removeprefix('s3://')}/{key}")
    open_files(bucket).write("in/edges.csv", [b"source,target\n1,2\n2,3\n3,4\n"])
    model = fit_poisson(f"{bucket}/store", edges=f"{bucket}/in", labels={1: "x", 4: "y"})
    model.add_labels({2: "x"})
    assert model.gc(keep=1, grace_hours=0).kept == (2,)
    assert model.verify().ok
    for _ in range(2):
        model.export(f"{bucket}/out.zarr")
    assert list(user_files.open_zarr(f"{bucket}/out.zarr/label")[:]) == list("xxyy")


def test_only_silence_ends_a_slow_transfer(bucket, monkeypatch, tmp_path):
    """Each transfer takes several times the read timeout."""
    (tmp_path / "up").write_bytes(content := os.urandom(2**20))
    monkeypatch.setitem(bucket_module._READ_TIMEOUTS, "read_timeout", "1s")
    with proxy(os.environ["AWS_ENDPOINT_URL"], pause=0.15) as slow:
        monkeypatch.setenv("AWS_ENDPOINT_URL", slow.url)
        user_files.upload(tmp_path / "up", f"{bucket}/file")
        assert open_files(bucket).read("file").tobytes() == content
    assert [method for method, _ in slow.requests] == [b"PUT", b"GET"]


def test_parts_grow_with_the_file(bucket, monkeypatch, tmp_path):
    (tmp_path / "up").write_bytes(bytes(16_000_000))
    monkeypatch.setattr(user_files, "_MOST_PARTS", 2)
    user_files.upload(tmp_path / "up", f"{bucket}/file")
    (listed,) = user_files.list_files(bucket)
    assert (listed.size, listed.etag.strip('"').split("-")[1]) == (16_000_000, "2")
