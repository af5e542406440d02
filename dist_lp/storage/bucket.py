"""Files in an object store. Credentials come from the environment, never from the URL.

obstore is imported on first use, so that a command on a disk does not wait for it.
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np

from dist_lp.errors import StorageError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.progress import count_bytes
from dist_lp.storage.folder import FileInfo, R, T

_SCHEMES = ("s3", "s3a", "http", "https")
# obstore reads these from AWS_* variables only when it is given no client options of ours.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "http1_only",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "timeout",
    "user_agent",
)
# A download may take any time while bytes arrive. An upload hears nothing until it has ended.
_READ_TIMEOUTS = {"timeout": "24h", "read_timeout": "60s"}
_WRITE_TIMEOUTS = {"timeout": "30min"}
# obstore's errors have no types for these causes, so their text tells them apart.
_ADVICE = {
    "/latest/api/token": (
        "There are no credentials in the environment, and no instance role answered. Set "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public "
        "bucket. AWS_PROFILE and ~/.aws are not read: "
        "`aws configure export-credentials --format env` prints a profile's variables."
    ),
    "(?i)redirect|AuthorizationHeaderMalformed|region '": (
        "The bucket is in another region. Set AWS_REGION to the bucket's."
    ),
    "": "Check the bucket, AWS_REGION, AWS_ENDPOINT_URL and the credentials in the environment.",
}
_REQUESTS_AT_ONCE = 16
_NEAR = 2**16  # bytes between two pieces of a file, which one request then reads
# S3 may answer a create with 409, "try again", which obstore reports as if the name were taken.
_CONFLICT_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)


def refuse_secrets(url: str) -> None:
    """Messages, manifests and run records quote URLs, so none may hold a password or a token."""
    if re.search(r"://[^/]*:(?!\d+(/|$)).*@|\?[^/]*=", url):
        raise StoreError(
            f"A {url.partition('://')[0]}:// URL must hold no password and no query. Give "
            "credentials in the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def connect(url: str, *, writes: bool = False) -> Any:
    """Return obstore's client for everything under `url`."""
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    refuse_secrets(url)
    scheme = url.partition("://")[0].lower()
    if scheme not in _SCHEMES:
        raise StoreError(
            f"Cannot use {url}: {scheme}:// is not supported. Name a path on a disk, or an s3:// "
            "URL. For a server other than Amazon's, set AWS_ENDPOINT_URL."
        )
    given = {name: os.environ.get(f"AWS_{name.upper()}") for name in _CLIENT_OPTIONS}
    options: Any = _WRITE_TIMEOUTS if writes else _READ_TIMEOUTS
    options = options | {name: value for name, value in given.items() if value}
    retries: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=5)}
    # A key is literal text, and obstore would decode a % in it and drop all after a #.
    quoted = re.sub(r"(://[^/]*)(.*)", lambda found: found[1] + quote(found[2]), url)
    try:
        return from_url(quoted, client_options=options, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise StoreError(f"Cannot use {url}: {_cause(error)}. Try s3://bucket/path.") from None


@contextmanager
def reporting(verb: str, url: str) -> Iterator[None]:
    from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

    try:
        yield
    except (AlreadyExistsError, PreconditionError):
        raise FileExistsError(url) from None
    except BaseError as error:
        advice = next(text for sign, text in _ADVICE.items() if re.search(sign, str(error)))
        raise StorageError(f"Cannot {verb} {url}: {_cause(error)}. {advice}") from None


@contextmanager
def writing(url: str) -> Iterator[None]:
    try:
        with reporting("write", url):
            yield
    except FileNotFoundError:
        raise StoreError(f"The bucket of {url} does not exist. Create it.") from None


def _cause(error: Exception) -> str:
    """The error without the server's XML reply, which can quote the key, or a URL's password."""
    return re.sub(r"//[^/\s]*@", "//", str(error).split("\n")[0].split("<")[0].rstrip(": "))


def without_markers(objects: Sequence[Any], folder: str) -> list[Any]:
    """Leave out of a listing the empty objects with which consoles and Hadoop mark folders.

    obstore drops the final slash that tells a marker from an empty file.
    """
    folders = {folder, *(item["path"].rpartition("/")[0] for item in objects)}
    return [
        item
        for item in objects
        if item["size"] or not (item["path"] in folders or item["path"].endswith("_$folder$"))
    ]


def _received(content: Any) -> Array:
    count_bytes(len(content))
    return np.frombuffer(content, np.uint8).copy()


class Bucket:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._client = connect(self.location)
        self._honours_create = False

    @cached_property
    def _uploader(self) -> Any:
        return connect(self.location, writes=True)

    def read(self, path: str) -> Array:
        with reporting("read", f"{self.location}/{path}"):
            return _received(self._client.get(path).bytes())

    def read_end(self, path: str, size: int) -> Array:
        with reporting("read", f"{self.location}/{path}"):
            found = self._client.get(path, options={"range": {"suffix": size}})
            return _received(found.bytes())

    def read_spans(self, path: str, spans: Sequence[Sequence[int]]) -> list[Array]:
        starts, sizes = zip(*spans, strict=True)
        with reporting("read", f"{self.location}/{path}"):
            found = self._client.get_ranges(path, starts=starts, lengths=sizes, coalesce=_NEAR)
        return list(map(_received, found))

    def exists(self, path: str) -> bool:
        try:
            with reporting("read", f"{self.location}/{path}"):
                self._client.head(path)
        except FileNotFoundError:
            return False
        return True

    def write(self, path: str, parts: Sequence[Any]) -> None:
        self._put(path, b"".join(parts), "overwrite")

    def sync(self, paths: Sequence[str]) -> None:
        """An object is durable once its upload has returned."""

    def publish(self, path: str, content: bytes, *, replace: bool) -> None:
        if replace:
            return self._put(path, content, "overwrite")
        for pause in _CONFLICT_PAUSES:
            try:
                return self._put(path, content, "create")
            except FileExistsError:
                if self.exists(path):
                    raise
            time.sleep(pause)
        raise StorageError(f"Cannot write {self.location}/{path}: the server reports a conflict.")

    def names(self, folder: str) -> Sequence[str]:
        with reporting("list", f"{self.location}/{folder}"):
            found = self._client.list_with_delimiter(folder or None)
        objects = without_markers(found["objects"], folder)
        paths = [*found["common_prefixes"], *(item["path"] for item in objects)]
        return [path.rpartition("/")[2] for path in paths]

    def walk(self, prefix: str) -> Iterator[FileInfo]:
        with reporting("list", f"{self.location}/{prefix}"):
            found = self._client.list(prefix or None, chunk_size=1000).collect()
        for item in without_markers(found, prefix):
            yield FileInfo(item["path"], item["size"], item["last_modified"].timestamp())

    def delete(self, paths: Sequence[str]) -> None:
        with reporting("delete from", self.location):
            self._client.delete(list(paths))

    def map(self, read: Callable[[T], R], inputs: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            reads = [pool.submit(copy_context().run, read, one) for one in inputs]
        return [done.result() for done in reads]

    def _put(self, path: str, content: bytes, mode: str) -> None:
        # MinIO drops the connection on which it has refused a create, so none is shared with one.
        client = connect(self.location, writes=True) if mode == "create" else self._uploader
        with writing(f"{self.location}/{path}"):
            client.put(path, content, mode=mode)
        count_bytes(len(content))

    def require_create(self, path: str) -> None:
        """Some S3-compatible servers ignore create-only, and would let commits overwrite."""
        if self._honours_create:
            return
        try:
            self._put(path, b"", "create")
        except FileExistsError:
            self._honours_create = True
        else:
            raise StoreError(
                f"The server of {self.location} ignores create-only writes (If-None-Match), so "
                "overlapping commits could be lost. Use a server that honours them."
            )
