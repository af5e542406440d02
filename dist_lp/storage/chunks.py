"""One stored array: a Zarr v3 array in one file, which is one chunk or one shard of small chunks.

A shard is its chunks end to end, then their checksums, then Zarr's index. The manifest has the
checksum of that tail, so any chunk can be read and checked alone, and the whole without a copy.

The file is coded here with Zarr's own codec libraries, not through `zarr.Array`, whose event
loop and metadata reads cost milliseconds an array. An update touches hundreds of them.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import extend
from google_crc32c import value as crc32c
from numcodecs import blosc

from dist_lp.errors import DamagedStoreError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.files import Files
from dist_lp.storage.rows import offsets_of

blosc.use_threads = False  # tasks are already parallel, and Blosc's own pool takes a global lock

GROUP = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()
CHUNK_BYTES = 2**15
_COMPRESSED_CHUNKS = 4  # times as large, since Blosc pays for each call and then reads fewer bytes
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


class Ref(NamedTuple):
    """A stored array. With `chunk_rows` it is a shard, of which single chunks can be read."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    compressed: bool
    crc: int
    chunk_rows: int = 0

    @property
    def chunk_path(self) -> str:
        return f"{self.path}/c" + ".0" * len(self.shape)

    @property
    def metadata_path(self) -> str:
        return f"{self.path}/zarr.json"

    @property
    def chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows) if self.chunk_rows else 1

    @property
    def nbytes(self) -> int:
        """Its size in memory."""
        bits = self.dtype.lstrip("abcdefghijklmnopqrstuvwxyz")
        return math.prod(self.shape) * int(bits or 8) // 8


class HeldRef(Ref):
    """An array that was made up in memory. It has no file until a commit needs it."""

    array: Array


def write_array(files: Files, path: str, array: Array, *, compressed: bool) -> Ref:
    """Write the values of an array under `path`. Zarr also needs its `metadata` there."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    compressed = compressed and 0 < array.nbytes <= blosc.MAX_BUFFERSIZE
    chunks = min(
        len(array), array.nbytes // (CHUNK_BYTES * (_COMPRESSED_CHUNKS if compressed else 1))
    )
    rows = -(-len(array) // chunks) if chunks > 1 else 0
    if rows:
        parts = _shard(array, rows, compressed)
        crc = crc32c(parts[-1])
    else:
        body = _encoded(array, compressed)
        crc = crc32c(body)
        parts = [body, np.array([crc], "<u4").view(np.uint8)]
    ref = Ref(path, array.shape, array.dtype.name, compressed, crc, rows)
    files.write(ref.chunk_path, [part.data for part in parts])
    return ref


def _encoded(array: Array, compressed: bool) -> Array:
    if compressed:
        return np.frombuffer(blosc.compress(array, b"lz4", 3, blosc.SHUFFLE), np.uint8)
    return array.reshape(-1).view(np.uint8)


def _shard(array: Array, rows: int, compressed: bool) -> list[Array]:
    """Return the bytes of a shard, in parts of which the last is its tail."""
    cut = (len(array) - 1) // rows * rows
    last = np.zeros((rows, *array.shape[1:]), array.dtype)  # Zarr's chunks are all of one shape
    last[: len(array) - cut] = array[cut:]
    chunks = [_encoded(array[start : start + rows], compressed) for start in range(0, cut, rows)]
    chunks.append(_encoded(last, compressed))
    body = [np.concatenate(chunks[:-1]) if compressed else _encoded(array[:cut], False), chunks[-1]]
    sums = np.array([*map(crc32c, chunks), extend(crc32c(body[0]), body[1])], "<u4")
    sizes = np.array(list(map(len, chunks)))
    index = np.column_stack([offsets_of(sizes)[:-1], sizes]).astype("<u8").tobytes()
    tail = sums.tobytes() + index + crc32c(index).to_bytes(4, "little")
    return [*body, np.frombuffer(tail, np.uint8)]


def read_array(files: Files, ref: Ref) -> Array:
    """Read an array. Zarr would give zeros for an absent chunk; here that is damage."""
    with _expecting(files, ref):
        content = files.read(ref.chunk_path)
    if not ref.chunk_rows:
        body, trailer = content[:-4], content[-4:].tobytes()
        _check(files, ref, trailer == ref.crc.to_bytes(4, "little") and crc32c(body) == ref.crc)
        return _decoded(ref, body, ref.shape[0])
    body, tail = content[: -_tail_bytes(ref)], content[-_tail_bytes(ref) :]
    _check(files, ref, crc32c(tail) == ref.crc and crc32c(body) == _sums(ref, tail)[-1])
    if not ref.compressed:
        return _decoded(ref, body, ref.chunks * ref.chunk_rows)[: ref.shape[0]]
    array = np.empty((ref.chunks, ref.chunk_rows, *ref.shape[1:]), ref.dtype)
    for chunk, (start, size) in zip(array, _index(ref, tail).tolist(), strict=True):
        blosc.decompress(body[start : start + size], chunk)
    return array.reshape(-1, *ref.shape[1:])[: ref.shape[0]]


def read_tail(files: Files, ref: Ref) -> Array:
    """Read the checksums and the index of a shard."""
    with _expecting(files, ref):
        tail = files.read_end(ref.chunk_path, _tail_bytes(ref))
    _check(files, ref, crc32c(tail) == ref.crc)
    return tail


def read_chunks(files: Files, ref: Ref, tail: Array, numbers: Sequence[int]) -> list[Array]:
    """Read some chunks of a shard."""
    with _expecting(files, ref):
        found = files.read_spans(ref.chunk_path, _index(ref, tail)[list(numbers)].tolist())
    _check(files, ref, list(map(crc32c, found)) == _sums(ref, tail)[list(numbers)].tolist())
    return [_decoded(ref, body, ref.chunk_rows) for body in found]


def _tail_bytes(ref: Ref) -> int:
    return 20 * ref.chunks + 8


def _sums(ref: Ref, tail: Array) -> Array:
    """Return the CRC32C of each chunk, and last that of them all."""
    return np.frombuffer(tail, "<u4", ref.chunks + 1)


def _index(ref: Ref, tail: Array) -> Array:
    """Return each chunk's offset and size."""
    return np.frombuffer(tail, "<u8", 2 * ref.chunks, 4 * ref.chunks + 4).reshape(-1, 2)


def _decoded(ref: Ref, body: Array, rows: int) -> Array:
    if not ref.compressed:
        return body.view(ref.dtype).reshape(rows, *ref.shape[1:])
    array = np.empty((rows, *ref.shape[1:]), ref.dtype)
    blosc.decompress(body, array)
    return array


@contextmanager
def _expecting(files: Files, ref: Ref) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise damaged(files, ref.chunk_path, "is missing") from None


def _check(files: Files, ref: Ref, whole: bool) -> None:
    if not whole:
        raise damaged(files, ref.chunk_path, "is cut or altered")


def damaged(files: Files, path: str, how: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"{files.location}/{path} {how}. `dist-lp verify` lists the damage. Restore those files, "
        "or run `dist-lp repair`."
    )


def metadata(ref: Ref) -> dict[str, Any]:
    """Return the array's zarr.json."""
    compressor = {
        "name": "blosc",
        "configuration": {
            "cname": "lz4",
            "clevel": 3,
            "shuffle": "shuffle",
            "typesize": np.dtype(ref.dtype).itemsize,
            "blocksize": 0,
        },
    }
    codecs = [_BYTES, *([compressor] if ref.compressed else [])]
    shape = [max(1, side) for side in ref.shape]
    if ref.chunk_rows:
        inner = {
            "chunk_shape": [ref.chunk_rows, *shape[1:]],
            "codecs": codecs,
            "index_codecs": [_BYTES, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": inner}]
        shape[0] = ref.chunks * ref.chunk_rows
    else:
        codecs.append({"name": "crc32c"})
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(ref.shape),
        "data_type": ref.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": False if ref.dtype == "bool" else 0,
        "codecs": codecs,
    }
