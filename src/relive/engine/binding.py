"""An owner's claim on one of a store's indexes."""

from __future__ import annotations

import weakref
from typing import Any

from relive.engine.store import Store


class Binding:
    """Where an index lives. `idle` marks a store that exists only for that."""

    store: Store
    name: str
    idle: bool
    owns: bool

    def __init__(self, store: Store, name: str, *, idle: bool, owns: bool = True) -> None:
        self.__setstate__({"store": store, "name": name, "idle": idle, "owns": owns})

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if self.owns:  # no finalizer, in which Python would drop a signal handler's exception
            self.store.owners[self.name] = weakref.ref(self)
