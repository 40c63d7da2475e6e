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
    """A `ReplayBuffer` of TensorDicts, which also takes dicts.

    A batch holds its info too: `index`, and with a prioritized sampler `priority_weight` and
    `index_generation`. Records that are written with `priority_key` start with that priority.
    The other arguments are those of `ReplayBuffer`.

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
        """`ReplayBuffer.extend`, except that a TensorDict of no records writes nothing.

        Args:
            data: the batch. `tensordicts` is another name for it.
            update_priority: with False, `priority_key` is only stored.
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
        """`ReplayBuffer.sample`. The batch holds its info, whatever `keys` are.

        With `include_info=False`, it lacks weights and generations.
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
        """Set the priorities of a sampled batch to its `priority_key`, or else the default.

        Several values for one record are reduced, and an anchor gets the highest of its valid
        records. Records that were overwritten since they were sampled are skipped. Does nothing
        if the sampler has no priorities.
        """
        is_ours = type(self).update_priority is ReplayBuffer.update_priority
        self._buffer_backend.update_batch_priorities(
            data, None if is_ours else self.update_priority
        )
