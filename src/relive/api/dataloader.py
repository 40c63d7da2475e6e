"""Storages and buffers as datasets for `torch.utils.data.DataLoader`."""

from __future__ import annotations

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from relive.api.adapters.buffers import backend_of
from relive.api.adapters.storages import records_of
from relive.api.buffers.backend import Worker
from relive.api.buffers.exports import warn_of_snapshot
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.storages.base import Storage
from relive.records.convert import cast, to_tensor
from relive.records.items import stack
from relive.records.structure import Path
from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict, replace_entry
from relive.runtime.deadlines import deadline_after
from relive.runtime.numbers import whole_number
from relive.selectors.base import EpochOver, UsedUp

_SMALL_BYTES = 1 << 18


def tensordict_collate(batch: Any) -> Any:
    """Collate for a DataLoader: leave a ready batch as it is, and stack a list of records.

    Args:
        batch: what the dataset gave.

    Returns:
        One batch. TensorDicts stack lazily where their shapes differ, and mappings and tuples entry
        by entry.

    Examples:
        >>> tensordict_collate([{"a": torch.tensor(1)}, {"a": torch.tensor(2)}])
        {'a': tensor([1, 2])}
    """
    return stack(batch) if type(batch) is list else batch


class _Fields(list[Any]):
    """A batch whose records are lists, and so must not be taken for a list of records."""


class StorageDataset(Dataset[Any]):
    """A map-style dataset of a storage's records, for a DataLoader with `tensordict_collate`.

    Each batch is one read of the storage.

    Args:
        storage: the records, with `ndim=1`. For another, pass `storage.flatten()`.
        share_memory: move a tensor storage on the CPU to shared memory, so that workers see later
            writes. Workers read any other storage as it was when they started, and warn about that.

    Raises:
        TypeError: if `storage` is not a `Storage`.
        ValueError: if it has more than one dimension.

    Examples:
        >>> from relive import TensorStorage
        >>> dataset = TensorStorage(torch.arange(5)).as_dataset()
        >>> list(torch.utils.data.DataLoader(dataset, batch_size=3, collate_fn=tensordict_collate))
        [tensor([0, 1, 2]), tensor([3, 4])]
    """

    def __init__(self, storage: Storage, *, share_memory: bool = True) -> None:
        if not isinstance(storage, Storage):
            raise TypeError(
                f"expected a Storage, such as buffer.storage; got {type(storage).__name__}"
            )
        if storage.ndim != 1:
            raise ValueError(f"the storage has {storage.ndim} dimensions; use storage.flatten()")
        self.storage = storage
        if share_memory:
            records_of(storage).records_store().share_if_possible()

    def __len__(self) -> int:
        return len(self.storage)

    def __getitem__(self, index: Any) -> Any:
        return self._get(index)

    def __getitems__(self, indices: Sequence[int]) -> Any:
        given = indices if isinstance(indices, torch.Tensor) else list(indices)
        batch = self._get(cast(to_tensor(given, ("index",)), torch.int64, ("index",)))
        return (
            _Fields(batch)
            if type(batch) is list and not records_of(self.storage).lists_records
            else batch
        )

    def _get(self, index: Any) -> Any:
        records = records_of(self.storage)
        warn_of_snapshot(self.storage, records)
        if records.is_direct:  # which locks by itself, and not while it decodes
            return self.storage.get(index)
        return records.store.atomically(self.storage.get, index)


class ReplayBufferDataset(IterableDataset[Any]):
    """Streams a buffer's batches, for a DataLoader with `batch_size=None` and `tensordict_collate`.

    Workers sample and transform, each from its own seed, and share the records, priorities, epoch
    and rate budget. `num_batches`, `wait` and `timeout` can be set between passes, unless the
    workers are persistent.

    Args:
        replay_buffer: a buffer that has a `batch_size`. It moves to shared memory if it can.
        num_batches: the batches of one pass, between all workers, or fewer if the sampler's epoch
            ends. None goes on until then, or for ever.
        wait: wait for records or rate budget, as `sample(wait=True)` does. The loader takes batches
            from its workers in a fixed order, so wait only for writers that do not depend on the
            loop over the loader.
        timeout: the most seconds that such a wait may last. None means no limit.

    Raises:
        RuntimeError: if the buffer has no `batch_size`.

    Examples:
        >>> from relive import ReplayBuffer, TensorStorage
        >>> buffer = ReplayBuffer(storage=TensorStorage(torch.arange(5)), batch_size=3)
        >>> dataset = ReplayBufferDataset(buffer, num_batches=2)
        >>> loader = torch.utils.data.DataLoader(dataset, None, collate_fn=tensordict_collate)
        >>> [len(batch) for batch in loader]
        [3, 3]
    """

    def __init__(
        self,
        replay_buffer: ReplayBuffer,
        *,
        num_batches: int | None = None,
        wait: bool = False,
        timeout: float | None = None,
    ) -> None:
        if replay_buffer.batch_size is None:
            raise RuntimeError("a dataset needs the buffer to be made with a batch_size")
        self.replay_buffer = replay_buffer
        self.num_batches, self.wait, self.timeout = num_batches, wait, timeout
        self._check_settings()
        self._set_up_for: int | None = None
        backend_of(replay_buffer).share_if_possible()

    def __iter__(self) -> Iterator[Any]:
        self._check_settings()
        worker, count = get_worker_info(), self.num_batches
        options: dict[str, Any] = {} if self.timeout is None else {"timeout": self.timeout}
        if self.wait:
            options |= {"wait": True, "cancel_event": None if worker is None else _ParentGone()}
        if worker is not None:
            self._enter_worker(worker)  # at once, before the others can end the pass
            if count is not None:
                count = len(range(worker.id, count, worker.num_workers))
        return _Batches(self.replay_buffer, math.inf if count is None else count, options)

    def _check_settings(self) -> None:
        if self.num_batches is not None:
            self.num_batches = whole_number("num_batches", self.num_batches, 0)
        deadline_after(self.timeout)

    def _enter_worker(self, worker: Any) -> None:
        seed = None if self._set_up_for == worker.seed else worker.seed
        self._set_up_for, whole = worker.seed, self.num_batches is None
        backend_of(self.replay_buffer).enter_worker(
            Worker(worker.seed - worker.id, worker.id, seed, whole)
        )


class _Batches(Iterator[Any]):
    """One pass. It goes on after an exception, where a generator would end as if it were over."""

    def __init__(self, buffer: ReplayBuffer, count: float, options: dict[str, Any]) -> None:
        self._buffer, self._left, self._options = buffer, count, options
        self._in_worker = get_worker_info() is not None
        self._checked = not self._in_worker

    def __next__(self) -> Any:
        buffer, backend = self._buffer, backend_of(self._buffer)
        if not self._left:
            raise StopIteration
        if not self._checked:
            backend.check_usable_in_worker()
            self._checked = True
        try:
            batch = buffer.sample(**self._options)
        except (EpochOver, UsedUp):
            self._left = 0
            raise StopIteration from None
        if type(batch) is list and not backend.lists_records:
            batch = _Fields(batch)
        elif self._in_worker and type(batch) is DICT_HOLDER:
            _join_small_tensors(batch)
        self._left = 0 if backend.pipeline.ran_out else self._left - 1
        return batch


def _join_small_tensors(batch: Any) -> None:
    """Make them views of one for each dtype: torch opens a socket to hand over each storage."""
    alike: dict[torch.dtype, dict[Path, Tensor]] = {}
    for path, tensor in _small_tensors(batch):
        alike.setdefault(tensor.dtype, {})[path] = tensor
    for tensors in alike.values():
        whole = torch.cat([tensor.reshape(-1) for tensor in tensors.values()])
        parts = whole.split_with_sizes([tensor.numel() for tensor in tensors.values()])
        for (path, tensor), part in zip(tensors.items(), parts, strict=True):
            replace_entry(batch, path, part.view(tensor.shape))


def _small_tensors(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if type(value) is DICT_HOLDER:
        for key, entry in entries_of_tensordict(value).items():
            yield from _small_tensors(entry, (*path, key))
    elif type(value) is Tensor and value.layout is torch.strided and value.is_cpu:
        is_plain = not (value.is_nested or value.is_quantized or value.requires_grad)
        if is_plain and value.nbytes <= _SMALL_BYTES:
            yield path, value


class _ParentGone:
    """Ends a worker's wait, which would otherwise outlast a loader that was killed."""

    def is_set(self) -> bool:
        parent = multiprocessing.parent_process()
        return parent is not None and not parent.is_alive()
