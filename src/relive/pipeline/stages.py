"""The interfaces of a pipeline's stages, other than its selector.

"Held" marks a method that needs the store's lock held. The others may be called either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, Protocol

from torch import Tensor

from relive.engine.columns import Keys, Sources
from relive.engine.ring import Ring
from relive.engine.store import NewPriorities, Store
from relive.pipeline.base import Data
from relive.records.structure import Path
from relive.runtime.seeds import Seeds
from relive.selectors.base import Selection


class Records(Protocol):
    """A storage's records: its store's columns, or whatever a user's `get` and `set` reach."""

    store: Store
    lists_records: bool  # whether a list that `read` returns is one of records
    is_direct: bool  # whether no method of a user's stands between these calls and the store

    @property
    def listeners(self) -> Sized:
        """Those whom `announce` tells."""

    def announce(self, index: Any) -> None:
        """Tell those who attached to the storage of new records."""

    def check(self, data: Data) -> None:
        """Held. Raise if the columns would refuse this batch."""

    def ring(self) -> Ring:
        """Held. The ring, which follows the length that a user's storage reports."""

    def length(self) -> int:
        """The storage's `len`."""

    def read(
        self,
        slots: Tensor,
        sources: Sources | None = None,
        keys: Keys | None = None,
        with_index: bool = True,
    ) -> Data:
        """Held. As `Columns.read`; `with_index` adds "index" to the records of an indexed store."""

    def unlocked_reader(
        self, slots: Tensor, sources: Sources | None, keys: Keys | None
    ) -> Callable[[], Any] | None:
        """Held. If there is one, a `read` that can run without the lock, though it may tear."""

    def append(
        self, data: Data, step_axis: int, priorities: NewPriorities | None = None
    ) -> tuple[int, int]:
        """As `Store.append`."""

    def replace(
        self, slots: Tensor, data: Data, writes: int, priorities: NewPriorities | None = None
    ) -> None:
        """As `Store.replace`."""


class Expander(Protocol):
    """Turns the selected slots, the anchors, into those of the batch."""

    @property
    def records_per_anchor(self) -> int: ...

    def expand(self, selection: Selection, seeds: Seeds) -> Selection:
        """Held. It may read rows, and may change `selection` and return it."""

    def adds(self, key: Path) -> bool:
        """Whether a batch may get this entry without its being stored."""

    def needs(self, extra: Any) -> Keys | None:
        """The entries that `finish` reads or changes; None if they may be any."""

    def finish(self, data: Data, extra: Any) -> Data:
        """Change the stacked batch, if `expand` left an `extra`. Runs without the lock."""


class Placer(Protocol):
    """Decides which slots new records take, and writes them there."""

    keeps_order: bool  # whether consecutive records go to consecutive slots
    counts_writes: bool

    def place(self, data: Data, step_axis: int, priorities: Tensor | None = None) -> Any:
        """Write a batch, or one record if `step_axis` is ONE_STEP, and return its index.

        `priorities` has one for each record, and is committed with them.
        """

    def check(self, data: Data, priorities: Tensor | None = None) -> None:
        """Held. Raise if `place` would refuse this batch."""
