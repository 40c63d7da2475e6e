"""Ragged tensors, text and JSON: each value is a run of bytes, and all are on one heap."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.arena import Arena
from relive.fields.base import Field, Kind, Values
from relive.heap.heap import MAX_VALUE_BYTES, Heap
from relive.records.convert import cast, integers_among, to_tensor
from relive.records.schema import Leaf
from relive.records.structure import MAX_DEPTH, Path, describe
from relive.records.tensordicts import unwrapped
from relive.records.variable import JSON, RAGGED, Packed, Text, nested, not_text
from relive.runtime.errors import BadShape

PREFIX = "variable/"
_LINE = 512
_RECENT_TEXTS = 1 << 14  # a new one is looked for among this many, at most
_UTF8 = "utf-8", "surrogatepass"  # a tokenizer may cut a character into lone surrogates
_JSON_SCALARS = (str, int, float, type(None))


@dataclass(frozen=True)
class Ragged(Kind):
    """Keeps tensors whose first dimension varies, such as tokens, without padding.

    They are written in a list of records, a lazy stack or a jagged nested tensor. The first value
    that is not empty fixes the dtype and the other dimensions, and a value has at most 16 MB. A
    batch has a jagged nested tensor, whose `values()` and `offsets()` are the packed rows; `pad`
    makes it dense.

    Examples:
        >>> from relive import LazyTensorStorage
        >>> storage = LazyTensorStorage(100, fields={"tokens": Ragged()})
        >>> storage.set(range(2), [{"tokens": [7, 8, 9]}, {"tokens": [5]}])
        >>> tokens = storage.get([0, 1])["tokens"]
        >>> tokens.values(), tokens.offsets()
        (tensor([7, 8, 9, 5]), tensor([0, 3, 4]))
    """


@dataclass(frozen=True)
class Json(Kind):
    """Keeps dicts, lists, text, numbers and None, which read back exactly as they were written.

    Writing what JSON would change, such as a tuple or a key that is not text, raises `TypeError`. A
    TensorDict turns dicts and numbers into tensors, so in one, wrap the value in `NonTensorData`. A
    value has at most 16 MB.

    Examples:
        >>> from relive import LazyTensorStorage
        >>> storage = LazyTensorStorage(100, fields={"meta": Json()})
        >>> storage.set(0, {"meta": {"time": 1798540800.25, "tools": ["search"]}})
        >>> storage.get(0)
        {'meta': {'time': 1798540800.25, 'tools': ['search']}}
    """


FORM_OF_KIND: dict[type[Kind], str] = {Json: JSON, Ragged: RAGGED}


class VariableField(Field):
    """All leaves of a schema that are not dense. A column holds a reference for each value.

    It gathers a ragged leaf as `Packed`, and the others as lists.
    """

    gathers_natively = False

    def __init__(self, leaves: dict[Path, Leaf]) -> None:
        super().__init__(tuple(leaves), next(iter(leaves.values())))
        self.referring, self.leaves = self.paths, leaves
        self._models = {
            path: torch.empty(0, *leaf.shape, dtype=leaf.dtype, device="cpu")
            for path, leaf in leaves.items()
            if leaf.form == RAGGED
        }
        self.ragged = [*self._models]
        self._column_shapes = [self.column(path).shape for path in self.paths]
        self._widths = [*map(math.prod, self._column_shapes)]
        if empty := [path for path in self._models if not leaves[path].nbytes]:
            raise BadShape(f"{describe(empty[0])} is ragged, and one of its other dimensions is 0")

    def column(self, path: Path) -> Leaf:
        return Leaf(torch.int64, () if path in self._models else self.leaves[path].shape)

    def encode(self, values: Values) -> tuple[_native.Blobs, list[int]]:
        """Returns the blobs, and for each path the number of its values."""
        counts = [0 if items is None else len(items) for items in values]
        given, records = {}, 0
        for path, items, count, width in zip(self.paths, values, counts, self._widths, strict=True):
            if count:
                given[path] = items if path in self._models else self._encoded_texts(items, path)
                records = count // width
        models = tuple(map(self._models.get, given))
        blobs = _native.variable_blobs(tuple(map(tuple, given.values())), models, records)
        if blobs is None:
            columns = tuple(tuple(self._fitted(v, p) for v in items) for p, items in given.items())
            if (blobs := _native.variable_blobs(columns, models, records)) is None:
                raise TypeError("the data holds a tensor whose values cannot be read")
        return blobs, counts

    def heap_bytes(self, encoded: tuple[_native.Blobs, list[int]]) -> int:
        return encoded[0].sizes()[0]

    def lengths(self, path: Path, references: NDArray[np.int64]) -> NDArray[np.int64]:
        return (references & MAX_VALUE_BYTES) // self.leaves[path].nbytes

    def write(
        self, encoded: tuple[_native.Blobs, list[int]], slots: Tensor | None, *, cannot_grow: bool
    ) -> Values:
        assert self.heap is not None
        blobs, counts = encoded
        parts = self.heap.store(blobs, cannot_grow=cannot_grow).split_with_sizes(counts)
        return [
            None if not count else part.view(-1, *shape) if shape else part
            for count, part, shape in zip(counts, parts, self._column_shapes, strict=True)
        ]

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Any]:
        assert self.heap is not None
        return self.decode(columns, paths, self.heap.native)

    def decode(self, columns: list[Tensor], paths: list[Path], heap: _native.Heap) -> list[Any]:
        """`gather` from any heap. The field need not be mapped."""
        ragged = [
            column for column, path in zip(columns, paths, strict=True) if path in self._models
        ]
        models = [self._models[path] for path in paths if path in self._models]
        packed = iter(_native.pack_ragged(heap, ragged, models))
        return [
            Packed(column.shape, *next(packed))
            if path in self._models
            else self._texts(heap, column, path)
            for column, path in zip(columns, paths, strict=True)
        ]

    def open_heap(self, arena: Arena) -> Heap:
        remembered = min(_RECENT_TEXTS, 16 * arena.meta["max_size"])
        return Heap(arena, PREFIX, line=_LINE, value_bytes=None, remembered=remembered)

    def _encoded_texts(self, items: Sequence[Any] | Tensor, path: Path) -> list[bytes]:
        if self.leaves[path].form == JSON:
            return [_encode_json(item, path) for item in items]
        encoded = _native.encode_texts((*items,))
        if encoded is None and (encoded := _native.encode_texts((*map(unwrapped, items),))) is None:
            raise not_text(next(v for v in map(unwrapped, items) if not isinstance(v, Text)), path)
        return encoded

    def _texts(self, heap: _native.Heap, references: Tensor, path: Path) -> Any:
        is_json = self.leaves[path].form == JSON
        values = _native.read_values(heap, references, not is_json)
        return nested([*map(_decode_json, values)] if is_json else values, references.shape)

    def _fitted(self, value: Any, path: Path) -> Tensor | bytes:
        """A value as native code takes it."""
        if path in self._models:
            value = _as_ragged(unwrapped(value), self._models[path], path)
        if (nbytes := len(value) if isinstance(value, bytes) else value.nbytes) > MAX_VALUE_BYTES:
            raise ValueError(
                f"a value of {describe(path)} has {nbytes:,} bytes; the most is {MAX_VALUE_BYTES:,}"
            )
        fitted: Tensor | bytes = value
        return fitted


def _as_ragged(value: object, model: Tensor, path: Path) -> Tensor:
    value = list(value) if type(value) is tuple else value
    tensor = to_tensor(value, path)
    if tensor.shape == (0,):
        return model
    if tensor.ndim != model.ndim or tensor.shape[1:] != model.shape[1:]:
        wanted = ", ".join(["any", *map(str, model.shape[1:])])
        raise BadShape(
            f"{describe(path)} has shape [{wanted}] in each record; got {list(tensor.shape)}"
        )
    if isinstance(value, list) and tensor.is_floating_point():
        for integers in integers_among(value, path):
            cast(integers, model.dtype, path)
    return cast(tensor, model.dtype, path).cpu().contiguous()


def _encode_json(value: object, path: Path) -> bytes:
    _check_json(value := unwrapped(value), path, 0)
    text = "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(*_UTF8)


def _decode_json(data: bytes) -> object:
    return json.loads(data.decode(*_UTF8)) if data else None


def _check_json(value: object, path: Path, depth: int) -> None:
    if isinstance(value, _JSON_SCALARS):
        return
    if not isinstance(value, dict | list):
        raise TypeError(
            f"{describe(path)} holds JSON, which would not give back a {type(value).__name__}; "
            "use dicts, lists, text and Python's numbers, and inside a TensorDict, NonTensorData"
        )
    if depth > MAX_DEPTH:
        raise ValueError(f"{describe(path)} is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict) and (odd := [key for key in value if not isinstance(key, str)]):
        raise TypeError(f"{describe(path)} holds JSON, whose keys are text; got {odd[0]!r}")
    for item in value.values() if isinstance(value, dict) else value:
        _check_json(item, path, depth + 1)
