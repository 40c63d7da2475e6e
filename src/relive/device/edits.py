"""State that lives on the device, and changes to it.

A change is planned as a pure function of the state, which gives a list of edits. Each edit writes
in place, so that a captured graph finds its tensors again. The list can be applied twice, so an
interrupted one is carried to its end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from relive.runtime.compat import keep_address
from relive.runtime.devices import if_present
from relive.runtime.torch_modes import ordinary_tensors

Edit = Callable[[], object]


def new_state(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, value: float = 0
) -> Tensor:
    with ordinary_tensors():
        return keep_address(torch.full(shape, value, dtype=dtype, device=device))


class Counter:
    """An int64 that is pickled as a number, so that it loads on a machine without its device."""

    def __init__(self, number: int, device: torch.device) -> None:
        self.value = new_state((), torch.int64, device, number)

    def set(self, number: int) -> None:
        self.value.fill_(number)

    def __int__(self) -> int:
        return int(self.value)

    def __reduce__(self) -> tuple[Callable[[int, str], Counter], tuple[int, str]]:
        return _unpickled, (int(self), str(self.value.device))


def _unpickled(number: int, device: str) -> Counter:
    return Counter(number, if_present(device))


def assign(target: Tensor, value: Tensor) -> Edit:
    return lambda: target.copy_(value)


def put(target: Tensor, places: Tensor, values: Tensor) -> Edit:
    """The one way of scattering that the compiler does without a copy of `target`."""
    return lambda: target.index_put_((places,), values)


def apply(edits: Sequence[Edit]) -> None:
    for edit in edits:
        edit()


def take(source: Tensor, places: Tensor) -> Tensor:
    """`source[places]`, which is slower on the CPU, and waits if `places` has no dimensions."""
    if places.ndim == 1:
        return source.index_select(0, places)
    return source.index_select(0, places.reshape(-1)).view(places.shape + source.shape[1:])


def last_of_each(places: Tensor, skipped: int) -> tuple[Tensor, Tensor]:
    """`places` sorted, with `skipped` for all but the last of equal ones, and where each was.

    torch leaves open which of several writes to one place wins.
    """
    ordered, positions = places.sort(stable=True)
    is_last = ordered != pad(ordered, (0, 1), value=-1)[1:]
    return torch.where(is_last, ordered, skipped), positions
