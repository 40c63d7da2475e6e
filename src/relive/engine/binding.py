"""How a sampler, unit or writer refers to its index."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

from relive.engine.ring import Ring
from relive.engine.store import Store

SettingsT_co = TypeVar("SettingsT_co", covariant=True)
IndexT_co = TypeVar("IndexT_co", covariant=True)


class Binding:
    """Where an index lives. `idle` marks a store that exists only for that.

    If it `owns` the index, a private store drops that once the binding is gone.
    """

    store: Store
    name: str
    idle: bool
    owns: bool

    def __init__(self, store: Store, name: str, *, idle: bool, owns: bool = True) -> None:
        self.__setstate__({"store": store, "name": name, "idle": idle, "owns": owns})

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        if self.owns:  # no finalizer, in which Python would drop a signal handler's exception
            self.store.owners[self.name] = weakref.ref(self)


class Link(Protocol[SettingsT_co, IndexT_co]):
    """A part at work on one store. It follows the settings that users assign to the part."""

    store: Store

    @property
    def settings(self) -> SettingsT_co:
        """Frozen, and replaced by another object at each assignment."""

    @property
    def ring(self) -> Callable[[], Ring]:
        """Held. Gives the ring, which follows the length that a user's storage reports."""

    @property
    def index(self) -> Callable[[], IndexT_co]:
        """Held. Raises if the part has taken its index to another store."""
