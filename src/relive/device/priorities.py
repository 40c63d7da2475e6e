"""Each record's priority, and a tree for drawing in proportion to it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.device.edits import Edit, assign, last_of_each, new_state, put, take
from relive.device.episodes import Episodes
from relive.device.faults import Faults
from relive.device.indexes import DeviceIndex
from relive.device.ring import Append, Ring
from relive.device.snapshots import saved_slots
from relive.device.table import Table
from relive.device.tree import Tree
from relive.engine.index import Config
from relive.indexes.priorities import ALPHA, BETA, EPS, HIGHEST, check_setting
from relive.records.structure import NestedKey, Path
from relive.runtime.devices import CPU, send
from relive.runtime.interrupts import finish

T = TypeVar("T")
_LARGEST_MASS = 1e290  # as in `native/kernels/trees.cpp`
_NONE = -1.0  # as a priority: the record has none yet. A snapshot has 0.0, and -0.0 for zero


class Priorities(DeviceIndex):
    """The settings are tensors too, so that a schedule reaches graphs that were captured."""

    kind = "priorities"
    ring: Ring
    tree: Tree

    def __init__(self, config: Config, faults: Faults, device: torch.device) -> None:
        super().__init__(config, faults, device)
        self._given = np.array([config["alpha"], config["beta"], config["eps"], 1.0])
        # With a dimension, since on the CPU the compiler drops a write to a float64 without any.
        self._settings = [new_state([1], torch.float64, device, value) for value in self._given]
        self.raw = new_state([0], torch.float64, device)
        self._within_buffer = bool(config["max_within_buffer"])

    def plan_layout(self, ring: Ring, table: Table) -> list[Edit]:
        if self.ring is ring:
            return []
        raw = new_state([ring.slots], torch.float64, ring.device, _NONE)
        raw[: len(self.raw)] = self.raw[: ring.slots]  # which were loaded before the records
        layout = {"ring": ring, "raw": raw, "tree": Tree(ring.slots, ring.device)}
        return [lambda: vars(self).update(layout)]

    # Drawing

    def weights(self, slots: Tensor) -> Tensor:
        return (take(self.tree.masses, slots) / self.tree.least()) ** -self._settings[BETA]

    # Changes

    def are_valid(self, priorities: Tensor) -> Tensor:
        fits = (priorities >= 0) & (priorities < torch.inf)
        return self.faults.priority((fits & (self._masses(priorities) <= _LARGEST_MASS)).all())

    def of_new(self, replaced: Tensor | None = None) -> Tensor:
        """The priority of new records, which take the `replaced` slots."""
        if not self._within_buffer:
            return self._settings[HIGHEST].clone()
        ring = self.ring
        raw = self.raw if replaced is None else self.raw.index_fill(0, replaced, _NONE)
        highest = torch.where(ring.steps_left() > 0, ring.by_row(raw), _NONE).amax()
        return torch.where(highest < 0, 1.0, highest)

    def plan_update(self, slots: Tensor, priorities: Tensor) -> list[Edit]:
        """For valid `priorities`, of slots that are stored or `nowhere`. The last one wins."""
        distinct, positions = last_of_each(slots, self.ring.nowhere)
        edits = self._setting(distinct, take(priorities, positions))
        return [*edits, self._raising(slots, priorities), lambda: self.tree.refresh(distinct)]

    def plan_append(self, append: Append, priorities: Tensor | None) -> list[Edit]:
        slots = append.slots
        if priorities is None:
            edits = self._setting(slots, self.of_new(slots).expand(slots.shape))
        else:
            kept = priorities[-slots.shape[0] :]  # though those of earlier laps count too
            edits = [*self._setting(slots, kept), self._raising(slots[:1], priorities)]
        return [*edits, self._forget if self.ring.evicts else lambda: self.tree.refresh(slots)]

    def plan_patch(self, paths: Collection[Path], tail: Tensor | None) -> list[Edit]:
        return [] if tail is None else [self._forget]

    def plan_clear(self) -> list[Edit]:
        return [lambda: self._settings[HIGHEST].fill_(1.0), self._forget]

    def rebuild(self) -> None:
        ring, raw = self.ring, self.ring.by_row(self.raw)
        raw.copy_(torch.where((raw < 0) & (ring.steps_left() > 0), self._settings[HIGHEST], raw))
        ring.by_row(self.tree.masses).copy_(self._masses(raw))
        self._forget()

    def _masses(self, priorities: Tensor) -> Tensor:
        return (priorities + self._settings[EPS]) ** self._settings[ALPHA]

    def _setting(self, slots: Tensor, priorities: Tensor) -> list[Edit]:
        masses = torch.where(slots == self.ring.nowhere, 0.0, self._masses(priorities))
        return [put(self.raw, slots, priorities), put(self.tree.masses, slots, masses)]

    def _raising(self, slots: Tensor, priorities: Tensor) -> Edit:
        highest = self._settings[HIGHEST]
        return assign(
            highest,
            torch.where(slots == self.ring.nowhere, 0.0, priorities).amax().maximum(highest),
        )

    def _forget(self) -> None:
        """Take the mass off the free rows. How many were evicted is not known, so this sees all."""
        self.ring.by_row(self.tree.masses).masked_fill_(self.ring.steps_left() <= 0, 0.0)
        self.tree.refresh()

    # What a `PrioritizedSampler` asks of its index

    @property
    def default(self) -> float:
        return float(self._settings[HIGHEST] if self.ring is None else self.of_new())

    def saved(self, name: str) -> NDArray[np.float64]:
        """The settings but for the highest priority, which only the device knows."""
        return self._given

    def update(self, change: Callable[..., T], *arguments: object) -> None:
        finish(change, *arguments)

    def set_alpha(self, alpha: float) -> None:
        _check(self._settings[HIGHEST].cpu(), alpha, self._given[EPS])
        self._set(ALPHA, alpha)
        if self.ring is not None:
            self.rebuild()

    def set_beta(self, beta: float) -> None:
        finish(self._set, BETA, beta)

    def _set(self, word: int, value: float) -> None:
        self._given[word] = value
        self._settings[word].fill_(value)

    # Saving

    def snapshot(self) -> dict[str, Any]:
        raw = (self.raw if self.ring is None else self.raw[saved_slots(self.ring)]).cpu()
        priorities = torch.where(raw < 0, 0.0, torch.where(raw == 0, -0.0, raw))
        arrays = {"settings": torch.cat(self._settings).cpu(), "priorities": priorities}
        return super().snapshot() | {"arrays": arrays}

    def plan_restore(self, arrays: dict[str, Tensor]) -> list[Edit]:
        settings = arrays["settings"].tolist() if "settings" in arrays else [*self._given]
        settings = [check_setting(word, settings[word]) for word in range(len(self._given))]
        given = arrays.get("priorities", torch.zeros(0, device=CPU)).to(CPU, torch.float64)
        _check(given.contiguous(), settings[ALPHA], settings[EPS])
        raw = send(torch.where((given == 0) & ~given.signbit(), _NONE, given), self.device)

        def restore() -> None:
            for word, value in enumerate(settings):
                self._set(word, value)
            if self.ring is None:
                self.raw = raw
            else:
                self.raw.fill_(_NONE)[: len(raw)] = raw[: self.ring.slots]

        return [restore]


class PrioritizedStarts(Priorities):
    """Priorities, and the episodes that say where a slice may start."""

    kind = "prioritized-starts"

    def __init__(self, config: Config, faults: Faults, device: torch.device) -> None:
        super().__init__(config, faults, device)
        self.episodes = Episodes(config, faults, device)

    def stored_id_key(self) -> NestedKey | None:
        return self.episodes.stored_id_key()

    def plan_layout(self, ring: Ring, table: Table) -> list[Edit]:
        return self.episodes.plan_layout(ring, table) + super().plan_layout(ring, table)

    def plan_append(self, append: Append, priorities: Tensor | None) -> list[Edit]:
        return self.episodes.plan_append(append, None) + super().plan_append(append, priorities)

    def plan_patch(self, paths: Collection[Path], tail: Tensor | None) -> list[Edit]:
        return self.episodes.plan_patch(paths, tail) + super().plan_patch(paths, tail)

    def rebuild(self) -> None:
        self.episodes.rebuild()
        super().rebuild()


def _check(priorities: Tensor, alpha: float, eps: float) -> None:
    _native.check_priorities(priorities, priorities.numel(), alpha, eps)
