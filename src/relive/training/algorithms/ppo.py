"""PPO, for discrete and continuous actions. It has no replay buffer."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from tensordict import TensorDictBase
from torch import nn

from relive.training.actors import Actor, CategoricalHead, ClippedNormalHead
from relive.training.algorithms import architecture
from relive.training.algorithms.learning import LearningConfig, make_base_trainer
from relive.training.bounds import ActionBounds
from relive.training.checks import check_count, check_fraction, check_not_negative, check_positive
from relive.training.environments import has_images
from relive.training.losses.ppo import GAE, ClipPPOLoss
from relive.training.networks import make_network
from relive.training.stepping import Env
from relive.training.trainer import Trainer

_LOSS_KEYS = ("observation", "action", "action_log_prob", "advantage", "value_target")
# After the Atari settings of Schulman et al. 2017.
_IMAGE_DEFAULTS = {
    "total_frames": 1_000_000,
    "eval_interval": 50_000,
    "eval_episodes": 5,
    "eval_max_steps": 27_000,
    "frames_per_batch": 1_000,
    "batch_size": 250,
    "hidden_sizes": (512,),
    "lr": 2.5e-4,
    "gamma": 0.99,
    "epochs": 4,
    "gae_lambda": 0.95,
    "clip_epsilon": 0.1,
    "entropy_coeff": 0.01,
}


@dataclasses.dataclass(frozen=True)
class PPOConfig(LearningConfig):
    total_frames: int = 25_000
    eval_episodes: int = 10
    frames_per_batch: int = 500
    batch_size: int = 125
    clip_norm: float = 0.5
    gamma: float = 0.98
    epochs: int = 10
    gae_lambda: float = 0.9
    clip_epsilon: float = 0.2
    entropy_coeff: float = 0.0
    critic_coeff: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("epochs", self.epochs)
        check_fraction("gae_lambda", self.gae_lambda)
        check_positive("clip_epsilon", self.clip_epsilon)
        check_not_negative("entropy_coeff", self.entropy_coeff)
        check_not_negative("critic_coeff", self.critic_coeff)

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        return dict(_IMAGE_DEFAULTS) if has_images(env) else {}


def describe_policy(env: Env, config: PPOConfig) -> dict[str, Any]:
    return architecture.describe("ppo", env, config)


def make_policy(
    observation_shape: Sequence[int],
    hidden_sizes: Sequence[int],
    action_count: int | None = None,
    low: ArrayLike = (),
    high: ArrayLike = (),
) -> Actor:
    if action_count is not None:
        return Actor(CategoricalHead(_make_body(observation_shape, hidden_sizes, action_count)))
    bounds = ActionBounds(low, high)
    body = _make_body(observation_shape, hidden_sizes, bounds.size)
    return Actor(ClippedNormalHead(body, bounds))


def make_trainer(env_maker: Callable[[], Env], policy: Actor, config: PPOConfig) -> Trainer:
    env = env_maker()
    critic = _make_body(architecture.observation_shape(env), config.hidden_sizes, 1)
    loss = ClipPPOLoss(
        policy.module,
        critic,
        clip_epsilon=config.clip_epsilon,
        entropy_coeff=config.entropy_coeff,
        critic_coeff=config.critic_coeff,
        normalize_advantage=True,
    )
    minibatches = Minibatches(math.ceil(config.frames_per_batch / config.batch_size))
    trainer = make_base_trainer(
        env, policy, loss, config, optim_steps_per_batch=config.epochs * minibatches.count
    )

    @torch.no_grad()
    def add_log_probs(batch: TensorDictBase) -> None:
        # The weights are still those that acted, and one pass costs far less than one a step.
        batch["action_log_prob"] = policy.module(batch["observation"]).log_prob(batch["action"])

    advantages = GAE(gamma=config.gamma, lmbda=config.gae_lambda, value_network=critic)
    trainer.register_op("batch_process", add_log_probs)
    trainer.register_op("batch_process", advantages)
    trainer.register_op("pre_optim_steps", minibatches.restart)
    trainer.register_op("process_optim_batch", minibatches.take)
    return trainer


class Minibatches:
    """Goes through the collected batch in ``count`` parts, in a new order each epoch."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._left: list[TensorDictBase] = []

    def restart(self) -> None:
        self._left.clear()

    def take(self, batch: TensorDictBase) -> TensorDictBase:
        if not self._left:
            steps = batch.select(*_LOSS_KEYS).reshape(-1)
            parts = torch.randperm(len(steps)).tensor_split(min(self.count, len(steps)))
            self._left = [steps[rows] for rows in parts]
        return self._left.pop()


def _make_body(shape: Sequence[int], hidden_sizes: Sequence[int], outputs: int) -> nn.Module:
    return make_network(
        shape, hidden_sizes, outputs, torch.tanh if len(shape) == 1 else torch.relu_
    )
