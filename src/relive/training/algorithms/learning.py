"""The trainer that every algorithm starts from."""

import math

import torch
from torch import nn

from relive.training.algorithms.config import RunConfig
from relive.training.collecting.collector import Collector
from relive.training.collecting.stepping import Env, Policy
from relive.training.trainer import Trainer


def make_base_trainer(
    env: Env,
    policy: Policy,
    loss: nn.Module,
    config: RunConfig,
    *,
    optim_steps_per_batch: int,
    init_random_frames: int = 0,
) -> Trainer:
    """Collects from ``env`` with ``policy``, and minimises ``loss`` with Adam."""
    collector = Collector(
        lambda: env,
        policy,
        frames_per_batch=config.frames_per_batch,
        total_frames=config.total_frames,
        init_random_frames=init_random_frames,
        seed=config.seed,
    )
    parameters = [parameter for parameter in loss.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, lr=config.lr, fused=True)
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
    return trainer
