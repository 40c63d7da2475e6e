"""Metrics from episodes played apart from training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType

from relive.training.checks import check_count
from relive.training.collecting.evaluation import evaluate
from relive.training.collecting.stepping import Policy, check_single_env
from relive.training.gym_compat import has_attribute
from relive.training.hooks.periodic import PeriodicHook
from relive.training.keys import REWARD, Key, check_keys, metric_name, read_key
from relive.training.modes import acting

if TYPE_CHECKING:
    from relive.training.trainer import Trainer


class LogValidationReward(PeriodicHook):
    """A hook that evaluates the policy at intervals, and logs the episodes' mean return.

    The metrics are ``eval_return`` and ``eval_return_std``.

    Args:
        record_interval: collected batches between evaluations. The first batch is followed by one.
        policy_exploration: the policy to evaluate.
        environment: a single environment, Gymnasium's or TorchRL's, other than the collector's.
        record_episodes: episodes in an evaluation.
        record_frames: the most frames in one episode. ``None`` sets no limit, and is only for
            Gymnasium environments.
        frame_skip: frames that one step stands for.
        exploration_type: the policy explores only if this is ``InteractionType.RANDOM``.
        log_keys: what to log. ``("next", "reward")``, which ``None`` stands for, gives the returns.
            A key that the policy reads or writes gives its mean over all steps, as ``eval_<key>``.
        out_keys: maps some of ``log_keys`` to other names for their metrics.
        suffix: is added to the metrics' names, after ``_``, to tell two evaluations apart.
        log_pbar: whether to show the metrics on the progress bar too.

    Raises:
        TypeError: the environment is not a single one, or the policy is not callable.
        ValueError: a TorchRL environment has no ``record_frames``, or ``out_keys`` has a key that
            ``log_keys`` lacks.
    """

    def __init__(
        self,
        *,
        record_interval: int,
        policy_exploration: Policy,
        environment: Any,
        record_episodes: int = 1,
        record_frames: int | None = None,
        frame_skip: int = 1,
        exploration_type: InteractionType = InteractionType.DETERMINISTIC,
        log_keys: Iterable[Key] | None = None,
        out_keys: Mapping[Key, str] | None = None,
        suffix: str | None = None,
        log_pbar: bool = False,
    ) -> None:
        if not has_attribute(environment, "rollout"):
            check_single_env(environment)
        elif math.prod(environment.batch_size) != 1:
            raise TypeError("evaluation takes a single environment, not a batch of them")
        elif record_frames is None:
            raise ValueError("a TorchRL environment needs record_frames")
        if not callable(policy_exploration):
            raise TypeError(
                f"policy_exploration must be callable, got {type(policy_exploration).__name__}"
            )
        self.record_interval = check_count("record_interval", record_interval)
        self.policy_exploration = policy_exploration
        self.environment = environment
        self.record_episodes = check_count("record_episodes", record_episodes)
        self.record_frames = (
            None if record_frames is None else check_count("record_frames", record_frames)
        )
        self.frame_skip = check_count("frame_skip", frame_skip)
        self.exploration_type = exploration_type
        self.log_keys = check_keys("log_keys", [REWARD] if log_keys is None else log_keys)
        self.log_pbar = log_pbar
        self._out_keys, self._suffix = dict(out_keys or {}), suffix
        for key in self._out_keys:
            if key not in self.log_keys:
                raise ValueError(f"out_keys has {key!r}, which is not in log_keys, {self.log_keys}")

    def __call__(self, batch: TensorDictBase) -> dict[str, float] | None:
        """Count one call, and evaluate the policy if that is due.

        Args:
            batch: the collected batch, which is ignored.

        Returns:
            The metrics by name and ``log_pbar``, or ``None`` if no evaluation was due.
        """
        due = self._calls % self.record_interval == 0
        self._calls += 1
        if not due:
            return None
        returns, steps = self._play()
        metrics: dict[str, float] = {"log_pbar": self.log_pbar}
        for key in check_keys("log_keys", self.log_keys):
            name = self._name_of(key)
            if key == REWARD:
                metrics[name] = returns.mean().item()
                metrics[f"{name}_std"] = returns.std(correction=0).item()
            else:
                values = torch.cat([read_key(part, key).flatten() for part in steps])
                metrics[name] = values.cpu().double().mean().item()
        return metrics

    def register(self, trainer: Trainer, name: str = "recorder") -> None:
        """Add the hook at the stage ``post_steps_log``.

        Args:
            trainer: the trainer that will call the hook.
            name: labels its count of calls in checkpoints.
        """
        trainer.register_module(name, self)
        trainer.register_op("post_steps_log", self)

    def _name_of(self, key: Key) -> str:
        name = self._out_keys.get(key, f"eval_{'return' if key == REWARD else metric_name(key)}")
        return f"{name}_{self._suffix}" if self._suffix else name

    def _play(self) -> tuple[torch.Tensor, list[TensorDictBase]]:
        """The episodes' returns, and TensorDicts that hold the other ``log_keys`` of all steps."""
        policy, env, frames = self.policy_exploration, self.environment, self.record_frames
        max_steps = None if frames is None else math.ceil(frames / self.frame_skip)
        if has_attribute(env, "rollout"):
            with acting(self.exploration_type):
                episodes = [env.rollout(max_steps, policy) for _ in range(self.record_episodes)]
            return torch.stack([episode[REWARD].sum() for episode in episodes]), episodes

        steps = []

        def recording_policy(step: TensorDictBase) -> TensorDictBase:
            steps.append(policy(step).clone())  # it may change its tensors at the next step
            return steps[-1]

        returns = evaluate(
            policy if self.log_keys == [REWARD] else recording_policy,
            env,
            episodes=self.record_episodes,
            max_steps=max_steps,
            exploration_type=self.exploration_type,
        )
        return returns, steps
