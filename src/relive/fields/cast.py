"""Floats that are kept in fewer bits."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from relive import _native
from relive.fields.base import Field, Kind, Place, Values
from relive.records.convert import cast, dtype_name
from relive.records.schema import Leaf, Schema
from relive.records.structure import Path, describe, leaves


@dataclass(frozen=True)
class Cast(Kind):
    """Keeps a key's floats in fewer bits. They are read in the dtype that was written, rounded.

    NaN and infinity pass. Writing a finite value that `dtype` cannot hold raises `ValueError`, and
    nothing is written.

    Args:
        dtype: the floating dtype to keep them in, such as `torch.bfloat16`, `torch.float16` or a
            float8.

    Raises:
        TypeError: if `dtype` is not a torch dtype.
        ValueError: if it is not a floating one.

    Examples:
        >>> from relive import LazyTensorStorage
        >>> storage = LazyTensorStorage(100, fields={"observation": Cast(torch.bfloat16)})
        >>> storage.set(0, {"observation": torch.tensor([3.14159])})
        >>> storage.get(0)
        {'observation': tensor([3.1406])}
    """

    dtype: torch.dtype

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype):
            raise TypeError(f"Cast takes a torch dtype; got {self.dtype!r}")
        # Two of torch's are no numbers of their own: a bare exponent, and a pair in one byte.
        if not (self.dtype.is_floating_point and self.dtype.is_signed) or "_x2" in str(self.dtype):
            raise ValueError(f"Cast takes a floating dtype; got {self.dtype}")


def cast_fields(kind: Cast, schema: Schema, paths: tuple[Path, ...], number: int) -> list[Field]:
    known: dict[Path, Leaf] = dict(leaves(schema))
    for path in paths:
        if not (dtype := known[path].dtype).is_floating_point:
            raise ValueError(f"Cast keeps floats, but {describe(path)} is {dtype_name(dtype)}")
    if len({(known[path].dtype, known[path].shape) for path in paths}) == 1:
        return [CastField(paths, known[paths[0]], kind.dtype)]
    return [CastField((path,), known[path], kind.dtype) for path in paths]


class CastField(Field):
    def __init__(self, paths: tuple[Path, ...], leaf: Leaf, dtype: torch.dtype) -> None:
        super().__init__(paths, leaf)
        self._dtype, self._largest = dtype, torch.finfo(dtype).max
        self._narrows_range = 2 * self._largest < torch.finfo(leaf.dtype).max

    def column(self, path: Path) -> Leaf:
        return Leaf(self._dtype, self.leaf.shape)

    def map(self, place: Place) -> None:
        widens = (self.leaf.dtype, self._dtype.itemsize) == (torch.float32, 2)
        self.gathers_natively = False
        if widens and isinstance(place.table, _native.Table):
            self.gathers_natively = True
            for number in place.numbers:
                place.table.widen(number)

    def encode(self, values: Values) -> Values:
        pairs = zip(self.paths, values, strict=True)
        return [None if value is None else self._rounded(value, path) for path, value in pairs]

    def gather(self, columns: list[Tensor], paths: list[Path]) -> list[Tensor]:
        dtype, allocator = self.leaf.dtype, _native.current_allocator()
        if allocator is None:
            return [column.to(dtype) for column in columns]
        return [allocator(column.shape, dtype).copy_(column) for column in columns]

    def _rounded(self, value: Tensor, path: Path) -> Tensor:
        # On an accelerator a check makes the host wait, and bfloat16 has nearly float32's range.
        if value.numel() and (value.is_cpu or self._narrows_range):
            least, most = map(float, value.aminmax()) if value.itemsize > 1 else (-torch.inf, 0)
            if not -self._largest <= least <= most <= self._largest:
                return cast(value, self._dtype, path)  # which lets NaN and infinity through
        return value.to(self._dtype)
