"""The interface of whatever chooses the slots of a batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relive import _native
from relive.engine.binding import Link
from relive.engine.columns import Sources
from relive.engine.positions import Info
from relive.engine.store import Store
from relive.runtime.seeds import Seeds

EMPTY_MESSAGE = "cannot sample from an empty buffer"
A_RECORD = "a first record to be written"  # as a `blocked_reason`


class EpochOver(Exception):
    """Another worker of the same loader took the epoch's last batch."""


class UsedUp(RuntimeError):
    """Every record of a consuming buffer has been served."""


@dataclass(frozen=True)
class Traits:
    """What a selector can do, and what it needs."""

    has_epochs: bool = False  # a batch that is dropped is not served again
    has_priorities: bool = False
    consumes: bool = False  # sampling frees slots for new records
    needs_order: bool = False  # it takes consecutive slots for consecutive steps
    ignores_contents: bool = False  # its choice holds whichever records are in the slots
    gives_slices: bool = False  # so its index is a tuple, even with one dimension
    is_flat: bool = True
    smallest_batch: int = 1
    time_name: str | None = None  # of the batch's second dimension

    @property
    def has_state(self) -> bool:
        """Whether a batch depends on those before it, or on more than the records."""
        return self.has_epochs or self.has_priorities or self.consumes


class Portion(NamedTuple):
    """One store's part of a batch that is drawn from several."""

    places: NDArray[np.int64]  # of its slices, groups or single anchors among the batch's; sorted
    each: int  # the anchors in one of those
    size: int  # of the whole batch
    seeds: Seeds


@dataclass(slots=True)
class Selection:
    """The slots of a batch, and facts about them. `info` lacks their index."""

    slots: Tensor
    info: Info
    ran_out: bool = False  # whether it ends an epoch
    sources: Sources | None = None  # entries that are read from other slots
    extra: object = None  # for an expander
    portion: Portion | None = None

    def count_leading(self, fraction: float) -> int:
        """How many of its anchors are among that fraction at the start of the whole batch."""
        if self.portion is None:
            return int(len(self.slots) * fraction)
        places, each, size, _ = self.portion
        leading = int((int(size * fraction) - places * each).clip(0, each).sum())
        return leading * len(self.slots) // max(len(places) * each, 1)  # slices may be cut short


class Groups(NamedTuple):
    """How a batch divides into slices, prompt groups or single records."""

    number: int
    each: int


class Mass(NamedTuple):
    """What to weigh a store by, so that draws from several are distributed as from one."""

    total: float
    least: float = 0.0  # of one record, with priorities
    beta: float = 0.0  # a record's weight is `(mass / least) ** -beta`
    vetoes: bool = False  # whether its records would hold up a store that also had the others'


class Selector(ABC):
    """Chooses among one store's slots, from its indexes alone. Runs with the store's lock held."""

    store: Store
    traits: Traits  # replaced by another object whenever a setting changes

    @abstractmethod
    def select(self, size: int, seeds: Seeds) -> Selection:
        """A batch of `size`. Raises if `blocked_reason` names anything."""

    @abstractmethod
    def blocked_reason(self, size: int) -> str | None:
        """What must come before there can be a batch, to follow "waiting for"."""

    @abstractmethod
    def available(self, size: int) -> int:
        """Among how many records or slices a batch would be drawn."""

    def select_groups(self, count: int, each: int, seeds: Seeds) -> Selection:
        """A share of a larger batch: `count` of its `groups`."""
        return self.select(count * each, seeds)

    def groups(self, size: int) -> Groups:
        """Raises if there can be no batch of this size. It needs no lock."""
        return Groups(size, 1)

    def mass(self, size: int) -> Mass:
        """Its total counts only while `blocked_reason` names nothing."""
        return Mass(self.available(size))

    def updater(self) -> _native.Updater | None:
        """What sets priorities in one native call, if that can be done."""
        return None

    def check_priorities(self, priorities: Tensor) -> None:  # noqa: B027
        """Raise `ValueError` if records could not have these priorities."""


@dataclass(frozen=True)
class Settings:
    """What a built-in selector takes from its sampler's attributes."""

    @cached_property
    def traits(self) -> Traits:
        return Traits()


SettingsT = TypeVar("SettingsT", bound=Settings)
IndexT = TypeVar("IndexT")


class BuiltinSelector(Selector, Generic[SettingsT, IndexT]):
    """Has its sampler's `settings` and `index()`. By default any stored record makes a batch."""

    # Reading these runs no Python code.
    settings: SettingsT = property(attrgetter("link.settings"))  # type: ignore[assignment]
    traits = property(attrgetter("link.settings.traits"))

    def __init__(self, link: Link[SettingsT, IndexT]) -> None:
        self.link, self.store, self.ring, self.index = link, link.store, link.ring, link.index

    def stored(self) -> int:
        """The number of records. Raises if there are none."""
        if not (stored := self.ring().stored()):
            raise RuntimeError(EMPTY_MESSAGE)
        return stored

    def blocked_reason(self, size: int) -> str | None:
        return None if self.ring().stored() else A_RECORD

    def available(self, size: int) -> int:
        return 0 if self.blocked_reason(size) else self.store.ring.stored()
