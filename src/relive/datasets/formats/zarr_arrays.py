"""Arrays in zarr's formats 2 and 3, decoded by numcodecs.

zarr's own reader would run whatever codec the metadata names, pickle included.
"""

from __future__ import annotations

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.datasets.formats.arrays import TEXT, Array, Rows, Values, from_chunks
from relive.datasets.formats.errors import DamageWarning
from relive.datasets.formats.zarr_stores import Store
from relive.runtime import callers
from relive.runtime.extras import library

# Those of numcodecs that only make numbers or text.
_CODECS = frozenset(
    {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"}
    | {"astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"}
    | {"adler32", "crc32", "crc32c", "fletcher32", "vlen-utf8"}
)
_IMAGE_CODECS = "imagecodecs_"  # which the user registers
_CHECKSUM = 4  # bytes of a CRC-32C
_ABSENT = 2**64 - 1  # as an offset in a shard's index

# Versions, flags and item size; then the bytes in all, in a block, and compressed.
_BLOSC_HEADER = struct.Struct("<2sBBIII")
_BLOSC_UNCOMPRESSED = 2  # a flag


@dataclass(frozen=True)
class Shards:
    """Files of several chunks, each with an index of their offsets and lengths."""

    grid: tuple[int, ...]  # of the chunks in one
    index: slice  # of its bytes

    def get(self, store: Store, name: str, place: tuple[int, ...]) -> bytes | None:
        if (index := store.get(name, self.index)) is None:
            return None
        offset, length = np.frombuffer(index, "<u8").reshape(*self.grid, 2)[place].tolist()
        if offset == _ABSENT:
            return None
        if len(data := store.get(name, slice(offset, offset + length)) or b"") != length:
            raise ValueError(f"the shard {name} is cut short")
        return data


@dataclass(frozen=True, eq=False)
class ZarrArray(Array):
    store: Store
    chunk: tuple[int, ...]
    prefix: tuple[str, ...]  # of a chunk's name
    separator: str
    order: tuple[int, ...]  # of the axes in a chunk
    codecs: tuple[dict[str, Any], ...]  # in the order of decoding
    fill: Any  # None if every chunk must be there
    shards: Shards | None = None

    def take(self, handle: None, rows: Rows) -> Values:
        return from_chunks(self, self.chunk, rows, self._read_chunk)

    def _read_chunk(self, corner: tuple[int, ...], rows: Rows) -> Values:
        grid = self.shards.grid if self.shards else 1
        numbers, place = np.divmod(np.floor_divide(corner, self.chunk), grid)
        name = self.separator.join([*self.prefix, *map(str, numbers)])
        data: Any = (
            self.shards.get(self.store, name, (*place,)) if self.shards else self.store.get(name)
        )
        if data is None:
            return np.full((len(rows), *self.chunk[1:]), self._fill_for(name))
        in_order = self.order == tuple(range(len(self.order)))
        if self.codecs == ({"id": "blosc"},) and in_order and self.is_large:
            return _blosc_rows(data, self.dtype, self.chunk, rows)
        for codec in self.codecs:
            data = _decode(codec, data)
        values = data if self.dtype == TEXT else np.frombuffer(data, self.dtype)
        stored: Values = values.reshape([self.chunk[axis] for axis in self.order])
        return stored.transpose(np.argsort(self.order))[rows]

    def _fill_for(self, name: str) -> Values:
        """zarr omits a chunk that has only the fill value, so one that is lost looks the same."""
        if self.fill is None:
            raise ValueError(f"its chunk {name} is missing")
        if self.width > 1:
            callers.warn(
                f"{self.name} in {self.file} has no chunk {name}, so those steps are {self.fill}",
                DamageWarning,
            )
        return np.array((self.fill or "") if self.is_text else self.fill, self.dtype)


def numcodecs() -> Any:
    return library("numcodecs", "robots", "zarr")


def _decode(codec: dict[str, Any], data: Any) -> Any:
    if codec["id"] == "crc32c":  # which only a further library could test
        return data[:-_CHECKSUM]
    if codec["id"] == "blosc":
        _blosc_header(data)
    return numcodecs().get_codec(codec).decode(data)


def _blosc_header(data: bytes) -> tuple[Any, ...]:
    """Blosc trusts its header, and would read past the end of a chunk that is cut short."""
    header = _BLOSC_HEADER.unpack_from(data)
    if header[-1] > len(data):
        raise ValueError(f"a chunk is cut short: it has {len(data)} of {header[-1]} bytes")
    return header


def _blosc_rows(data: bytes, dtype: np.dtype[Any], chunk: tuple[int, ...], rows: Rows) -> Values:
    """Decodes only the blocks that hold the `rows`: one of PushT's chunks has 161 images.

    Blosc compresses each block on its own, and lists their offsets after its header. A shorter
    list makes a valid chunk of just those blocks.
    """
    versions, flags, item, total, block, compressed = _blosc_header(data)
    size = math.prod(chunk[1:]) * dtype.itemsize
    if total != chunk[0] * size:
        raise ValueError(f"a chunk has {total} bytes, not {chunk[0] * size}")
    starts = rows * size
    if not flags & _BLOSC_UNCOMPRESSED:
        needed = np.zeros(-(-total // block), bool)
        for start in starts.tolist():
            needed[start // block : (start + size - 1) // block + 1] = True
        needed[0] |= not needed[: total // block].any()  # it refuses less than a whole block
        offsets = np.frombuffer(data, "<u4", len(needed), _BLOSC_HEADER.size)[needed]
        skipped = np.cumsum(~needed) * block
        total = min(len(offsets) * block, total - skipped[np.flatnonzero(needed)[-1]])
        head = _BLOSC_HEADER.pack(versions, flags, item, total, block, compressed)
        head += offsets.tobytes()
        data, starts = head + memoryview(data)[len(head) :], starts - skipped[starts // block]
    decoded = memoryview(numcodecs().blosc.decompress(data))
    found = [np.frombuffer(decoded[start : start + size], dtype) for start in starts.tolist()]
    return np.stack(found).reshape(-1, *chunk[1:])


def array_at(store: Store, file: Path, name: str) -> ZarrArray | None:
    """The array that a `store` holds at its top, if it does."""
    if text := store.get(".zarray"):
        fields = _format_2(json.loads(text))
    elif (text := store.get("zarr.json")) and (meta := json.loads(text))["node_type"] == "array":
        fields = _format_3(meta)
    else:
        return None
    # A Blosc chunk describes itself, and the formats spell its options differently.
    codecs = [{"id": "blosc"} if each["id"] == "blosc" else each for each in fields.pop("codecs")]
    for kind in (each["id"] for each in codecs):
        if kind not in _CODECS and not kind.startswith(_IMAGE_CODECS):
            raise ValueError(f"its codec {kind!r} is not one of those for numbers or text")
    if fields["separator"] not in (".", "/"):
        raise ValueError(f"{fields['separator']!r} is not a separator of zarr's")
    if not fields["chunk"] or min(fields["chunk"]) < 1:
        raise ValueError(f"its chunks have shape {[*fields['chunk']]}")
    if any(each["id"] == "vlen-utf8" for each in codecs):
        fields["dtype"] = TEXT
    block = fields["chunk"][0]
    return ZarrArray(file, name, block=block, store=store, codecs=(*reversed(codecs),), **fields)


def _format_2(meta: dict[str, Any]) -> dict[str, Any]:
    axes = tuple(range(len(meta["shape"])))
    return {
        "dtype": np.dtype(meta["dtype"]),
        "shape": tuple(meta["shape"]),
        "chunk": tuple(meta["chunks"]),
        "prefix": (),
        "separator": meta.get("dimension_separator") or ".",
        "order": axes[::-1] if meta["order"] == "F" else axes,
        "codecs": [each for each in (*(meta["filters"] or ()), meta["compressor"]) if each],
        "fill": meta["fill_value"] or 0,
    }


def _format_3(meta: dict[str, Any]) -> dict[str, Any]:
    chunk = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"])
    steps, shards = meta["codecs"], None
    if [step["name"] for step in steps] == ["sharding_indexed"]:
        sharding = steps[0]["configuration"]
        grid = tuple(np.floor_divide(chunk, sharding["chunk_shape"]).tolist())
        size = 16 * math.prod(grid)
        checksum = _CHECKSUM * any(each["name"] == "crc32c" for each in sharding["index_codecs"])
        at_start = sharding.get("index_location") == "start"
        shards = Shards(
            grid, slice(size) if at_start else slice(-size - checksum, -checksum or None)
        )
        chunk, steps = tuple(sharding["chunk_shape"]), sharding["codecs"]
    dtype = TEXT if meta["data_type"] == "string" else np.dtype(meta["data_type"])
    order, codecs = tuple(range(len(chunk))), []
    for step in steps:
        kind, options = step["name"].removeprefix("numcodecs."), step.get("configuration", {})
        if kind == "transpose":
            order = tuple(order[axis] for axis in options["order"])
        elif kind == "bytes":
            dtype = dtype.newbyteorder(">" if options.get("endian") == "big" else "<")
        else:
            codecs.append({**options, "id": kind})
    naming = meta["chunk_key_encoding"]
    prefix, separator = (("c",), "/") if naming["name"] == "default" else ((), ".")
    return {
        "dtype": dtype,
        "shape": tuple(meta["shape"]),
        "chunk": chunk,
        "prefix": prefix,
        "separator": naming.get("configuration", {}).get("separator", separator),
        "order": order,
        "codecs": codecs,
        "fill": meta["fill_value"],
        "shards": shards,
    }
