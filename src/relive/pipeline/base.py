"""A batch on its way out of a buffer, and the interface of where it comes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar, cast

import torch
from torch import Tensor

from relive.engine.columns import Keys, Sources
from relive.engine.positions import Info
from relive.engine.ring import Moment
from relive.engine.store import Store
from relive.pipeline.rate_limit import RateLimit
from relive.runtime.seeds import Seeds

T = TypeVar("T")
Data = Any  # a record or a batch: a tensor, a TensorDict, a container of them, or any object
Transform = Callable[[Data], Data]
(PENDING,) = cast(Any, Enum("Data", "PENDING"))  # torch 2.6 cannot trace a bare `object()`


@dataclass(slots=True, eq=False)
class Batch:
    size: int  # as asked for
    slots: Tensor
    info: Info
    ran_out: bool  # whether it ends an epoch
    chosen_at: Moment
    data: Data = PENDING
    is_finished: bool = False  # whether only the transforms and the delivery are left
    keys: Keys | None = None  # as asked for
    sources: Sources | None = None
    extra: Any = None  # what its source needs to finish it
    groups: int | None = None  # how many slices or prompt groups, if it is a share of a batch


class Transforms(Protocol):
    """A buffer's chain of transforms."""

    @property
    def on_read(self) -> Sequence[Transform]:
        """A new list whenever the chain changes."""

    def apply(self, data: Data) -> Data: ...


class Source(Protocol):
    """Where a pipeline's batches come from: one store, or a mixture of buffers.

    "Held" marks a method that runs with the lock of `store` held.
    """

    store: Store  # which also guards the queue of prefetched batches
    collate_fn: Transform | None
    rate_limit: RateLimit | None

    @property
    def seeds(self) -> Seeds: ...

    @property
    def has_epochs(self) -> bool:
        """Whether a batch that is dropped is not served again."""

    @property
    def device(self) -> torch.device | None:
        """Of the records, if they have one."""

    @property
    def runs_users_code(self) -> bool:
        """Whether `finish` does, as with a `collate_fn`."""

    def blocked_reason(self, size: int) -> str | None:
        """Held. What must come before there can be a batch, to follow "waiting for"."""

    def when_ready(self, blocked_reason: Callable[[], str | None], act: Callable[[], T]) -> T:
        """As `Store.when_ready`."""

    def count_wait(self) -> None:
        """Held. A call to `sample` has to wait."""

    def draw(self, size: int, keys: Keys | None, groups: int | None = None) -> Batch:
        """Held. Select a batch and count it as served. Its data may be left for `gather`."""

    def defer(self, size: int, keys: Keys | None) -> Batch:
        """Held. Select a batch whose records are gathered later, though before they change."""

    def serve(self, batch: Batch) -> None:
        """Held. Count a deferred batch as served."""

    def discard(self, batch: Batch) -> None:
        """Held. A deferred batch is no longer wanted."""

    def is_stale(self, batch: Batch) -> bool:
        """Held. Whether all records went since `batch` was selected."""

    def now(self) -> Moment:
        """Held. The `chosen_at` of a batch that is selected now."""

    def batches_served(self) -> int:
        """Held."""

    def gather(self, batch: Batch) -> None:
        """Read the data, if it is PENDING."""

    def finish(self, batch: Batch) -> None:
        """Make one batch of what was gathered, with `collate_fn` if there is one."""

    def info_of(self, batch: Batch) -> Any:
        """What `sample` returns beside the data."""

    def restore_info(self, batch: Batch) -> None:
        """Put back in the data whatever info a transform dropped."""
