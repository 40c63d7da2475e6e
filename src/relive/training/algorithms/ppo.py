"""PPO, for discrete and continuous actions. It has no replay buffer."""

import dataclasses
import math
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from tensordict import TensorDictBase
from torch import nn

from relive.training.algorithms.config import Count, Fraction, NotNegative, Positive, RunConfig
from relive.training.algorithms.devices import find_device, from_host
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.learning import make_base_trainer
from relive.training.algorithms.observations import observation_shape
from relive.training.hooks.replay import to_device
from relive.training.keys import Key
from relive.training.losses.ppo import GAE, ClipPPOLoss
from relive.training.models.actors import Actor, CategoricalHead, ClippedNormalHead
from relive.training.models.bounds import ActionBounds
from relive.training.models.entries import ObservationShape, entries_in, in_keys_for
from relive.training.models.inputs import read_inputs
from relive.training.models.networks import make_network
from relive.training.modes import without_grad
from relive.training.trainer import Trainer

_LOSS_KEYS = ("action", "action_log_prob", "advantage", "value_target")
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
class PPOConfig(RunConfig):
    image_defaults = _IMAGE_DEFAULTS

    total_frames: Count = 25_000
    eval_episodes: Count = 10
    frames_per_batch: Count = 500
    batch_size: Count = 125
    clip_norm: NotNegative = 0.5
    gamma: Fraction = 0.98
    epochs: Count = 10
    gae_lambda: Fraction = 0.9
    clip_epsilon: Positive = 0.2
    entropy_coeff: NotNegative = 0.0
    critic_coeff: NotNegative = 0.5


def make_policy(
    observation_shape: ObservationShape,
    hidden_sizes: Sequence[int],
    action_count: int | None = None,
    low: ArrayLike = (),
    high: ArrayLike = (),
) -> Actor:
    in_keys = in_keys_for(observation_shape)
    if action_count is not None:
        body = _make_body(observation_shape, hidden_sizes, action_count)
        return Actor(CategoricalHead(body), in_keys=in_keys)
    bounds = ActionBounds(low, high)
    body = _make_body(observation_shape, hidden_sizes, bounds.size)
    return Actor(ClippedNormalHead(body, bounds), in_keys=in_keys)


def make_trainer(envs: Environments, policy: Actor, config: PPOConfig) -> Trainer:
    env = envs.example
    critic = _make_body(observation_shape(env), config.hidden_sizes, 1)
    loss = ClipPPOLoss(
        policy.module,
        critic,
        clip_epsilon=config.clip_epsilon,
        entropy_coeff=config.entropy_coeff,
        critic_coeff=config.critic_coeff,
        normalize_advantage=True,
        in_keys=policy.in_keys,
    )
    minibatches = Minibatches(
        math.ceil(config.frames_per_batch / config.batch_size), policy.in_keys
    )
    trainer = make_base_trainer(
        envs,
        from_host(policy, config.device),
        loss,
        config,
        optim_steps_per_batch=config.epochs * minibatches.count,
    )

    def add_log_probs(batch: TensorDictBase) -> None:
        # The weights are still those that acted, and one pass costs far less than one a step.
        with without_grad():
            distribution = policy.module(*read_inputs(batch, policy.in_keys))
            batch["action_log_prob"] = distribution.log_prob(batch["action"])

    advantages = GAE(
        gamma=config.gamma, lmbda=config.gae_lambda, value_network=critic, in_keys=policy.in_keys
    )
    trainer.register_op("batch_process", to_device, device=find_device(config.device))
    trainer.register_op("batch_process", add_log_probs)
    trainer.register_op("batch_process", advantages)
    trainer.register_op("pre_optim_steps", minibatches.restart)
    trainer.register_op("process_optim_batch", minibatches.take)
    return trainer


class Minibatches:
    """Goes through the collected batch in ``count`` parts, in a new order each epoch."""

    def __init__(self, count: int, in_keys: Sequence[Key]) -> None:
        self.count = count
        self._keys = (*in_keys, *_LOSS_KEYS)
        self._left: list[TensorDictBase] = []

    def restart(self) -> None:
        self._left.clear()

    def take(self, batch: TensorDictBase) -> TensorDictBase:
        if not self._left:
            steps = batch.select(*self._keys).reshape(-1)
            order = torch.randperm(len(steps), device="cpu")
            parts = order.tensor_split(min(self.count, len(steps)))
            self._left = [steps[rows] for rows in parts]
        return self._left.pop()


def _make_body(shape: ObservationShape, hidden_sizes: Sequence[int], outputs: int) -> nn.Module:
    has_images = any(entry.kind == "image" for entry in entries_in(shape))
    activation = torch.relu_ if has_images else torch.tanh
    return make_network(shape, hidden_sizes, outputs, activation)
