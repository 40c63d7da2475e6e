"""What samplers, writers and buffers remember: arrays in their storage's arena."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from relive.engine.arena import Arena
from relive.engine.columns import Columns
from relive.engine.header import UNFINISHED, UPDATE_STATE
from relive.engine.ring import Ring
from relive.records.structure import Path

Config = dict[str, Any]  # JSON, which is fixed when an index is added to a store
T = TypeVar("T")
Component = TypeVar("Component", bound="Index")


class Index:
    """A named group of arrays, which every process that writes to the store keeps up to date.

    A subclass sets `kind` and declares its arrays in `declare`. It is then shared, saved and
    recovered with no code of its own. An instance is a view, remade whenever the manifest
    changes; all methods run with the lock held, and the hooks must not raise.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Index]]] = {}
    follows_writes: ClassVar[bool] = True  # whether `appended`, `replaced` and `patched` run
    is_permanent: ClassVar[bool] = False  # whether it belongs to the store, and to no part
    # The entries that derived arrays are computed from; editing them in a view causes a rebuild.
    watched: Sequence[Path] = ()

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Index.kinds[cls.kind] = cls

    def __init__(self, arena: Arena, name: str, ring: Ring, columns: Columns) -> None:
        self.name = name
        self.config: Config = arena.meta["states"][name]["config"]
        self.ring = ring
        self.columns = columns
        self.needs_rebuild = False
        self._arena = arena
        self.saved_arrays: dict[str, tuple[NDArray[Any], bool]] = {}  # and whether per slot
        self.declare()

    def declare(self) -> None:
        """Get the arrays, with `array`, `per_slot`, `derived` and `component`."""

    def component(self, kind: type[Component]) -> Component:
        """An index whose arrays count as this one's. This one must pass its hooks on."""
        made = kind(self._arena, self.name, self.ring, self.columns)
        self.saved_arrays |= made.saved_arrays
        self.needs_rebuild |= made.needs_rebuild
        return made

    def update(self, change: Callable[..., T], *arguments: object) -> T:
        """Change derived arrays outside a write, so that they are rebuilt if that is cut short."""
        header = self._arena.words
        try:
            header[UNFINISHED] = UPDATE_STATE
            result = change(*arguments)
            header[UNFINISHED] = 0
            return result
        except BaseException:  # a refusal cannot be told from a signal handler's exception
            self.rebuild()
            header[UNFINISHED] = 0
            raise

    def array(self, name: str, dtype: DTypeLike, initial: Sequence[float]) -> NDArray[Any]:
        """A few saved values, such as counters and settings."""
        array, fresh = self._at_least(saved_prefix(self.name) + name, dtype, len(initial))
        if fresh:
            array[:] = initial
        self.saved_arrays[name] = array, False
        return array

    def zeros(self, name: str, dtype: DTypeLike, length: int) -> NDArray[Any]:
        """Many saved values, which take no memory until they are set."""
        array, _ = self._at_least(saved_prefix(self.name) + name, dtype, length)
        self.saved_arrays[name] = array, False
        return array

    def per_slot(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """One saved value for each slot, zero at first."""
        full_name = saved_prefix(self.name) + name
        array, _ = self._at_least(full_name, dtype, self.ring.capacity)
        # Before there are slots, values that were loaded for them are kept whole.
        self.saved_arrays[name] = (
            (array, True) if self.ring.rows else (self._arena[full_name], False)
        )
        return array

    def saved(self, name: str) -> NDArray[Any]:
        """An array that `array` or `per_slot` declared."""
        return self.saved_arrays[name][0]

    def derived(self, name: str, dtype: DTypeLike, length: int) -> NDArray[Any]:
        """An array that is never saved, because `rebuild` computes it."""
        full_name = derived_prefix(self.name) + name
        if full_name in self._arena and len(self._arena[full_name]) == length:
            return self._arena[full_name]
        self.needs_rebuild = True
        return self._arena.create(full_name, dtype, length)

    def appended(self, row: int, rows: int) -> None:
        """New records fill `rows` rows from `row` on, wrapping around."""
        kept = min(rows, self.ring.period)
        self.replaced(self.ring.slots_from((row + rows - kept) % self.ring.period, kept))

    def replaced(self, slots: Tensor) -> None:
        """New records fill `slots`."""

    def patched(self, slots: Tensor) -> None:
        """The records in `slots` were edited."""

    def check_priorities(self, priorities: Tensor) -> None:
        """Raise `ValueError` if `prioritize` could not take these values."""
        raise TypeError(f"{self.kind} has no priorities")

    def prioritize(self, slots: Tensor, priorities: Tensor) -> None:
        """The records in `slots` get these priorities. Negative slots are skipped."""

    def keep(self, slots: Tensor) -> None:
        """Draft saved arrays for a store that has only the records of `slots`, first."""
        for name, (old, per_slot) in self.saved_arrays.items():
            if per_slot:
                self.redraft(name)[: len(slots)] = old[slots.numpy()]

    def redraft(self, name: str) -> NDArray[Any]:
        """Zeros, which take the place of a saved array once the draft is published."""
        old = self.saved(name)
        return self._arena.create(saved_prefix(self.name) + name, old.dtype, len(old))

    def cleared(self) -> None:
        self.rebuild()

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        """Recompute the derived arrays, whatever they hold.

        After a crash, `new_slots` are those whose `appended` or `replaced` may not have run.
        """

    def check(self) -> None:
        """Raise if arrays that were just restored are not valid."""

    def snapshot(self) -> dict[str, Any]:
        arrays = {
            name: torch.from_numpy(array[: self.ring.stored()] if per_slot else array)
            for name, (array, per_slot) in self.saved_arrays.items()
        }
        return {"kind": self.kind, "config": self.config, "arrays": arrays}

    def _at_least(self, name: str, dtype: DTypeLike, length: int) -> tuple[NDArray[Any], bool]:
        array, fresh = self._arena.at_least(name, dtype, length)
        if array.dtype != dtype:
            raise ValueError(f"the saved array {name} holds {array.dtype}")
        self.needs_rebuild |= fresh
        return array, fresh


def index_type(kind: str) -> type[Index]:
    """Importing `relive.indexes` registers every kind."""
    return Index.kinds[kind]


def saved_prefix(name: str) -> str:
    return f"state/{name}/"


def derived_prefix(name: str) -> str:
    return f"derived/{name}/"
