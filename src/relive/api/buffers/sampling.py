"""A buffer's methods that give records: sampling, iterating and indexing."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any

from relive.api.buffers.reading import Reading
from relive.api.samplers.base import UsedUp
from relive.records.items import private_copy
from relive.records.structure import as_path, is_key, lookup
from relive.runtime.deadlines import Cancelled, Event, within
from relive.runtime.interrupts import Expired

if TYPE_CHECKING:
    from relive.api.dataloader import ReplayBufferDataset


class Sampling(Reading):
    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> Any:
        """A batch of fresh tensors; with `return_info`, also a dict with their `index` and more.

        With `wait`, sleeps until there can be a batch. Any wait, be it for the lock or for a
        prefetched batch, raises `TimeoutError` once the call has taken `timeout` seconds, and
        `RuntimeError` once `cancel_event` is set.
        """
        batch = self._sample(batch_size, wait, timeout, cancel_event)
        return (batch.data, self._info_of(batch)) if return_info else batch.data

    def can_sample(self, batch_size: int | None = None) -> bool:
        """Whether `sample` would give a batch now."""
        size = self._size_of_batch(batch_size, warn=False)
        with self._engine.lock:
            return self._alive and self._blocked_reason(size) is None

    def wait_until_sampleable(
        self,
        min_items: int | None = None,
        timeout: float | None = None,
        cancel_event: Event | None = None,
    ) -> bool:
        """Sleep until `can_sample(min_items)`. False after `timeout` seconds, or once cancelled."""
        size = self._size_of_batch(min_items, warn=False)

        def obstacle() -> str | None:
            self._check_alive()
            return self._blocked_reason(size)

        try:
            return within(timeout, cancel_event, self._engine.when_ready, obstacle, lambda: True)
        except (Expired, Cancelled):
            return False

    def as_dataset(self, *, num_batches: int | None = None, **options: Any) -> ReplayBufferDataset:
        """An iterable dataset of batches, for a DataLoader; see `ReplayBufferDataset`."""
        from relive.api.dataloader import ReplayBufferDataset

        return ReplayBufferDataset(self, num_batches=num_batches, **options)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        """Batches of `batch_size` records: until an epoch ends, or all records are consumed."""
        self._size_of_batch(None)
        while True:
            try:
                batch = self.sample()
            except UsedUp:
                return
            last = self._ran_out
            yield batch
            if last:
                return

    def next(self) -> Any:
        """The next batch, or None: once at the end of each epoch, and while all is consumed."""
        if self._next_is_none:
            self._next_is_none = False
            return None
        try:
            batch = self.sample()
        except UsedUp:
            return None
        self._next_is_none = self._ran_out
        return batch

    def __getitem__(self, index: Any) -> Any:
        """Records by position, or one key of all of them.

        Slices and keys give writable views, unless a transform applies; all else gives copies.
        """
        if is_key(index):
            with self._engine.lock:
                plain = not self._transform._on_read and self._collate_fn is None
                entry = (
                    self._storage._view_of_key(as_path(index), self._dim_extend) if plain else None
                )
            if entry is None and (entry := lookup(self[:], as_path(index))) is None:
                raise KeyError(f"the records have no key {index!r}")
            return entry
        with self._engine.lock:
            data = self._storage._get(index, self._dim_extend)
            if self._transform._on_read:
                data = private_copy(data)
        if not (isinstance(index, Integral) or getattr(index, "ndim", 1) == 0):
            data = self._collate(data)
        return self._transform(data)
