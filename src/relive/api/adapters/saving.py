"""A public object as what a checkpoint is made of."""

from __future__ import annotations

from typing import Any, Protocol

from relive.checkpoint.saves import UNKNOWN_BYTES, Save, Saveable
from relive.engine.store import Store


class Facade(Protocol):
    """`Checkpointed`, which imports this module."""

    _role: str

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
    def _saveable(self) -> Saveable: ...


def saveable_of(facade: Facade) -> Saveable:
    return facade._saveable()


class StateSaver:
    """Saves a facade's `state_dict`."""

    def __init__(self, facade: Any) -> None:
        self._facade = facade

    def saved_store(self) -> Store | None:
        return getattr(self._facade, "_saved_store", lambda: None)()  # SHIM

    def row_bytes(self) -> int:
        if "_engine" in vars(self._facade):  # SHIM
            return int(self._facade.storage._engine_records.row_bytes())
        return UNKNOWN_BYTES if self._facade._role == "buffer" else 0

    def save(self, save: Save) -> None:
        if hasattr(self._facade, "_save"):  # SHIM
            self._facade._save(save)
        else:
            save.encode(self._facade._role, self._facade.state_dict())

    def load(self, state: dict[str, Any]) -> None:
        getattr(self._facade, "_load", self._facade.load_state_dict)(state)  # SHIM
