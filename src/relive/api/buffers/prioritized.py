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
    """A `ReplayBuffer` that draws records in proportion to `(priority + eps) ** alpha`.

    A new record gets the highest priority so far. `sample(return_info=True)` gives the importance
    weights as `priority_weight`, and the `index` to pass to `update_priority`.

    Args:
        alpha: how much priorities matter. 0 draws uniformly, and 1 in proportion to them.
        beta: how much of the bias the weights correct. 1 corrects all of it.
        eps: is added to each priority, so that a record of priority 0 can still be drawn.
        dtype: of the weights: `torch.float32` or `torch.float64`.
        storage: where records are kept, or a function that returns it. None means
            `ListStorage(1000)`.
        collate_fn: makes a batch of what the storage returns. With None, a list is stacked.
        pin_memory: return batches in pinned memory.
        prefetch: how many batches to make ahead on background threads. None means none.
        transform: applied to what is read; its `inv` method, if any, to what is written.
        sampler: a `PrioritizedSampler` to use, or a function that returns one. Its own settings
            then apply. None makes one from the arguments above.
        sampler_device: accepted for TorchRL's programs. It changes nothing.
        sync: accepted for TorchRL's programs. It changes nothing.
        writer: chooses where a new record goes. With None it replaces the oldest.
        **options: passed on to `ReplayBuffer`, such as `batch_size`, `min_size` and `shared`.

    Attributes:
        alpha: that of the sampler. Assigning it takes time in proportion to the buffer's length.
        beta: that of the sampler. It can be assigned, as by a `LinearScheduler`.

    Raises:
        ValueError: if `alpha`, `beta` or `eps` is negative, or `eps` or `dtype` contradicts
            `sampler`.

    Examples:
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
    """A `TensorDictReplayBuffer` that draws records in proportion to `(priority + eps) ** alpha`.

    A batch holds its importance weights as `priority_weight`. Put the new priorities under
    `priority_key`, and pass the batch to `update_tensordict_priority`.

    Args:
        alpha: how much priorities matter. 0 draws uniformly, and 1 in proportion to them.
        beta: how much of the bias the weights correct. 1 corrects all of it.
        priority_key: the entry that holds priorities. A record that is written without it gets the
            highest priority so far.
        eps: is added to each priority, so that a record of priority 0 can still be drawn.
        storage: where records are kept, or a function that returns it. None means
            `ListStorage(1000)`.
        collate_fn: makes a batch of what the storage returns. With None, a list is stacked.
        pin_memory: return batches in pinned memory.
        prefetch: how many batches to make ahead on background threads. None means none.
        transform: applied to what is read; its `inv` method, if any, to what is written.
        reduction: makes one priority of a record's several values: "max", "min", "mean", "median"
            or "sum".
        sampler_device: accepted for TorchRL's programs. It changes nothing.
        sync: accepted for TorchRL's programs. It changes nothing.
        writer: chooses where a new record goes. With None it replaces the oldest.
        **options: passed on to `ReplayBuffer`, such as `batch_size`, `min_size` and `shared`.

    Attributes:
        alpha: that of the sampler. Assigning it takes time in proportion to the buffer's length.
        beta: that of the sampler. It can be assigned, as by a `LinearScheduler`.

    Raises:
        ValueError: if `alpha`, `beta` or `eps` is negative, or `reduction` is unknown.

    Examples:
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
