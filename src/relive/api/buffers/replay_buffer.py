"""The general buffer, of which the others are presets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import Self

from relive.api.arguments import Argument
from relive.api.buffers.exporting import Exporting
from relive.api.buffers.lifetime import Lifetime
from relive.api.buffers.querying import Querying
from relive.api.buffers.replay_lock import ReplayLock
from relive.api.buffers.saving import Saving
from relive.api.buffers.updates import Updating


class ReplayBuffer(Updating, Saving, Querying, Exporting, Lifetime):
    """Keeps records and serves batches of them. Safe to use from several threads.

    Args:
        storage: where records are kept; by default `ListStorage(1000)`.
        sampler: chooses the records of a batch; by default `RandomSampler`.
        writer: chooses where a new record goes; by default `RoundRobinWriter`.
            Each of these three may also be a function that returns one.
        sample_unit: expands each chosen record, as into a sequence or an n-step transition.
        collate_fn: makes a batch of what the storage returns; by default a list is stacked.
        pin_memory: return batches in pinned memory.
        prefetch: how many batches to make ahead on background threads.
        transform: applied to what is read; its `inv` method, if any, to what is written.
        transform_factory: a function that returns the transform.
        delayed_init: call that function only when the buffer is first used, so that each process
            which gets the buffer by then makes its own.
        checkpointer: becomes the storage's.
        batch_size: the default for `sample`; iteration needs it.
        dim_extend: the dimension of `extend`'s input that counts steps.
        output_device: where batches go after the transforms; with `prefetch`, ahead of time.
        generator: the source of randomness; by default torch's global generator.
        consume_after_n_samples: short for `sampler=ConsumingSampler(n)`.
        shared: call `share`, so that other processes can use the buffer.
        service_backend: `"ray"` makes a `RayReplayBuffer` of this class, with
            `service_backend_options` as its further arguments.

    >>> import torch
    >>> from relive import LazyTensorStorage
    >>> buffer = ReplayBuffer(storage=LazyTensorStorage(1000), batch_size=32)
    >>> buffer.extend({"observation": torch.zeros(3, 4), "reward": torch.ones(3)})
    tensor([0, 1, 2])
    >>> buffer.sample()["observation"].shape
    torch.Size([32, 4])
    """

    _replay_lock, _write_lock = Argument(ReplayLock), Argument(ReplayLock)

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if options.get("service_backend") != "ray":
            return super().__new__(cls)
        del options["service_backend"]
        options |= options.pop("service_backend_options", None) or {}
        remote: Self = cls.as_remote(options.pop("remote_config", None))(*arguments, **options)
        return remote

    @classmethod
    def as_remote(cls, remote_config: Mapping[str, Any] | None = None) -> Callable[..., Any]:
        """What makes a `RayReplayBuffer` of this class, when it or its `remote` is called."""
        from relive.distributed.buffer import RayReplayBuffer

        make = functools.partial(
            RayReplayBuffer, replay_buffer_cls=cls, remote_config=remote_config
        )
        vars(make)["remote"] = functools.partial(make)
        return make
