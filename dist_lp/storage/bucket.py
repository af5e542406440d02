"""Files in an object store. Credentials come from the environment, never from the URL."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from dist_lp.errors import StorageError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.files import FileInfo


def connect(url: str) -> Any:
    """Return obstore's client for everything under `url`."""
    parts = urlsplit(url)
    if parts.password or parts.query:
        raise StoreError(
            f"A {parts.scheme}:// URL must hold no password and no query. Give credentials in "
            "the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    retries: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=60)}
    try:
        return obstore.store.from_url(url, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise StoreError(f"Cannot use {url}: {_cause(error)}. Try s3://bucket/path.") from None


@contextmanager
def reporting(verb: str, url: str) -> Iterator[None]:
    try:
        yield
    except (AlreadyExistsError, PreconditionError):
        raise FileExistsError(url) from None
    except BaseError as error:
        raise StorageError(
            f"Cannot {verb} {url}: {_cause(error)}. Check the bucket, AWS_ENDPOINT_URL and the "
            "credentials in the environment."
        ) from None


def _cause(error: Exception) -> str:
    """The error without the server's XML reply, which can quote the access key."""
    return str(error).split("\n")[0].split("<")[0].rstrip(": ")


class Bucket:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._client = connect(self.location)
        self._honours_create = False

    def read(self, path: str) -> Array:
        with reporting("read", f"{self.location}/{path}"):
            return np.frombuffer(self._client.get(path).bytes(), np.uint8).copy()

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
        if not replace and not self._honours_create:
            self._probe_create()
        self._put(path, content, "overwrite" if replace else "create")

    def names(self, folder: str) -> Sequence[str]:
        with reporting("list", f"{self.location}/{folder}"):
            found = self._client.list_with_delimiter(folder or None)
        paths = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def walk(self, prefix: str) -> Iterator[FileInfo]:
        with reporting("list", f"{self.location}/{prefix}"):
            for page in self._client.list(prefix or None):
                for item in page:
                    yield FileInfo(item["path"], item["size"], item["last_modified"].timestamp())

    def delete(self, paths: Sequence[str]) -> None:
        with reporting("delete from", self.location):
            self._client.delete(list(paths))

    def _put(self, path: str, content: bytes, mode: str) -> None:
        try:
            with reporting("write", f"{self.location}/{path}"):
                self._client.put(path, content, mode=mode)
        except FileNotFoundError:
            raise StoreError(f"The bucket of {self.location} does not exist. Create it.") from None

    def _probe_create(self) -> None:
        """Some S3-compatible servers ignore create-only, and would let commits overwrite."""
        path = f"versions/probe.{uuid.uuid4().hex}.pending"
        self._put(path, b"", "overwrite")
        try:
            self._put(path, b"", "create")
        except FileExistsError:
            self._honours_create = True
        else:
            raise StoreError(
                f"The server of {self.location} ignores create-only writes (If-None-Match), so "
                "overlapping commits could be lost. Use a server that honours them."
            )
        finally:
            self.delete([path])
