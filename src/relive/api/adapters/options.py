"""The settings of a preset of `ReplayBuffer`, as attributes."""

from __future__ import annotations

from typing import Any


class Option:
    """Its owner has `_get_options()`, and checks them all in `_set_options`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, buffer: Any, owner: type) -> Any:
        return self if buffer is None else buffer._get_options()[self._name]

    def __set__(self, buffer: Any, value: Any) -> None:
        if "_backend" in vars(buffer):  # before that, the constructor is about to set it
            buffer._set_options(buffer._get_options() | {self._name: value})
