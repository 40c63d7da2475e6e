"""The settings and the trainer that every algorithm starts from."""

import dataclasses
import math

import torch
from torch import nn

from relive.training.checks import check_count, check_fraction, check_not_negative, check_positive
from relive.training.collector import Collector
from relive.training.config import RunConfig
from relive.training.stepping import Env, Policy
from relive.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class LearningConfig(RunConfig):
    """``docs/algorithms.md`` explains the keys of this class and its subclasses."""

    frames_per_batch: int = 250
    batch_size: int = 64
    hidden_sizes: tuple[int, ...] = (64, 64)
    lr: float = 2e-3
    anneal_lr: bool = True
    clip_norm: float = 0.0
    gamma: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("frames_per_batch", self.frames_per_batch)
        check_count("batch_size", self.batch_size)
        for size in self.hidden_sizes:
            check_count("each of hidden_sizes", size)
        check_positive("lr", self.lr)
        check_not_negative("clip_norm", self.clip_norm)
        check_fraction("gamma", self.gamma)

    @property
    def batches(self) -> int:
        return math.ceil(self.total_frames / self.frames_per_batch)


def make_base_trainer(
    env: Env,
    policy: Policy,
    loss: nn.Module,
    config: LearningConfig,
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
        # A function of the step count alone, so a resumed run needs nothing more.
        progress = trainer.optim_steps / (optim_steps_per_batch * config.batches)
        for group in optimizer.param_groups:
            group["lr"] = config.lr * (1 + math.cos(math.pi * progress)) / 2

    if config.anneal_lr:
        trainer.register_op("pre_optim_steps", anneal_lr)
    return trainer
