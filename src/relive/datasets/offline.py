"""Learning from a fixed dataset together with new experience."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from relive.api.adapters.transforms import Chain, chain_of
from relive.api.buffers.arguments import prefetch_depth
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.ensembles.backend import MixedBuffer, ReadOptions, checked_size
from relive.api.storages.base import Storage
from relive.api.storages.tensors import LazyTensorStorage
from relive.checkpoint.folder import PathLike
from relive.datasets.mix import MixBackend
from relive.datasets.sides import Sides
from relive.datasets.source import as_buffer
from relive.pipeline.base import Transform
from relive.pipeline.delivery import delivery_for
from relive.pipeline.rate_limit import limit_for
from relive.records.structure import NestedKey
from relive.runtime.deadlines import Event
from relive.runtime.devices import Device
from relive.runtime.numbers import whole_number
from relive.runtime.origins import is_custom


class OfflineToOnlineReplayBuffer(MixedBuffer):
    """Serves batches that mix a fixed dataset (*offline*) with new experience (*online*).

    Both sides are drawn with the dataset's kind of sampler and sample unit. Writes, `empty`,
    `storage`, `writer` and whatever takes a plain index are the online side's, and `len` counts
    both. A *routed* index, as in a sample's info, names records of both: its `buffer_ids` are 0
    for offline and 1 for online.

    Args:
        offline_dataset: a buffer, a path for `open_dataset`, or `"minari:ID"`. That goes to
            `load_minari`, unless options of `open_dataset` are given.
        online_storage: keeps what `extend` writes.
        online_capacity: in place of `online_storage`, the size of a `LazyTensorStorage` that does.
        offline_fraction: the offline share of a batch, strictly between 0 and 1.
        batch_size: the number of records that `sample` gives by default.
        transform: applied to each whole batch.
        generator: draws the online records, and seeds a generator for the dataset. None leaves
            each side's as it is.
        shared: call `share`, so that other processes use both sides and the fraction.
        prefetch: how many batches to make ahead on background threads. None means none.
        pin_memory: return batches in pinned memory.
        output_device: where batches go after the transform. None leaves them where they are.
        online_buffer: in place of `online_storage`, a whole buffer, such as a `RayReplayBuffer`
            that actors fill. It keeps its own sampler and sample unit. If it has a `min_size`,
            batches are all offline until that is reached.
        min_size: serve nothing while `len`, which counts the dataset too, is less than this. None
            sets no minimum.
        **dataset_kwargs: passed on to `open_dataset` or `load_minari`, such as `episodes` and
            `sample_unit`.

    Raises:
        ValueError: unless exactly one of `online_storage`, `online_capacity` and `online_buffer`
            is given; if `offline_fraction` is out of range; or if the two sides have no room for
            `min_size`.

    Examples:
        >>> demonstrations = ReplayBuffer(storage=LazyTensorStorage(100))
        >>> _ = demonstrations.extend(torch.ones(100))
        >>> buffer = OfflineToOnlineReplayBuffer(demonstrations, online_capacity=100)
        >>> _ = buffer.extend(torch.zeros(10))
        >>> buffer.sample(4)
        tensor([1., 1., 0., 0.])
    """

    _buffer_backend: MixBackend

    def __init__(
        self,
        offline_dataset: ReplayBuffer | PathLike,
        *,
        online_storage: Storage | None = None,
        online_capacity: int | None = None,
        offline_fraction: float = 0.5,
        batch_size: int | None = None,
        transform: Transform | None = None,
        generator: torch.Generator | None = None,
        shared: bool = False,
        prefetch: int | None = None,
        pin_memory: bool = False,
        output_device: Device | None = None,
        online_buffer: ReplayBuffer | None = None,
        min_size: int | None = None,
        **dataset_kwargs: Any,
    ) -> None:
        if sum(each is not None for each in (online_storage, online_capacity, online_buffer)) != 1:
            raise ValueError(
                "pass exactly one of online_storage and online_capacity, or else online_buffer"
            )
        if online_buffer is not None and not isinstance(online_buffer, ReplayBuffer):
            raise TypeError(
                f"online_buffer must be a ReplayBuffer; got {type(online_buffer).__name__}"
            )
        if not 0 < offline_fraction < 1:
            raise ValueError(
                f"offline_fraction must lie strictly between 0 and 1; got {offline_fraction!r}"
            )
        online = online_storage if online_buffer is None else online_buffer
        if online is None:
            online = LazyTensorStorage(whole_number("online_capacity", online_capacity))
        delivery, limit = delivery_for(pin_memory, output_device), limit_for(min_size)
        options = ReadOptions(checked_size(batch_size), prefetch_depth(prefetch), delivery, limit)
        chain, dataset = Chain(chain_of(transform)), as_buffer(offline_dataset, dataset_kwargs)
        sides = Sides(dataset, online, float(offline_fraction))
        if is_custom(type(self), "offline_fraction"):
            sides.own_fraction = partial(getattr, self, "offline_fraction")
        self._buffer_backend = MixBackend(sides, chain, options)
        if generator is not None:
            self.set_rng(generator)
        if shared:
            self.share()

    @property
    def offline_buffer(self) -> ReplayBuffer:
        """The buffer that holds the dataset."""
        return self._buffer_backend.sides.offline

    @property
    def online_buffer(self) -> ReplayBuffer:
        """The buffer that holds what is written."""
        return self._buffer_backend.sides.online

    @property
    def offline_fraction(self) -> float:
        """The offline share of a batch, as `anneal` last left it."""
        return self._buffer_backend.sides.fractions()[1]

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        *,
        wait: bool = False,
        timeout: float | None = None,
        cancel_event: Event | None = None,
        keys: Iterable[NestedKey] | None = None,
    ) -> Any:
        """Draw `round(offline_fraction * batch_size)` offline records, and then online ones.

        The share is rounded to whole slices or groups. All are offline until the online side has
        some to give. A batch of both sides has the keys that both have.

        Args:
            batch_size: the number of records. None means the buffer's `batch_size`.
            return_info: also return a dict, whose `index` is routed.
            wait: sleep until there can be a batch.
            timeout: the seconds after which any wait ends. None waits without limit.
            cancel_event: an event that ends any wait when it is set.
            keys: gather and decode only these entries. None means all.

        Returns:
            The batch, or with `return_info` the pair `(batch, info)`.

        Raises:
            ValueError: if there is no batch size.
            RuntimeError: if there is no batch to give and `wait` is false, or if the buffer was
                shut down or the wait was cancelled.
            TimeoutError: if a wait outlasts `timeout`.
            KeyError: if the records lack one of `keys`.
        """
        if batch_size is None and self.batch_size is None:
            raise ValueError("no batch size: pass batch_size to the buffer or to sample")
        return super().sample(
            batch_size,
            return_info,
            wait=wait,
            timeout=timeout,
            cancel_event=cancel_event,
            keys=keys,
        )

    def anneal(self, step: int, total_steps: int) -> None:
        """Lower the offline fraction along a line, from its initial value to 0.

        Args:
            step: how far training is. At 0 the fraction is the initial one.
            total_steps: the step from which on batches are all online.

        Raises:
            ValueError: if `step` is negative, or `total_steps` is not positive.
        """
        done = whole_number("step", step, 0) / whole_number("total_steps", total_steps)
        initial = self._buffer_backend.sides.fractions()[0]
        self._buffer_backend.sides.set_fractions(initial, initial * max(0.0, 1.0 - done))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(offline_size={len(self.offline_buffer)}, "
            f"online_size={len(self.online_buffer)}, offline_fraction={self.offline_fraction:g}, "
            f"batch_size={self.batch_size})"
        )
