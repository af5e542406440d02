"""Users' own files that lie in an object store, or in Zarr's format."""

import re
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dist_lp.errors import InputError
from dist_lp.storage.files import is_url


class RemoteFile(NamedTuple):
    url: str
    size: int
    etag: str


def _split(url: str) -> tuple[Any, str, str]:
    """Return the bucket's client, the bucket's URL, and the key within it."""
    from dist_lp.storage.bucket import connect

    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return connect(f"{scheme}://{bucket}"), f"{scheme}://{bucket}", key.strip("/")


def list_files(url: str) -> list[RemoteFile]:
    """Expand the URL of a file, a folder or a glob, in order of name."""
    from dist_lp.storage.bucket import reporting

    client, root, key = _split(url)
    folder = re.split(r"[*?[]", key)[0].rpartition("/")[0] if has_magic(key) else key
    with reporting("list", url):
        found = [item for page in client.list(folder or None) for item in page]
        if has_magic(key):
            found = [item for item in found if PurePosixPath("/", item["path"]).match("/" + key)]
        elif not found:
            try:
                found = [client.head(key)]
            except FileNotFoundError:
                return []
    return sorted(RemoteFile(f"{root}/{i['path']}", i["size"], i["e_tag"] or "") for i in found)


def download(url: str, local_path: str | Path) -> None:
    from dist_lp.storage.bucket import reporting

    client, _, key = _split(url)
    with reporting("read", url), open(local_path, "wb") as file:
        file.writelines(client.get(key).stream())


def upload(local_path: str | Path, url: str) -> None:
    """Copy a file to `url`, where it appears whole or not at all."""
    from dist_lp.storage.bucket import reporting

    client, _, key = _split(url)
    with reporting("write", url):
        client.put(key, Path(local_path), max_concurrency=2)


def zarr_store(location: str, *, read_only: bool) -> Any:
    import zarr.storage

    if not is_url(location):
        return zarr.storage.LocalStore(location, read_only=read_only)
    from dist_lp.storage.bucket import connect

    return zarr.storage.ObjectStore(connect(location), read_only=read_only)


def open_zarr(location: str | Path) -> Any:
    """Open a Zarr array, or a group's array `X`, or a group's only array."""
    import zarr

    try:
        node = zarr.open(zarr_store(str(location), read_only=True), mode="r")
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{location} is not a Zarr array: {error}") from None
    if isinstance(node, zarr.Array):
        return node
    arrays = dict(node.arrays())
    if "X" in arrays or len(arrays) == 1:
        return arrays["X" if "X" in arrays else next(iter(arrays))]
    raise InputError(
        f"{location} is a Zarr group with the arrays {sorted(arrays)}. Give the path of one."
    )
