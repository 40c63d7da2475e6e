"""Metrics of the collected batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase

from relive.training.checks import check_choice, check_count
from relive.training.keys import REWARD, Key, check_key, count_steps, metric_name, read_unpadded

if TYPE_CHECKING:
    from relive.training.trainer import Trainer


class LogScalar:
    """A hook that logs the mean, sum, minimum or maximum of one key of each collected batch.

    Args:
        key: the key to read; by default the reward.
        logname: the metric's name. ``None`` uses the key, with ``_`` between its parts.
        log_pbar: whether to show the metrics on the progress bar too.
        include_std: whether to log the standard deviation too, as ``<logname>_std``.
        reduction: ``"mean"``, ``"sum"``, ``"min"`` or ``"max"``.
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
        """Reduce the key over a batch's steps.

        Args:
            batch: the collected steps. Padding is left out.

        Returns:
            The metrics by name, and ``log_pbar``.

        Raises:
            KeyError: the batch lacks the key.
        """
        values = read_unpadded(batch, self.key)
        metrics = {self.logname: getattr(values, self.reduction)().item()}
        if self.include_std:
            metrics[f"{self.logname}_std"] = values.std().item() if values.numel() > 1 else 0.0
        return {**metrics, "log_pbar": self.log_pbar}

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        """Add the hook at the stage ``pre_steps_log``.

        Args:
            trainer: the trainer that will call the hook.
            name: unused, since this hook has no state to save.
        """
        trainer.register_op("pre_steps_log", self)


class CountFramesLog:
    """A hook that logs ``n_frames``, the number of frames collected so far.

    Args:
        frame_skip: frames that one collected step stands for.
        log_pbar: whether to show the count on the progress bar too.

    Attributes:
        frame_count: the count so far.
    """

    def __init__(self, frame_skip: int = 1, log_pbar: bool = False) -> None:
        self.frame_skip = check_count("frame_skip", frame_skip)
        self.log_pbar = log_pbar
        self.frame_count = 0

    def __call__(self, batch: TensorDictBase) -> dict[str, float]:
        """Add a batch's frames to the count.

        Args:
            batch: the collected steps. Padding is not counted.

        Returns:
            ``n_frames`` and ``log_pbar``.
        """
        self.frame_count += count_steps(batch) * self.frame_skip
        return {"n_frames": self.frame_count, "log_pbar": self.log_pbar}

    def state_dict(self) -> dict[str, Any]:
        """Return the count, for a checkpoint.

        Returns:
            A dict with ``frame_count``.
        """
        return {"frame_count": self.frame_count}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the count.

        Args:
            state_dict: what ``state_dict`` returned.
        """
        self.frame_count = check_count("frame_count", state_dict["frame_count"], minimum=0)

    def register(self, trainer: Trainer, name: str = "count_frames_log") -> None:
        """Add the hook at the stage ``pre_steps_log``.

        Args:
            trainer: the trainer that will call the hook.
            name: labels the count in checkpoints.
        """
        trainer.register_module(name, self)
        trainer.register_op("pre_steps_log", self)
