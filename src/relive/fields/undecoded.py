"""Reading for another process: the frames stay as they are stored until they are unpickled there.

The batch is built as always, but around tensors that have no values yet. Should any step of the
read look at those values, they are decoded first, so the batch is right either way.
"""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relive.heap.copies import Copies
from relive.records.trees import CONTAINERS
from relive.runtime.pickling import ArrivesAs

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_nested", "requires_grad", "nbytes")
_METADATA = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.element_size),
)


class _Undecoded(Tensor):
    frames: _Frames

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function in _METADATA:
            return super().__torch_function__(function, types, arguments, options)  # type: ignore[no-untyped-call]
        for value in CONTAINERS.flatten((arguments, options))[0]:
            if type(value) is cls:
                frames, values = value.frames, value.frames.copies()
                _fill(frames.made_plain(), values)
        return function(*arguments, **(options or {}))


class _Frames(NamedTuple):
    copies: Copies
    tensors: list[weakref.ref[_Undecoded]]  # for each of its columns

    def made_plain(self) -> list[Tensor | None]:
        """Those that are in use and still undecoded, turned into empty ordinary tensors."""
        found = [tensor() for tensor in self.tensors]
        return [_made_plain(each) if type(each) is _Undecoded else None for each in found]


def _made_plain(tensor: Tensor) -> Tensor:
    vars(tensor).clear()
    tensor.__class__ = Tensor
    tensor.data = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return tensor


def _fill(tensors: list[Tensor | None], values: list[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        if tensor is not None:
            tensor.data = value


def _decode_into(tensors: list[Tensor | None], copies: Copies) -> None:
    _fill(tensors, copies())


def _last(*values: object) -> object:
    return values[-1]


_left = contextvars.ContextVar[list[_Frames] | None]("frames_left_encoded", default=None)
left_encoded = _left.get  # None unless this is within `read_for_pickling`


def undecoded(copies: Copies) -> list[Tensor]:
    """Within `read_for_pickling`: what stands for `copies()`."""
    tensors = [blank.as_subclass(_Undecoded) for blank in copies.blanks()]
    frames, left = _Frames(copies, [*map(weakref.ref, tensors)]), left_encoded()
    assert left is not None
    left.append(frames)
    for tensor in tensors:
        tensor.frames = frames
    return [*tensors]


def read_for_pickling(read: Callable[[], object]) -> object:
    """What unpickles as `read()`, and is of no other use. `read` must keep no part of its batch."""
    context, left = contextvars.copy_context(), list[_Frames]()
    context.run(_left.set, left)
    result, steps = context.run(read), []
    for frames in left:
        tensors = frames.made_plain()
        if any(tensor is not None for tensor in tensors):
            steps.append(ArrivesAs(_decode_into, tensors, frames.copies))
    # A pickle holds each tensor once, so filling these fills those in the result.
    return ArrivesAs(_last, *steps, result) if steps else result
