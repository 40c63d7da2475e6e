"""Keeping `torch.compile` out of a buffer's calls, which become graph breaks."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from relive.runtime.compat import never_compiled

T = TypeVar("T", bound=type)
F = TypeVar("F", bound=Callable[..., Any])


def outside_compile(cls: T) -> T:
    """`torch.compiler.disable` for Relive's public methods and properties of `cls`.

    This marks their code, where that would wrap each call and import the whole compiler.
    """
    for base in cls.__mro__:
        for name, member in list(vars(base).items()):
            if name.startswith("_") and not name.startswith("__"):
                continue
            if type(member) is property:
                getter, setter = _marked(member.fget), _marked(member.fset)
                if (getter, setter) != (member.fget, member.fset):
                    setattr(base, name, member.getter(getter).setter(setter))
            elif (marked := _marked(member)) is not member:
                setattr(base, name, marked)
    return cls


def traceable(method: F) -> F:
    """Leaves it to the backend that `method` calls whether the graph breaks."""
    vars(method)["is_traceable"] = True
    return method


def _marked(member: Any) -> Any:
    if type(member) is not FunctionType or not member.__module__.startswith("relive."):
        return member
    return never_compiled(member, traceable="is_traceable" in vars(member))
