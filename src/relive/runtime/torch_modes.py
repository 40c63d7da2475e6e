"""Keeping the caller's torch settings out of what outlives the call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec

import torch

from relive.runtime.interrupts import contextmanager

P = ParamSpec("P")


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """Tensors made here can later be written and learned from, whatever mode the caller is in."""
    # The guard behind `torch.inference_mode`, whose Python methods an exception could cut short.
    with torch._C._InferenceMode(False):
        torch.set_grad_enabled(False)  # until the guard ends
        yield


def writing_any_tensor(write: Callable[P, None]) -> Callable[P, None]:
    """Lets `write` change users' tensors, even those that they made in inference mode."""

    @functools.wraps(write)
    def permitted(*args: P.args, **kwargs: P.kwargs) -> None:
        with torch._C._InferenceMode(True):
            write(*args, **kwargs)

    return permitted


def is_ordinary() -> bool:
    """Whether torch computes on this thread as on a new one, the grad mode aside."""
    return not (
        torch.is_inference_mode_enabled()
        or torch._C._is_any_autocast_enabled()
        or torch.overrides.has_torch_function((None,))  # true in a mode, such as a default device
    )
