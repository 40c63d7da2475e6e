"""Whether a class or a method is ours, TorchRL's or a user's."""

from __future__ import annotations

from typing import Any


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "relive"


def built_in_base(cls: type) -> Any:
    """The nearest class of ours that `cls` is, or derives from."""
    return next(filter(is_built_in, cls.__mro__))


def is_torchrls(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "torchrl"


def is_custom(cls: type, *methods: str) -> bool:
    """Whether a user's subclass supplies any of these methods, so that no shortcut may skip it."""
    owners = (next(base for base in cls.__mro__ if name in vars(base)) for name in methods)
    return not all(map(is_built_in, owners))
