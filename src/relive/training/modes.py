"""Torch's and tensordict's modes, for blocks that an exception may interrupt at any line.

Their own context managers leave in Python code, so a handler's exception can leave a mode on.
"""

import _thread
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import torch
from tensordict.nn import InteractionType, set_interaction_type
from tensordict.nn.probabilistic import interaction_type

from relive.runtime.interrupts import always, contextmanager
from relive.runtime.torch_modes import InferenceMode, set_grad_enabled

T = TypeVar("T")


def without_grad() -> AbstractContextManager[Any]:
    """An interrupt-safe ``torch.no_grad``. The compiler gets the original, which it can trace."""
    return torch.no_grad() if torch.compiler.is_compiling() else _without_grad()


@contextmanager
def _without_grad() -> Iterator[None]:
    with always(set_grad_enabled, torch.is_grad_enabled()):
        set_grad_enabled(False)
        yield


def outside_inference() -> AbstractContextManager[Any]:
    """Leave inference mode, so that new tensors work with autograd. It also enables gradients."""
    return InferenceMode(False)


@contextmanager
def acting(kind: InteractionType) -> Iterator[None]:
    """How a policy runs in an environment: without gradients, and exploring or not."""
    # Autocast caches its casts of the weights. The learner's would be stale here, and those made
    # here have no gradients, so the learner must not reuse them.
    torch.clear_autocast_cache()
    with always(_stop_acting, torch.is_grad_enabled(), interaction_type()):
        set_grad_enabled(False)
        set_interaction_type(kind).__enter__()
        yield


def _stop_acting(grad_enabled: bool, kind: InteractionType | None) -> None:
    torch.clear_autocast_cache()
    set_grad_enabled(grad_enabled)
    set_interaction_type(kind).__enter__()


def undisturbed(step: Callable[[], T]) -> T:
    """Call ``step`` off the main thread, so that no signal handler can interrupt it."""
    if threading.current_thread() is not threading.main_thread():
        return step()
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((step(), None))
        except BaseException as error:
            outcome.put((None, error))

    _thread.start_new_thread(run, ())  # `Thread.start` would wait on a Condition
    result, error = outcome.get()
    if error is not None:
        raise error
    return cast(T, result)
