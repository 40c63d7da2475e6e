"""Hooks that take collected steps into a replay buffer, and samples out of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_count
from relive.training.collecting.storing import store_steps, write_steps
from relive.training.collector_info import buffer_of
from relive.training.keys import Key, check_keys, read_key

if TYPE_CHECKING:
    from relive import TensorDictReplayBuffer
    from relive.training.trainer import Trainer


def to_device(batch: TensorDictBase, device: torch.device) -> TensorDictBase:
    """The copy to a GPU does not block, since CUDA runs it before the kernels that follow."""
    return batch.to(device, non_blocking=device.type == "cuda" or None)


class ReplayBufferTrainer:
    """A hook that stores collected batches, samples for the loss, and updates priorities.

    Args:
        replay_buffer: the buffer to fill and sample.
        batch_size: steps in a sample. ``None`` uses the buffer's own.
        device: where samples are moved. ``None`` leaves them where the buffer puts them.
        flatten_tensordicts: whether to flatten an ``[envs, T]`` batch, one environment after
            another. ``None`` does so if the storage has ``ndim=1``, so that a record is one step.

    Raises:
        ValueError: neither the hook nor the buffer has a batch size.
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
        """Store a collected batch in the buffer.

        Args:
            batch: the steps, of shape ``[T]`` or ``[envs, T]``.

        Returns:
            The same batch, for the next op.
        """
        if self.flatten_tensordicts is None:
            store_steps(self.replay_buffer, batch)
        else:
            write_steps(
                self.replay_buffer, batch.reshape(-1) if self.flatten_tensordicts else batch
            )
        return batch

    def sample(self, batch: TensorDictBase) -> TensorDictBase:
        """Draw a minibatch from the buffer.

        Args:
            batch: the collected batch, which is ignored.

        Returns:
            The sample, on ``device`` if that was given.
        """
        sample: TensorDictBase = self.replay_buffer.sample(self.batch_size)
        return sample if self.device is None else to_device(sample, self.device)

    def update_priority(self, batch: TensorDictBase) -> None:
        """Write a sample's errors back as priorities. It does nothing for a uniform sample.

        Args:
            batch: a sample to which the loss has added the buffer's priority key, ``td_error``
                by default.
        """
        # Only a prioritized sample has weights; other buffers have nothing to update.
        if batch.get("priority_weight", None) is not None:
            self.replay_buffer.update_tensordict_priority(batch)

    def register(self, trainer: Trainer, name: str = "replay_buffer") -> None:
        """Add ``extend``, ``sample`` and ``update_priority`` to a trainer.

        Their stages are ``batch_process``, ``process_optim_batch`` and ``post_loss``. ``extend`` is
        left out if the trainer's collector writes to the same buffer.

        Args:
            trainer: the trainer that will call the hook.
            name: labels the buffer in checkpoints.
        """
        trainer.register_module(name, self.replay_buffer)
        if buffer_of(trainer.collector) is not self.replay_buffer:
            trainer.register_op("batch_process", self.extend)
        trainer.register_op("process_optim_batch", self.sample)
        trainer.register_op("post_loss", self.update_priority)


class SelectKeys:
    """A hook that drops all but some keys of each collected batch, to store less.

    Register it before the hook that stores the batch.

    Args:
        keys: the keys to keep. A buffer that samples slices or n-step returns needs
            ``("collector", "traj_ids")`` among them.

    Raises:
        ValueError: ``keys`` is not a list of at least one key.
    """

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = check_keys("keys", keys)

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        """Select the keys.

        Args:
            batch: the collected steps, which are not changed.

        Returns:
            A batch with only those keys, which shares their tensors.

        Raises:
            KeyError: the batch lacks one of the keys.
        """
        for key in self.keys:
            read_key(batch, key)
        return batch.select(*self.keys)

    def register(self, trainer: Trainer, name: str = "select_keys") -> None:
        """Add the hook at the stage ``batch_process``.

        Args:
            trainer: the trainer that will call the hook.
            name: unused, since this hook has no state to save.
        """
        trainer.register_op("batch_process", self)
