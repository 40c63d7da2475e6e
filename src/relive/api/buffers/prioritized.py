"""Buffers that come with a `PrioritizedSampler`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from relive.api.arguments import of_sampler
from relive.api.buffers.arguments import default_storage, make_part
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.storages.base import Storage
from relive.pipeline.base import Transform
from relive.records.structure import NestedKey
from relive.runtime import callers

_SETTINGS = ("alpha", "beta", "eps", "reduction")


def _prioritized_sampler(buffer: ReplayBuffer) -> PrioritizedSampler:
    """The buffer's `sampler`, which holds the priorities."""
    if not isinstance(buffer.sampler, PrioritizedSampler):
        raise AttributeError(f"the sampler is now a {type(buffer.sampler).__name__}")
    return buffer.sampler


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` with a `PrioritizedSampler`; see those two for the arguments.

    >>> from relive import LazyTensorStorage
    >>> buffer = PrioritizedReplayBuffer(alpha=0.6, beta=0.4, storage=LazyTensorStorage(100))
    >>> _ = buffer.extend(torch.randn(10, 4))
    >>> batch, info = buffer.sample(8, return_info=True)
    >>> buffer.update_priority(info["index"], batch.norm(dim=-1))
    """

    alpha, beta, eps, reduction = map(of_sampler, _SETTINGS)
    prioritized_sampler = property(_prioritized_sampler)

    def __init__(
        self,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        storage: Storage | Callable[[], Storage] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        prefetch: int | None = None,
        transform: Transform | None = None,
        *,
        sampler: PrioritizedSampler | Callable[[], PrioritizedSampler] | None = None,
        sampler_device: torch.device | str | None = None,
        sync: bool = True,
        writer: Any = None,
        **options: Any,
    ) -> None:
        made: Storage = make_part("storage", storage, Storage, default_storage)
        chosen = make_part(
            "sampler",
            sampler,
            PrioritizedSampler,
            lambda: PrioritizedSampler(
                made.max_size, alpha, beta, eps, dtype, device=sampler_device
            ),
        )
        if sampler is not None and (chosen.alpha, chosen.beta) != (alpha, beta):
            callers.warn("the sampler's alpha and beta apply, not the buffer's")
        if eps not in (1e-8, chosen.eps) or dtype not in (torch.float32, chosen.dtype):
            raise ValueError("with a sampler, give eps and dtype to that")
        super().__init__(
            made, chosen, writer, collate_fn, pin_memory, prefetch, transform, **options
        )


class TensorDictPrioritizedReplayBuffer(TensorDictReplayBuffer):
    """A `TensorDictReplayBuffer` with a `PrioritizedSampler`; see those two for the arguments.

    >>> from relive import LazyTensorStorage
    >>> buffer = TensorDictPrioritizedReplayBuffer(0.6, 0.4, storage=LazyTensorStorage(100))
    >>> _ = buffer.extend({"observation": torch.randn(10, 4)})
    >>> batch = buffer.sample(8)
    >>> batch["td_error"] = torch.rand(8)
    >>> buffer.update_tensordict_priority(batch)
    """

    alpha, beta, eps, reduction = map(of_sampler, _SETTINGS)
    prioritized_sampler = property(_prioritized_sampler)

    def __init__(
        self,
        alpha: float,
        beta: float,
        priority_key: NestedKey = "td_error",
        eps: float = 1e-8,
        storage: Storage | Callable[[], Storage] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        prefetch: int | None = None,
        transform: Transform | None = None,
        *,
        reduction: str = "max",
        sampler_device: torch.device | str | None = None,
        sync: bool = True,
        writer: Any = None,
        **options: Any,
    ) -> None:
        made: Storage = make_part("storage", storage, Storage, default_storage)
        sampler = PrioritizedSampler(
            made.max_size, alpha, beta, eps, reduction=reduction, device=sampler_device
        )
        super().__init__(
            priority_key,
            made,
            sampler,
            writer,
            collate_fn,
            pin_memory,
            prefetch,
            transform,
            **options,
        )
