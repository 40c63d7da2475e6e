"""How large to make a checkpoint's files, so that they are few and saving again writes little."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, NonTensorData, TensorDictBase, is_tensorclass
from torch import Tensor

LARGEST_PIECE = 8 << 20
SHORT_LIST = 64  # items; a longer one may be cut into pages

# A repeated save rewrites whole pieces, so they are a small share of the data; but each is a file.
PIECES, GROWTH_BEFORE_RECUT = 64, 3
_SMALL_PIECE, _SMALLEST_PIECE, _SMALLEST_PAGE = 64 << 10, 8 << 10, 512 << 10


def piece_bytes_for(total: int, before: object) -> int:
    """The size of the pieces of `total` bytes, which the last save cut to `before`."""
    wanted = max(total // PIECES, min(total // 4, _SMALL_PIECE), _SMALLEST_PIECE)
    wanted = min(wanted, LARGEST_PIECE)
    least, most = wanted // GROWTH_BEFORE_RECUT, min(2 * wanted, LARGEST_PIECE)
    if type(before) is int and least <= before <= most:
        return before  # the same cuts as last time, so that unchanged pieces are the same files
    return wanted


def doubled_to(size: int, least: int) -> int:
    """In steps, so that a little growth seldom moves the cuts."""
    while size < min(least, LARGEST_PIECE):
        size = min(2 * size, LARGEST_PIECE)
    return size


def page_ranges(sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Cuts for a list whose items have these sizes.

    A page is halved while it is too large, so a change to some items moves no cut far from them.
    """
    ends = np.cumsum([0, *sizes])
    limit = doubled_to(_SMALLEST_PAGE, int(ends[-1]) // PIECES)
    waiting = [(0, 1 << (len(sizes) - 1).bit_length())]
    while waiting:
        begin, span = waiting.pop()
        if begin >= (end := min(begin + span, len(sizes))):
            continue
        if span == 1 or ends[end] - ends[begin] <= limit:
            yield begin, end
        else:
            waiting += [(begin + span // 2, span // 2), (begin, span // 2)]


def rough_bytes(value: Any, longest: int | None = None, depth: int = 0) -> int:
    """What `value` takes when saved, leaving out lists that are longer than `longest`."""
    if isinstance(value, np.ndarray) or (
        isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested
    ):
        return 100 + value.nbytes
    if isinstance(value, str | bytes | bytearray):
        return 8 + len(value)
    if value is None or isinstance(value, int | float) or depth > 16:
        return 8
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = value if longest is None or len(value) <= longest else ()
    elif isinstance(value, NonTensorData):
        items = [value.data]
    elif isinstance(value, LazyStackedTensorDict):
        items = value.tensordicts
    elif isinstance(value, dict | TensorDictBase) or is_tensorclass(value):
        items = list(value.values())
    else:
        return 100
    return 40 + sum([rough_bytes(item, longest, depth + 1) for item in items])
