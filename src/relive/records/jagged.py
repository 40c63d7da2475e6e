"""Torch's jagged nested tensors: making them, taking them apart and padding them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from relive.runtime.compat import new_jagged


def from_offsets(values: Tensor, offsets: Tensor) -> Tensor:
    """Jagged tensors that are given the same `offsets`, and not only equal ones, combine."""
    return new_jagged(values, offsets, *_extremes(offsets))


def rows_of(tensor: Tensor) -> Sequence[Tensor]:
    """`tensor.unbind()`, which is slow for a jagged tensor."""
    if not is_packed(tensor):
        return tensor.unbind()
    starts = offsets_of(tensor).tolist()
    return tensor.values().tensor_split(starts)[1:-1]


def offsets_of(tensor: Tensor) -> Tensor:
    offsets: Tensor = tensor.offsets()  # type: ignore[attr-defined]
    return offsets


def is_packed(tensor: object) -> bool:
    """Whether it is jagged, with rows that follow one another and vary in their first dimension."""
    if not isinstance(tensor, Tensor) or tensor.layout is not torch.jagged:
        return False
    return tensor.lengths() is None and not isinstance(tensor.shape[1], int)  # type: ignore[attr-defined]


class Packer:
    """Makes jagged tensors. Those whose rows have equal lengths combine, as in a stored batch."""

    def __init__(self) -> None:
        self._offsets: dict[tuple[object, ...], Tensor] = {}

    def __call__(self, rows: Sequence[Tensor], model: Tensor) -> Tensor:
        """Without any `rows`, the result is like the jagged `model`."""
        values = torch.cat([*rows]) if rows else model.values()[:0]
        return self.cut(values, [0, *accumulate(map(len, rows))])

    def cut(self, values: Tensor, starts: list[int]) -> Tensor:
        if (key := (values.device, *starts)) not in self._offsets:
            self._offsets[key] = torch.tensor(starts, device=values.device)
        return from_offsets(values, self._offsets[key])


def in_parts(move: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`move` for the tensors of one batch: that of a jagged one's values and of its offsets."""
    moved: dict[int, tuple[Tensor, Tensor]] = {}

    def move_any(tensor: Tensor) -> Tensor:
        if not (tensor.is_nested and is_packed(tensor)) or tensor.is_meta:
            return move(tensor)
        if id(offsets := offsets_of(tensor)) not in moved:
            moved[id(offsets)] = offsets, move(offsets)
        return new_jagged(move(tensor.values()), moved[id(offsets)][1], *_extremes(offsets))

    return move_any


def _extremes(offsets: Tensor) -> tuple[int, int]:
    lengths = offsets.diff().tolist()
    return min(lengths, default=0), max(lengths, default=0)


class Padded(NamedTuple):
    """What `pad` returns."""

    values: Tensor
    mask: Tensor
    position_ids: Tensor


def pad(
    tensor: Tensor,
    value: float = 0,
    *,
    side: Literal["left", "right"] = "right",
    length: int | None = None,
) -> Padded:
    """Pad a ragged batch to one length. Gradients pass through.

    Args:
        tensor: a jagged nested tensor, `[batch, ragged, ...]`, on any device.
        value: what the padding holds, such as a tokenizer's `pad_token_id`.
        side: where the padding goes, "right" or "left". The left suits generation.
        length: the padded length. None means that of the longest row.

    Returns:
        A named tuple of `values`, `[batch, length, ...]`; the bool `mask`, `[batch, length]`, which
        is set where they are real; and `position_ids`, which count from 0 in each row and are 0 in
        the padding.

    Raises:
        TypeError: if `tensor` is not a jagged nested tensor.
        ValueError: if a row is longer than `length`, or `side` is unknown.

    Examples:
        >>> rows = [torch.tensor([7, 8, 9]), torch.tensor([5])]
        >>> tokens, mask, position_ids = pad(torch.nested.nested_tensor(rows, layout=torch.jagged))
        >>> tokens.tolist(), mask.tolist(), position_ids.tolist()
        ([[7, 8, 9], [5, 0, 0]], [[True, True, True], [True, False, False]], [[0, 1, 2], [0, 0, 0]])
    """
    if not isinstance(tensor, Tensor) or tensor.layout is not torch.jagged:
        got = f"layout {tensor.layout}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"pad takes a jagged nested tensor; got {got}")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right'; got {side!r}")
    if not is_packed(tensor := tensor.contiguous()):
        raise ValueError(f"pad needs the second dimension to be the ragged one; got {tensor.shape}")
    offsets = offsets_of(tensor)
    starts, lengths = offsets.tolist(), offsets.diff()[:, None]
    longest = max((end - start for start, end in pairwise(starts)), default=0)
    if (length := longest if length is None else length) < longest:
        raise ValueError(f"length is {length}, but a row has {longest}")
    positions = torch.arange(length, device=offsets.device)
    positions = positions - (length - lengths) * (side == "left")
    mask = (positions >= 0) & (positions < lengths)
    values = tensor.values()[starts[0] : starts[-1]]
    padded = values.new_full((*mask.shape, *values.shape[1:]), value)
    padded[mask] = values
    return Padded(padded, mask, positions * mask)
