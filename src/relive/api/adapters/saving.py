"""A public object as what a checkpoint is made of."""

from __future__ import annotations

from typing import Any, Protocol

from relive.checkpoint.saves import Save, Saveable


class Facade(Protocol):
    """`Checkpointed`, which imports this module."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
    def _saveable(self) -> Saveable: ...


def saveable_of(facade: Facade) -> Saveable:
    return facade._saveable()


class StateSaver:
    """Saves the `state_dict` of a facade that has no records."""

    def __init__(self, facade: Facade) -> None:
        self._facade = facade

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        return 0

    def save(self, save: Save) -> None:
        save.encode(self._facade.state_dict())

    def load(self, state: dict[str, Any]) -> None:
        self._facade.load_state_dict(state)
