"""The buffer whose batches are TensorDicts that carry their own info."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from relive.api.arguments import ABSENT, either
from relive.api.buffers.arguments import as_keys
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.priority_key import PriorityKey
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resident import ResidentBackend
from relive.api.writers.round_robin import TensorDictRoundRobinWriter
from relive.engine.positions import ANCHOR_GENERATION_KEY, GENERATION_KEY, WEIGHT_KEY
from relive.records.structure import NestedKey
from relive.runtime import callers
from relive.runtime.deadlines import Event, within
from relive.runtime.eager import traceable

EXTRA_INFO = (WEIGHT_KEY, GENERATION_KEY, ANCHOR_GENERATION_KEY)  # not with include_info=False


class TensorDictReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` whose batches are TensorDicts that say which records they hold.

    It takes TensorDicts and dicts. A batch has its records' `index`, and with a prioritized
    sampler their `priority_weight` and `index_generation`.

    Args:
        priority_key: with a prioritized sampler, the entry that holds priorities: of records that
            are written, and of a batch that is passed to `update_tensordict_priority`.
        *args: passed on to `ReplayBuffer`, from `storage` on.
        **options: passed on to `ReplayBuffer`, such as `storage`, `sampler`, `sample_unit`,
            `batch_size` and `min_size`.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from relive import LazyTensorStorage
        >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(1000))
        >>> buffer.add(TensorDict(reward=torch.tensor(1.0)))
        0
        >>> buffer.sample(2)["index"]
        tensor([0, 0])
    """

    _default_writer = TensorDictRoundRobinWriter
    _buffer_backend: LocalBackend | ResidentBackend

    def __init__(self, priority_key: NestedKey = "td_error", *args: Any, **options: Any) -> None:
        self._buffer_preset.priority_key = PriorityKey(priority_key)
        self.priority_key = priority_key  # which a subclass may have redefined
        super().__init__(*args, **options)

    @property
    def priority_key(self) -> NestedKey:
        """The entry that priorities are read from. It can be assigned."""
        assert self._buffer_preset.priority_key is not None
        return self._buffer_preset.priority_key.key

    @priority_key.setter
    def priority_key(self, key: NestedKey) -> None:
        if self._buffer_preset.priority_key is None:
            self._buffer_preset.priority_key = PriorityKey(key)
        self._buffer_preset.priority_key.set(key)

    @traceable
    def extend(
        self, data: Any = ABSENT, *, update_priority: bool | None = None, tensordicts: Any = ABSENT
    ) -> Tensor:
        """Write a batch of records. A write that raises changes nothing.

        Args:
            data: a TensorDict, a dict of tensors, or a list of records. A TensorDict of no records
                writes nothing.
            update_priority: with False, `priority_key` is only stored, and the records get the
                priority of new ones.
            tensordicts: another name for `data`.

        Returns:
            Their indices, as from `ReplayBuffer.extend`.

        Raises:
            ValueError: if the keys, shapes or values do not fit those of the first write, or a
                priority is negative or not finite.
            TypeError: if the storage cannot hold a value of its type.
        """
        if data is ABSENT or tensordicts is not ABSENT:
            data = either("data", data, "tensordicts", tensordicts)
        return self._buffer_backend.extend(data, update_priority)

    @traceable
    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
        keys: Iterable[NestedKey] | None = None,
    ) -> Any:
        """Draw a batch, which holds its own `index` and other info whatever `keys` are.

        Args:
            batch_size: the number of records. None means the buffer's `batch_size`.
            return_info: also return that info as a dict.
            include_info: deprecated. With False, the batch lacks weights and generations.
            wait: sleep until there can be a batch.
            timeout: the seconds after which any wait ends. None waits without limit.
            cancel_event: an event that ends any wait when it is set.
            keys: gather and decode only these entries. None means all.

        Returns:
            A TensorDict of copies, or with `return_info` the pair `(batch, info)`.

        Raises:
            RuntimeError: if there is no batch size; if the buffer is empty or under its
                `min_size`, and `wait` is false; or if it was shut down or the wait was cancelled.
            TimeoutError: if a wait outlasts `timeout`.
            KeyError: if the records lack one of `keys`.
        """
        pipeline, paths = self._buffer_backend.pipeline, None if keys is None else as_keys(keys)
        if timeout is None and cancel_event is None:
            batch = pipeline.sample(batch_size, paths, wait)
        else:
            batch = within(timeout, cancel_event, pipeline.sample, batch_size, paths, wait)
        data = batch.data
        if include_info is not None:
            callers.warn("include_info is deprecated: batches hold their info by default")
            if not include_info:
                data = data.exclude(*(key for key in batch.info if key in EXTRA_INFO))
        return (data, pipeline.info_of(batch)) if return_info else data

    @traceable
    def update_tensordict_priority(self, data: Any) -> None:
        """Set the priorities of a sampled batch's records to the values under `priority_key`.

        Records that were overwritten since they were sampled are skipped. Several values for one
        record are reduced by the sampler's `reduction`, and the record that a sequence was
        expanded from gets the highest of its valid steps. Without a prioritized sampler, nothing
        happens.

        Args:
            data: a batch from `sample`, with its `index`. If it lacks `priority_key`, its records
                get the priority of new ones.

        Raises:
            KeyError: if the batch has no `index`.
            ValueError: if a priority is negative or not finite. Then none is set.
        """
        is_ours = type(self).update_priority is ReplayBuffer.update_priority
        self._buffer_backend.update_batch_priorities(
            data, None if is_ours else self.update_priority
        )
