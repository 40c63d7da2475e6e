"""How a sampler, unit or writer refers to its index."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from relive.engine.index import Config, Index
from relive.engine.ring import Ring
from relive.engine.store import Store

T = TypeVar("T")
SettingsT_co = TypeVar("SettingsT_co", covariant=True)
IndexT_co = TypeVar("IndexT_co", covariant=True)


class IndexStore(Protocol):
    """What a part asks of where its index lives: a `Store`, or that of a resident storage."""

    @property
    def shared(self) -> bool: ...
    @property
    def indexes(self) -> Mapping[str, Any]: ...
    @property
    def owners(self) -> dict[str, weakref.ref[Any]]: ...
    @property
    def is_held(self) -> Callable[[], bool]: ...
    @property
    def wake(self) -> Callable[[], None]: ...

    def atomically(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    def change(self) -> AbstractContextManager[object]: ...
    def index(self, name: str) -> Any: ...
    def find_index(self, kind: type[Index], config: Config) -> str | None: ...
    def add_index(self, kind: type[Index], config: Config) -> str: ...
    def restore_index(self, name: str, saved: dict[str, Any]) -> None: ...


class Binding:
    """Where an index lives. `idle` marks a store that exists only for that.

    If it `owns` the index, a private store drops that once the binding is gone.
    """

    store: IndexStore
    name: str
    idle: bool
    owns: bool

    def __init__(self, store: IndexStore, name: str, *, idle: bool, owns: bool = True) -> None:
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
