"""Files in an object store. Credentials come from the environment, never from the URL."""

import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import numpy as np
import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from dist_lp.errors import StorageError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.files import FileInfo, refuse_secrets

# With none of these, obstore would wait on EC2's metadata address, which most machines lack.
_S3_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
# S3 may answer a create with 409, "try again", which obstore reports as if the name were taken.
_CONFLICT_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)


def connect(url: str) -> Any:
    """Return obstore's client for everything under `url`."""
    refuse_secrets(url)
    scheme = url.partition("://")[0].lower()
    if scheme == "memory":
        raise StoreError(f"{url} would vanish with this process. Name a folder or a bucket.")
    if scheme in ("s3", "s3a") and not any(map(os.environ.get, _S3_CREDENTIALS)):
        raise StoreError(
            f"There are no credentials for {url} in the environment. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY; or AWS_SKIP_SIGNATURE=true for a public bucket; or "
            "AWS_METADATA_ENDPOINT to use the role of an EC2 instance."
        )
    retries: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=60)}
    # A key is literal text, and obstore would decode a % in it and drop all after a #.
    quoted = re.sub(r"(://[^/]*)(.*)", lambda found: found[1] + quote(found[2]), url)
    try:
        return obstore.store.from_url(quoted, retry_config=retries)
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
        if replace:
            return self._put(path, content, "overwrite")
        if not self._honours_create:
            self._probe_create()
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
        # MinIO drops the connection on which it has refused a create, so none is shared with one.
        client = connect(self.location) if mode == "create" else self._client
        with writing(f"{self.location}/{path}"):
            client.put(path, content, mode=mode)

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
