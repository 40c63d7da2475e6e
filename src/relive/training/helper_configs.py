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
    """The settings of ``make_replay_buffer``; docs/trainer.md explains each."""

    buffer_size: int = 1_000_000
    prb: bool = False
    buffer_scratch_dir: str | None = None
    buffer_prefetch: int | None = 10
    batch_size: int = 256

    def __post_init__(self) -> None:
        _settle_counts(self, buffer_size=1, buffer_prefetch=0, batch_size=1)
        _check_flags(self, "prb")
        _settle_path(self, "buffer_scratch_dir")


@dataclasses.dataclass
class TrainerConfig:
    """The settings of ``make_trainer``; docs/trainer.md explains each."""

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
        _settle_counts(self, optim_steps_per_batch=1, batch_size=1, sub_traj_len=-1)
        _settle_counts(self, total_frames=1, frames_per_batch=1, frame_skip=1)
        _settle_counts(self, record_frames=1, record_episodes=1, record_interval=1)
        _settle_counts(self, log_interval=0, save_trainer_interval=0)
        _check_flags(self, "clip_grad_norm", "normalize_rewards_online", "noisy", "progress_bar")
        _settle_path(self, "save_trainer_file")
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
    given, complaints = find_settings(cfg, names, sections, _KNOWN)
    for complaint in complaints:
        callers.warn(complaint)
    return kind(**(defaults | given))


def asks_for_priorities(cfg: Any) -> bool:
    sections = dict.fromkeys(_SECTIONS[ReplayArgsConfig], True)
    found, _ = find_settings(cfg, ["prb"], sections, _KNOWN)
    return found.get("prb") is True


def _settle_counts(config: Any, **minimums: int) -> None:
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


def _settle_path(config: Any, name: str) -> None:
    if (value := getattr(config, name)) is not None:
        if not isinstance(value, str | os.PathLike) or value == "":
            raise ValueError(f"{name} must be a path or None, got {value!r}")
        setattr(config, name, os.fspath(value))
