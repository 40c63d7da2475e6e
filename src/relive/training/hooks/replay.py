"""Hooks that take collected steps into a replay buffer, and samples out of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase

from relive.training.any_collector import buffer_of
from relive.training.checks import check_count
from relive.training.collecting.storing import store_steps, write_steps
from relive.training.keys import Key, check_keys, read_key

if TYPE_CHECKING:
    from relive import TensorDictReplayBuffer
    from relive.training.trainer import Trainer


def moved(batch: TensorDictBase, device: torch.device) -> TensorDictBase:
    """CUDA orders a copy before the kernels that follow, so the host need not wait for it."""
    return batch.to(device, non_blocking=device.type == "cuda" or None)


class ReplayBufferTrainer:
    """Stores collected batches, trains on samples, and writes their errors back as priorities.

    If the trainer's collector writes to the same buffer, ``register`` leaves the storing to it.

    Args:
        batch_size: rows in a sample; by default the buffer's own.
        device: where samples are moved.
        flatten_tensordicts: whether to flatten an ``[envs, T]`` batch, lane after lane. By default
            that is done if the storage has ``ndim=1``, so that a record is always one step.
    """

    def __init__(
        self,
        replay_buffer: TensorDictReplayBuffer,
        batch_size: int | None = None,
        *,
        device: torch.device | str | None = None,
        flatten_tensordicts: bool | None = None,
    ) -> None:
        if batch_size is None and replay_buffer.batch_size is None:
            raise ValueError("give batch_size to ReplayBufferTrainer or to the replay buffer")
        self.replay_buffer = replay_buffer
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.device = None if device is None else torch.device(device)
        self.flatten_tensordicts = flatten_tensordicts

    def extend(self, batch: TensorDictBase) -> TensorDictBase:
        if self.flatten_tensordicts is None:
            store_steps(self.replay_buffer, batch)
        else:
            write_steps(
                self.replay_buffer, batch.reshape(-1) if self.flatten_tensordicts else batch
            )
        return batch

    def sample(self, batch: TensorDictBase) -> TensorDictBase:
        sample: TensorDictBase = self.replay_buffer.sample(self.batch_size)
        return sample if self.device is None else moved(sample, self.device)

    def update_priority(self, batch: TensorDictBase) -> None:
        # Only a prioritized sample has weights; other buffers have nothing to update.
        if batch.get("priority_weight", None) is not None:
            self.replay_buffer.update_tensordict_priority(batch)

    def register(self, trainer: Trainer, name: str = "replay_buffer") -> None:
        trainer.register_module(name, self.replay_buffer)
        if buffer_of(trainer.collector) is not self.replay_buffer:
            trainer.register_op("batch_process", self.extend)
        trainer.register_op("process_optim_batch", self.sample)
        trainer.register_op("post_loss", self.update_priority)


class SelectKeys:
    """Keeps only these keys of the collected batch. Register it before the hook that stores."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = check_keys("keys", keys)

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        for key in self.keys:
            read_key(batch, key)
        return batch.select(*self.keys)

    def register(self, trainer: Trainer, name: str = "select_keys") -> None:
        trainer.register_op("batch_process", self)
