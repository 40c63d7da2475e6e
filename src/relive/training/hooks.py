"""Ready-made ops for ``Trainer.register_op``. Each one's ``register`` picks the usual stages."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType

from relive.training.checks import check_choice, check_count
from relive.training.evaluation import evaluate
from relive.training.stepping import Env, Policy, check_single_env
from relive.training.storing import store_steps
from relive.training.trainer import Trainer

if TYPE_CHECKING:
    from relive import TensorDictReplayBuffer


class ReplayBufferTrainer:
    """Stores collected batches, trains on samples, and writes their errors back as priorities.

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
            self.replay_buffer.extend(batch.reshape(-1) if self.flatten_tensordicts else batch)
        return batch

    def sample(self, batch: TensorDictBase) -> TensorDictBase:
        sample: TensorDictBase = self.replay_buffer.sample(self.batch_size)
        return sample if self.device is None else sample.to(self.device)

    def update_priority(self, batch: TensorDictBase) -> None:
        # Only a prioritized sample has weights; other buffers have nothing to update.
        if batch.get("priority_weight", None) is not None:
            self.replay_buffer.update_tensordict_priority(batch)

    def register(self, trainer: Trainer) -> None:
        trainer.register_op("batch_process", self.extend)
        trainer.register_op("process_optim_batch", self.sample)
        trainer.register_op("post_loss", self.update_priority)


class LogScalar:
    """Logs the mean, sum, min or max of one key of the collected batch.

    Args:
        logname: the metric's name; by default the key, with ``_`` between its parts.
        include_std: also log the standard deviation, as ``<logname>_std``.
    """

    def __init__(
        self,
        key: str | tuple[str, ...] = ("next", "reward"),
        logname: str | None = None,
        log_pbar: bool = False,
        include_std: bool = True,
        reduction: str = "mean",
    ) -> None:
        self.key = key
        self.logname = logname or (key if isinstance(key, str) else "_".join(key))
        self.log_pbar = log_pbar
        self.include_std = include_std
        self.reduction = check_choice("reduction", reduction, ("mean", "sum", "min", "max"))

    def __call__(self, batch: TensorDictBase) -> dict[str, float]:
        values = batch[self.key].float()
        metrics = {self.logname: getattr(values, self.reduction)().item()}
        if self.include_std:
            metrics[f"{self.logname}_std"] = values.std().item() if values.numel() > 1 else 0.0
        return {**metrics, "log_pbar": self.log_pbar}

    def register(self, trainer: Trainer) -> None:
        trainer.register_op("pre_steps_log", self)


class CountFramesLog:
    """Logs ``n_frames``: the steps collected so far, times ``frame_skip``."""

    def __init__(self, frame_skip: int = 1, log_pbar: bool = False) -> None:
        self.frame_skip = check_count("frame_skip", frame_skip)
        self.log_pbar = log_pbar
        self.frame_count = 0

    def __call__(self, batch: TensorDictBase) -> dict[str, float]:
        self.frame_count += batch.numel() * self.frame_skip
        return {"n_frames": self.frame_count, "log_pbar": self.log_pbar}

    def register(self, trainer: Trainer) -> None:
        trainer.register_op("pre_steps_log", self)


class LogValidationReward:
    """Logs ``eval_return`` and ``eval_return_std``, from episodes played apart from training.

    Args:
        record_interval: evaluates on the first call, then once in this many calls.
        policy_exploration: the policy. It explores only if ``exploration_type`` is ``RANDOM``.
        environment: a single Gymnasium environment, other than the collector's.
        record_episodes: episodes in an evaluation.
        record_frames: the most steps in one episode.
    """

    def __init__(
        self,
        *,
        record_interval: int,
        policy_exploration: Policy,
        environment: Env,
        record_episodes: int = 1,
        record_frames: int | None = None,
        exploration_type: InteractionType = InteractionType.DETERMINISTIC,
        log_pbar: bool = False,
    ) -> None:
        check_single_env(environment)
        self.record_interval = check_count("record_interval", record_interval)
        self.policy_exploration = policy_exploration
        self.environment = environment
        self.record_episodes = check_count("record_episodes", record_episodes)
        self.record_frames = (
            None if record_frames is None else check_count("record_frames", record_frames)
        )
        self.exploration_type = exploration_type
        self.log_pbar = log_pbar
        self._calls = 0

    def __call__(self, batch: TensorDictBase) -> dict[str, float] | None:
        due = self._calls % self.record_interval == 0
        self._calls += 1
        if not due:
            return None
        returns = evaluate(
            self.policy_exploration,
            self.environment,
            episodes=self.record_episodes,
            max_steps=self.record_frames,
            exploration_type=self.exploration_type,
        )
        return {
            "eval_return": returns.mean().item(),
            "eval_return_std": returns.std(correction=0).item(),
            "log_pbar": self.log_pbar,
        }

    def register(self, trainer: Trainer) -> None:
        trainer.register_op("post_steps_log", self)
