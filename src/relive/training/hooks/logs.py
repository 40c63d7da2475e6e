"""Metrics of the collected batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase

from relive.training.checks import check_choice, check_count
from relive.training.keys import MASK, REWARD, Key, check_key, count_steps, metric_name, read_key

if TYPE_CHECKING:
    from relive.training.trainer import Trainer


class LogScalar:
    """Logs the mean, sum, min or max of one key of the collected batch.

    Args:
        logname: the metric's name; by default the key, with ``_`` between its parts.
        include_std: also log the standard deviation, as ``<logname>_std``.
    """

    def __init__(
        self,
        key: Key = REWARD,
        logname: str | None = None,
        log_pbar: bool = False,
        include_std: bool = True,
        reduction: str = "mean",
    ) -> None:
        self.key = check_key("key", key)
        self.logname = logname or metric_name(self.key)
        self.log_pbar = log_pbar
        self.include_std = include_std
        self.reduction = check_choice("reduction", reduction, ("mean", "sum", "min", "max"))

    def __call__(self, batch: TensorDictBase) -> dict[str, float]:
        values = read_key(batch, self.key).cpu().double()
        if (real := batch.get(MASK, None)) is not None:
            values = values[real.cpu()]
        metrics = {self.logname: getattr(values, self.reduction)().item()}
        if self.include_std:
            metrics[f"{self.logname}_std"] = values.std().item() if values.numel() > 1 else 0.0
        return {**metrics, "log_pbar": self.log_pbar}

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        trainer.register_op("pre_steps_log", self)


class CountFramesLog:
    """Logs ``n_frames``: the steps collected so far, times ``frame_skip``."""

    def __init__(self, frame_skip: int = 1, log_pbar: bool = False) -> None:
        self.frame_skip = check_count("frame_skip", frame_skip)
        self.log_pbar = log_pbar
        self.frame_count = 0

    def __call__(self, batch: TensorDictBase) -> dict[str, float]:
        self.frame_count += count_steps(batch) * self.frame_skip
        return {"n_frames": self.frame_count, "log_pbar": self.log_pbar}

    def state_dict(self) -> dict[str, Any]:
        return {"frame_count": self.frame_count}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.frame_count = check_count("frame_count", state_dict["frame_count"], minimum=0)

    def register(self, trainer: Trainer, name: str = "count_frames_log") -> None:
        trainer.register_module(name, self)
        trainer.register_op("pre_steps_log", self)
