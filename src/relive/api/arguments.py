"""Arguments and attributes under the names that TorchRL's programs use."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from relive.runtime.origins import is_built_in

ABSENT: Any = ...  # the default of an argument that has two names


def either(name: str, value: Any, alias: str, aliased: Any) -> Any:
    """The argument that was given under one of its two names."""
    if (value is ABSENT) == (aliased is ABSENT):
        raise TypeError(f"give exactly one of {name} and {alias}")
    return aliased if value is ABSENT else value


class InitSignature:
    """The `__signature__` of a class whose `__new__` takes anything: that of its `__init__`.

    Each subclass gets its own, which `inspect` alone finds only in some versions of Python.
    """

    def __get__(self, holder: object, owner: Any) -> inspect.Signature | None:
        if holder is not None:
            return None
        signature = inspect.signature(owner.__init__)
        return signature.replace(parameters=[*signature.parameters.values()][1:])


class Argument:
    """An attribute that is kept elsewhere. Assigning it works through `write`, or else raises.

    A user's subclass may use the name for a value of its own.
    """

    def __init__(
        self,
        read: Callable[[Any], Any] | None = None,
        write: Callable[[Any, Any], object] | None = None,
        *,
        is_given: Callable[[Any], object] | None = None,
    ) -> None:
        """Turning off one that is not given changes nothing, and so is no error."""
        self._read, self._write, self._is_given = read, write, is_given

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is None:
            return self
        if self._name in vars(holder):
            return vars(holder)[self._name]
        if self._read is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return self._read(holder)

    def __set__(self, holder: Any, value: Any) -> None:
        if not is_built_in(type(holder)):
            vars(holder)[self._name] = value
        elif self._write is not None:
            self._write(holder, value)
        elif value not in (None, False) or (self._is_given is not None and self._is_given(holder)):
            raise AttributeError(f"give {self._name} to the constructor; it cannot change later")


def alias_of(name: str) -> Argument:
    """Another name for an attribute."""
    return Argument(
        lambda holder: getattr(holder, name), lambda holder, value: setattr(holder, name, value)
    )


def of_sampler(name: str) -> Argument:
    """One that the buffer passes on to its sampler."""

    def write(buffer: Any, value: Any) -> None:
        getattr(buffer.sampler, name)  # raises if this sampler has no use for it
        setattr(buffer.sampler, name, value)

    return Argument(lambda buffer: getattr(buffer.sampler, name), write)
