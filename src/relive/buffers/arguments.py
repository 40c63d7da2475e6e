"""Arguments of a constructor that users may assign later, as if they were attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relive.recipes import is_built_in


class Argument:
    """Assigning one works through `write`, or else raises. A user's subclass may use the name."""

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

    def __get__(self, buffer: Any, owner: type) -> Any:
        if buffer is None:
            return self
        if self._name in vars(buffer):
            return vars(buffer)[self._name]
        if self._read is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return self._read(buffer)

    def __set__(self, buffer: Any, value: Any) -> None:
        if not is_built_in(type(buffer)):
            vars(buffer)[self._name] = value
        elif self._write is not None:
            self._write(buffer, value)
        elif value not in (None, False) or (self._is_given is not None and self._is_given(buffer)):
            raise AttributeError(f"give {self._name} to the constructor; it cannot change later")


def of_sampler(name: str) -> Argument:
    """One that the buffer passes on to its sampler."""

    def write(buffer: Any, value: Any) -> None:
        getattr(buffer.sampler, name)  # raises if this sampler has no use for it
        setattr(buffer.sampler, name, value)

    return Argument(lambda buffer: getattr(buffer.sampler, name), write)
