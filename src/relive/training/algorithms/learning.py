"""The trainer that every algorithm starts from."""

import math

import torch
from tensordict import TensorDictBase
from torch import nn

from relive.training.algorithms.config import RunConfig
from relive.training.algorithms.devices import find_device
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.episode_log import EpisodeLog
from relive.training.collecting.collector import Collector
from relive.training.collecting.stepping import Policy
from relive.training.trainer import Trainer, interval_passed


def make_base_trainer(
    envs: Environments,
    policy: Policy,
    loss: nn.Module,
    config: RunConfig,
    *,
    optim_steps_per_batch: int,
    init_random_frames: int = 0,
) -> Trainer:
    """Collects with ``policy``, which takes steps on the host, and minimises ``loss`` with Adam."""
    loss.to(find_device(config.device))
    parameters = [parameter for parameter in loss.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, lr=config.lr, fused=True)
    collector = Collector(
        lambda: envs.make_many(config.num_envs, in_processes=config.async_envs),
        policy,
        frames_per_batch=config.frames_per_batch,
        total_frames=config.total_frames,
        init_random_frames=init_random_frames,
        seed=config.seed,
    )
    trainer = Trainer(
        collector=collector,
        total_frames=config.total_frames,
        optim_steps_per_batch=optim_steps_per_batch,
        loss_module=loss,
        optimizer=optimizer,
        clip_norm=config.clip_norm or None,
    )

    def anneal_lr() -> None:
        # A function of the step count alone, so it also suits a resumed or extended run.
        progress = min(trainer.optim_steps / (optim_steps_per_batch * config.batches), 1)
        for group in optimizer.param_groups:
            group["lr"] = config.lr * (1 + math.cos(math.pi * progress)) / 2

    if config.anneal_lr:
        trainer.register_op("pre_optim_steps", anneal_lr)
    _log_episodes(trainer, config)
    return trainer


def _log_episodes(trainer: Trainer, config: RunConfig) -> None:
    """Each line of metrics gets the means of the episodes that ended since the line before."""
    episodes = EpisodeLog(config.num_envs)

    def report(batch: TensorDictBase) -> dict[str, float]:
        means, frames = episodes.means(), trainer.collected_frames
        if interval_passed(frames - batch.numel(), frames, config.eval_interval):
            episodes.clear()
        return {**means, "log_pbar": True}

    trainer.register_op("batch_process", episodes.add)  # the first, so it sees the true rewards
    trainer.register_op("pre_steps_log", report)
