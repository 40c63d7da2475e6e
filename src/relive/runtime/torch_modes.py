"""Keeping the caller's torch settings out of what outlives the call.

This uses torch's private, native switches, since an exception can cut its Python wrappers short.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec

import torch
from torch._C import _InferenceMode as InferenceMode
from torch._C import _is_any_autocast_enabled
from torch._C import _set_grad_enabled as set_grad_enabled

from relive.runtime.interrupts import contextmanager

__all__ = [
    "InferenceMode",
    "is_ordinary",
    "ordinary_tensors",
    "set_grad_enabled",
    "writing_any_tensor",
]

P = ParamSpec("P")


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """Tensors made here can later be written and learned from, whatever mode the caller is in."""
    with InferenceMode(False):
        set_grad_enabled(False)  # until the guard ends
        yield


def writing_any_tensor(write: Callable[P, None]) -> Callable[P, None]:
    """Lets `write` change users' tensors, even those that they made in inference mode."""

    @functools.wraps(write)
    def permitted(*args: P.args, **kwargs: P.kwargs) -> None:
        with InferenceMode(True):
            write(*args, **kwargs)

    return permitted


def is_ordinary() -> bool:
    """Whether torch computes on this thread as on a new one, the grad mode aside."""
    return not (
        torch.is_inference_mode_enabled()
        or _is_any_autocast_enabled()
        or torch.overrides.has_torch_function((None,))  # true in a mode, such as a default device
    )
