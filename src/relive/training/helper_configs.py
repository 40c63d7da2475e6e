"""The settings of ``make_replay_buffer`` and ``make_trainer``, read from any kind of config."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from relive.runtime import callers
from relive.training.checks import (
    check_choice,
    check_count,
    check_fraction,
    check_not_negative,
    check_positive,
)
from relive.training.config_entries import find_settings
from relive.training.keys import check_keys

OPTIMIZERS = {"adam": torch.optim.Adam, "adamax": torch.optim.Adamax, "sgd": torch.optim.SGD}


@dataclasses.dataclass
class ReplayArgsConfig:
    """The settings of ``make_replay_buffer``. Counts may be whole floats, such as ``1e6``.

    Args:
        buffer_size: the most steps that the buffer holds.
        prb: whether to sample by priority, with alpha 0.7 and beta 0.5, and not uniformly.
        buffer_scratch_dir: a folder that keeps the buffer's file. With ``None`` the file vanishes
            with the buffer.
        buffer_prefetch: batches prepared ahead; 0 or ``None`` for no prefetching.
        batch_size: steps in a sample.

    Raises:
        ValueError: a setting has the wrong type or is out of range.
    """

    buffer_size: int = 1_000_000
    prb: bool = False
    buffer_scratch_dir: str | None = None
    buffer_prefetch: int | None = 10
    batch_size: int = 256

    def __post_init__(self) -> None:
        _normalize_counts(self, buffer_size=1, buffer_prefetch=0, batch_size=1)
        _check_flags(self, "prb")
        _normalize_path(self, "buffer_scratch_dir")


@dataclasses.dataclass
class TrainerConfig:
    """The settings of ``make_trainer``. Counts may be whole floats, such as ``1e6``.

    Args:
        optim_steps_per_batch: optimizer steps after each collected batch.
        optimizer: ``"adam"``, ``"adamax"`` or ``"sgd"``.
        lr_scheduler: ``"cosine"`` lowers the learning rate to 0 over all optimizer steps. ``""`` or
            ``None`` keeps it constant.
        selected_keys: the keys of a collected batch to keep, or ``None`` for all. Not for a
            collector that writes to the buffer itself.
        batch_size: steps in a minibatch. If a ``cfg`` of another type lacks it, ``make_trainer``
            uses the buffer's own.
        log_interval: frames between writes to the logger.
        lr: the initial learning rate.
        weight_decay: the optimizer's L2 penalty.
        clip_norm: the limit on gradients, or ``None`` for no clipping.
        clip_grad_norm: whether ``clip_norm`` limits the gradients' joint norm, or else each value.
        normalize_rewards_online: whether to add a ``RewardNormalizer``.
        normalize_rewards_online_scale: the ``scale`` of that normalizer.
        normalize_rewards_online_decay: the ``decay`` of that normalizer.
        sub_traj_len: if positive, minibatches are slices of this many consecutive steps. Only for
            training without a buffer.
        betas: the optimizer's two moment decays. ``None`` means 0 and 0.9 for Adam, and torch's
            defaults for Adamax.
        total_frames: ends the run before the collector does. With ``None`` or -1 the run ends with
            the collector, or after 1,000,000 frames if the collector has no end.
        frames_per_batch: frames in a collected batch, for the learning rate's schedule. It is used
            only if the collector has no such attribute; ``None`` then assumes 1,000.
        frame_skip: frames that one collected step stands for.
        record_frames: the most frames in one evaluation episode.
        record_episodes: episodes in an evaluation.
        record_interval: collected batches between evaluations.
        recorder_log_keys: the ``log_keys`` of ``LogValidationReward``; ``None`` logs the return.
        noisy: whether to draw new noise in noisy layers before each optimizer step.
        progress_bar: whether to show progress on stderr.
        save_trainer_file: the folder of the checkpoint, or ``None`` to save nothing.
        save_trainer_interval: frames between saves.

    Raises:
        ValueError: a setting has the wrong type or is out of range.
    """

    optim_steps_per_batch: int = 500
    optimizer: str = "adam"
    lr_scheduler: str | None = "cosine"
    selected_keys: list[Any] | None = None
    batch_size: int = 256
    log_interval: int = 10_000
    lr: float = 3e-4
    weight_decay: float = 0.0
    clip_norm: float | None = 1000.0
    clip_grad_norm: bool = False
    normalize_rewards_online: bool = False
    normalize_rewards_online_scale: float = 1.0
    normalize_rewards_online_decay: float = 0.9999
    sub_traj_len: int = -1
    betas: list[float] | None = None
    total_frames: int | None = None
    frames_per_batch: int | None = None
    frame_skip: int = 1
    record_frames: int = 1000
    record_episodes: int = 1
    record_interval: int = 10
    recorder_log_keys: list[Any] | None = None
    noisy: bool = False
    progress_bar: bool = True
    save_trainer_file: str | None = None
    save_trainer_interval: int = 10_000

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        if self.lr_scheduler not in ("", None, "cosine"):
            raise ValueError(
                f"unknown lr_scheduler {self.lr_scheduler!r}; choose 'cosine', or '' for none"
            )
        if self.total_frames == -1:  # a collector's way to say that it sets no limit
            self.total_frames = None
        _normalize_counts(self, optim_steps_per_batch=1, batch_size=1, sub_traj_len=-1)
        _normalize_counts(self, total_frames=1, frames_per_batch=1, frame_skip=1)
        _normalize_counts(self, record_frames=1, record_episodes=1, record_interval=1)
        _normalize_counts(self, log_interval=0, save_trainer_interval=0)
        _check_flags(self, "clip_grad_norm", "normalize_rewards_online", "noisy", "progress_bar")
        _normalize_path(self, "save_trainer_file")
        check_positive("lr", self.lr)
        check_not_negative("weight_decay", self.weight_decay)
        check_positive("normalize_rewards_online_scale", self.normalize_rewards_online_scale)
        check_fraction("normalize_rewards_online_decay", self.normalize_rewards_online_decay)
        if self.clip_norm is not None:
            check_positive("clip_norm", self.clip_norm)
        for name in ("selected_keys", "recorder_log_keys"):
            if (keys := getattr(self, name)) is not None:
                setattr(self, name, check_keys(name, keys))
        if self.betas is not None:
            if self.optimizer == "sgd":
                raise ValueError("betas is for adam and adamax, but the optimizer is sgd")
            if not isinstance(self.betas, Sequence) or len(self.betas) != 2 or 1 in self.betas:
                raise ValueError(f"betas must be two numbers in [0, 1), got {self.betas!r}")
            self.betas = [check_fraction("each of betas", beta) for beta in self.betas]


Config = TypeVar("Config", ReplayArgsConfig, TrainerConfig)

_KNOWN = {
    field.name for kind in (ReplayArgsConfig, TrainerConfig) for field in dataclasses.fields(kind)
}
# The names of the sections in which a nested config may keep each kind's settings.
_SECTIONS = {
    ReplayArgsConfig: ("buffer", "replay_buffer", "replay"),
    TrainerConfig: ("trainer", "training", "train", "optim", "optimization", "collector", "logger"),
}


def read_config(kind: type[Config], cfg: Any, **defaults: Any) -> Config:
    """A checked copy of the settings that a mapping or an object has, and defaults for the rest.

    It may have others, for other uses. One that seems meant for ``kind`` gets a warning.
    """
    if isinstance(cfg, str | bytes | os.PathLike | Sequence | int | float):
        raise TypeError(f"cfg must be a mapping or an object with settings, got {cfg!r}")
    names = [field.name for field in dataclasses.fields(kind)]
    sections = {name: other is kind for other, own in _SECTIONS.items() for name in own}
    given, warnings = find_settings(cfg, names, sections, _KNOWN)
    for warning in warnings:
        callers.warn(warning)
    return kind(**(defaults | given))


def asks_for_priorities(cfg: Any) -> bool:
    sections = dict.fromkeys(_SECTIONS[ReplayArgsConfig], True)
    found, _ = find_settings(cfg, ["prb"], sections, _KNOWN)
    return found.get("prb") is True


def _normalize_counts(config: Any, **minimums: int) -> None:
    """Check counts, which may be written ``1e6``, or None where their type allows it."""
    types = {field.name: field.type for field in dataclasses.fields(config)}
    for name, minimum in minimums.items():
        value = getattr(config, name)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None or types[name] != int | None:
            setattr(config, name, check_count(name, value, minimum))


def _check_flags(config: Any, *names: str) -> None:
    for name in names:
        if (value := getattr(config, name)) not in (True, False):
            raise ValueError(f"{name} must be True or False, got {value!r}")


def _normalize_path(config: Any, name: str) -> None:
    if (value := getattr(config, name)) is not None:
        if not isinstance(value, str | os.PathLike) or value == "":
            raise ValueError(f"{name} must be a path or None, got {value!r}")
        setattr(config, name, os.fspath(value))
