"""Telling an error that bad data caused from one that merely arrived while it was being read."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from safetensors import SafetensorError

T = TypeVar("T")

# What our checks, torch and the decoders raise.
_OF_BAD_DATA = (
    *(ValueError, RuntimeError, AssertionError),
    *(LookupError, TypeError, AttributeError, ArithmeticError, ImportError, NameError),
    *(StopIteration, BufferError, EOFError, pickle.PickleError, SafetensorError),
)


def is_refusal(error: BaseException) -> bool:
    """Whether the code at work raised `error` about its input, and no signal handler did."""
    return isinstance(error, _OF_BAD_DATA) and not is_from_handler(error)


def unless_faulty(read: Callable[..., T], *arguments: object) -> T | None:
    """`read(*arguments)`, which must change nothing, or None if the records make it fail.

    Reading may run users' code, so a fault can be of any type.
    """
    for _ in range(2):  # a lack of memory, for one, may pass
        try:
            return read(*arguments)
        except Exception as error:
            if is_from_handler(error):
                raise
    return None


def is_from_handler(error: BaseException) -> bool:
    return any(_is_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def _is_handler(frame: FrameType) -> bool:
    """Python passes a handler the frame that it interrupted, perhaps among its `*args`."""
    if frame.f_back is None:
        return False
    for value in frame.f_locals.values():
        for item in value[-2:] if type(value) is tuple else [value]:
            if item is frame.f_back:
                return True
    return False
