"""Reading one cell of a parquet column of bytes.

pyarrow reads no less than a row group, and LeRobot makes one of all an episode's images. So the
pages are looked through once, and after that a cell costs only its own bytes.
"""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from relive.datasets.formats.lerobot.files import INDEXES, Numbers
from relive.datasets.formats.lerobot.tables import Chunk, RowGroup
from relive.datasets.formats.libraries import pyarrow

_DATA_PAGE, _DICTIONARY_PAGE, _PLAIN = 0, 2, 0
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE", "RLE_DICTIONARY"}
_BLOCK = 1 << 16  # Snappy compresses this many bytes at a time, each block on its own
_MOST_COMPRESSED = _BLOCK + _BLOCK // 6 + 32

Read = Callable[[int, int], bytes]  # of an offset and a size


class _Unusual(Exception):
    """The pages have a layout that is left to pyarrow."""


class Cells(NamedTuple):
    """Empty for a row group that pyarrow has to read."""

    spans: Numbers  # each cell's offset and size, among the pages' bytes before compression
    blocks: Numbers  # each Snappy block's offset and size there, and then those in the file

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes + self.blocks.nbytes


def read_cells(group: RowGroup, rows: Numbers) -> list[bytes]:
    """Those of a column of images. A cell with no bytes is empty."""
    fd = group.source.fileno()
    cells = INDEXES.get(fd, (group.column, group.number), lambda: _find_cells(group))
    if len(cells.spans):
        read = _reader(fd, cells.blocks)
        return [read(offset, size) for offset, size in cells.spans[rows].tolist()]
    column = group.whole(lambda column: column)
    return [(column[row].as_py() or {}).get("bytes") or b"" for row in rows.tolist()]


def _find_cells(group: RowGroup) -> Cells:
    if not group.footer.chunks:
        raise ValueError(f"it has no images in a column {group.column!r}")
    try:
        return _scan(group.source, group.footer.chunks[group.number])
    except _Unusual:
        return Cells(np.empty(0, np.int64), np.empty(0, np.int64))
    except (LookupError, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"a page of {group.column!r} is damaged") from error


def _scan(source: BinaryIO, chunk: Chunk) -> Cells:
    """The numbers in `header` are those of PageHeader's fields in parquet.thrift."""
    if chunk.compression not in ("SNAPPY", "UNCOMPRESSED") or {*chunk.encodings} - _ENCODINGS:
        raise _Unusual
    spans: list[tuple[int, int]] = []
    blocks: list[tuple[int, int, int, int]] = []
    dictionary, end = [], 0
    source.seek(chunk.offset)
    while len(spans) < chunk.cells:
        header = _thrift_struct(source)
        kind, size, next_page = header[1], header[2], source.tell() + header[3]
        if chunk.compression == "SNAPPY":
            start, own = end, _snappy_blocks(source, end)
        else:
            start, own = source.tell(), []
        read, end = _reader(source.fileno(), np.array(own)), start + size
        if kind == _DICTIONARY_PAGE:
            dictionary = _plain(read, start, end, header[7][1])
        elif kind == _DATA_PAGE:
            count, encoding = min(header[5][1], chunk.cells - len(spans)), header[5][2]
            if chunk.full_level:
                ((offset, length),) = _plain(read, start, end, 1)
                levels = _runs(read(offset, length), chunk.full_level.bit_length(), count)
                if {*levels} - {chunk.full_level}:
                    raise _Unusual  # some cells are null
                start = offset + length
            if encoding == _PLAIN:
                spans += _plain(read, start, end, count)
            else:
                data = read(start, end - start)
                spans += [dictionary[number] for number in _runs(data[1:], data[0], count)]
        else:
            raise _Unusual
        blocks += own
        source.seek(next_page)
    return Cells(np.array(spans), np.array(blocks))


def _plain(read: Read, offset: int, end: int, count: int) -> list[tuple[int, int]]:
    """Where the values are, each of which follows its length."""
    spans = []
    for _ in range(count):
        size = int.from_bytes(read(offset, 4), "little")
        spans.append((offset + 4, size))
        if (offset := offset + 4 + size) > end:
            raise ValueError("a cell is longer than its page")
    return spans


def _runs(data: bytes, width: int, count: int) -> list[int]:
    """Numbers of `width` bits, in parquet's mixture of repeated and of packed ones."""
    source, numbers = io.BytesIO(data), list[int]()
    while (left := count - len(numbers)) > 0:
        length, is_packed = divmod(_varint(source), 2)
        if is_packed:
            bits = int.from_bytes(source.read(length * width), "little")
            numbers += [bits >> i * width & (1 << width) - 1 for i in range(min(8 * length, left))]
        else:
            numbers += [int.from_bytes(source.read((width + 7) // 8), "little")] * min(length, left)
    return numbers


def _varint(source: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = source.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value


def _thrift_struct(source: BinaryIO) -> dict[int, Any]:
    """Its fields by number, in the compact protocol, as far as a page's header uses that."""
    fields, number = dict[int, Any](), 0
    while byte := source.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _varint(source) >> 1
        if kind in (4, 5, 6):  # integers, of which those that are used are not negative
            fields[number] = _varint(source) >> 1
        elif kind == 8:  # bytes
            source.seek(_varint(source), os.SEEK_CUR)
        elif kind == 12:
            fields[number] = _thrift_struct(source)
        elif kind > 2:  # not a boolean, whose value is its kind
            raise _Unusual
    return fields


def _snappy_blocks(source: BinaryIO, start: int) -> list[tuple[int, int, int, int]]:
    end, blocks = start + _varint(source), []
    offset = source.tell()
    for first in range(start, end, _BLOCK):
        size = min(_BLOCK, end - first)
        used = _compressed_size(os.pread(source.fileno(), _MOST_COMPRESSED, offset), size)
        blocks.append((first, size, offset, used))
        offset += used
    return blocks


def _compressed_size(data: bytes, size: int) -> int:
    """How many bytes of Snappy's elements give `size` bytes."""
    at = 0
    while size > 0:
        tag = data[at]
        kind, length = tag & 3, tag >> 2
        if kind == 1:  # copies, with offsets of 1, 2 and 4 bytes
            at, size = at + 2, size - (length & 7) - 4
        elif kind:
            at, size = at + 2 * kind - 1, size - length - 1
        else:  # a literal
            if length >= 60:
                at, length = (
                    at + length - 59,
                    int.from_bytes(data[at + 1 : at + length - 58], "little"),
                )
            at, size = at + length + 2, size - length - 1
    if size:
        raise _Unusual
    return at


def _reader(fd: int, blocks: Numbers) -> Read:
    if not len(blocks):
        return lambda offset, size: os.pread(fd, size, offset)
    decompress = pyarrow().Codec("snappy").decompress

    @functools.lru_cache(1)
    def block(number: int) -> memoryview:
        _, size, offset, used = blocks[number].tolist()
        prefix = bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14])  # as a varint
        return memoryview(decompress(prefix + os.pread(fd, used, offset), size, asbytes=True))

    def read(offset: int, size: int) -> bytes:
        first, last = blocks[:, 0].searchsorted([offset, offset + size - 1], "right") - 1
        starts = enumerate(blocks[first : last + 1, 0].tolist(), first)
        return b"".join([block(n)[max(offset - at, 0) : offset + size - at] for n, at in starts])

    return read
