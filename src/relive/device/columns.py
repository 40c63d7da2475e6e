"""One key's values in every slot: as they were written, or in the dtype of a `Cast`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from relive.device.edits import new_state, take
from relive.device.faults import Faults, both
from relive.records.convert import bits_dtype, dtype_name, is_indexable
from relive.records.schema import Leaf
from relive.records.structure import Path, describe


class Column:
    """Has `length` rows of the dtype `kept`, or of its bits if it is to be `compared`."""

    def __init__(
        self,
        path: Path,
        leaf: Leaf,
        kept: torch.dtype,
        length: int,
        faults: Faults,
        device: torch.device,
        *,
        compared: bool = False,
    ) -> None:
        self.name, self.dtype, self.shape, self.kept = describe(path), leaf.dtype, leaf.shape, kept
        is_plain = is_indexable(kept) and not compared
        self.values = new_state(
            [length, *leaf.shape], kept if is_plain else bits_dtype(kept), device
        )
        self._fits = faults.add(
            ValueError,
            f"was ignored: {self.name} holds {dtype_name(kept)}, "
            "which cannot represent one of the values",
        )

    def encode(self, values: Tensor, skipped: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What to store, and unless that is certain, whether no more than a float was rounded."""
        if values.dtype.is_complex and not self.dtype.is_complex:
            raise ValueError(f"{self.name} holds real numbers; got {dtype_name(values.dtype)}")
        values, fits = values.reshape(values.shape[:1] + self.shape), None
        for dtype in (self.dtype, self.kept):
            if values.dtype != dtype:
                values, also = _cast(values, dtype)
                fits = both(fits, also)
        if fits is not None and skipped is not None:
            fits = fits | skipped.view(-1, *[1] * len(self.shape))
        ok = None if fits is None else self._fits(fits.all())
        return (values if self.kept == self.values.dtype else values.view(self.values.dtype)), ok

    def read(self, slots: Tensor) -> Tensor:
        return self.as_kept(take(self.values, slots)).to(self.dtype)

    def as_kept(self, values: Tensor) -> Tensor:
        return values if values.dtype == self.kept else values.view(self.kept)

    def zeros(self, records: int) -> Tensor:
        return self.values.new_zeros((records, *self.shape))

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.kept.itemsize


def _cast(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """As `records.convert.cast`, with which of the values fit, unless all do."""
    given, made = values.dtype, values.to(dtype)
    if given == torch.bool:
        return made, None
    if given.is_complex or (given.is_floating_point and dtype.is_floating_point):
        largest = torch.finfo(dtype).max
        if torch.finfo(given).max < 2 * largest and dtype.itemsize > 1:  # bfloat16, nearly
            return made, None
        size = (values.float() if given.itemsize < 4 else values).abs()
        # An 8-bit float may lack infinity.
        is_kept = made.float() == values if dtype.itemsize == 1 else size == torch.inf
        return made, ~(size > largest) | is_kept
    if dtype.is_floating_point and dtype.itemsize == 2:  # or a GPU's kernel would not round it
        made = made.view(torch.int16).view(dtype)
    # Comparing as float64 shows a wrap between signed and unsigned, which going back would undo.
    return made, (made.to(given) == values) & (made.double() == values.double())
