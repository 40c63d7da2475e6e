"""Hooks that act on every n-th call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from relive.training.checks import check_choice, check_count

if TYPE_CHECKING:
    from relive.training.trainer import Trainer

_STAGE_OF_UNIT = {"batches": "post_steps", "optim_steps": "post_optim"}


class PeriodicHook:
    """A hook whose state is the number of times that it was called."""

    _calls = 0

    def state_dict(self) -> dict[str, Any]:
        """Return the hook's place in its interval, for a checkpoint.

        Returns:
            A dict with ``calls``, the number of calls so far.
        """
        return {"calls": self._calls}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the hook's place in its interval.

        Args:
            state_dict: what ``state_dict`` returned.
        """
        self._calls = check_count("calls", state_dict["calls"], minimum=0)


class UpdateWeights(PeriodicHook):
    """A hook that sends the learner's weights to a collector's workers at intervals.

    Args:
        collector: any collector with ``update_policy_weights_``.
        update_weights_interval: batches, or optimizer steps, between updates.
        policy_weights_getter: returns the module or state dict to send. ``None`` sends the current
            weights of the collector's policy.
        interval_unit: what the interval counts: ``"batches"`` or ``"optim_steps"``.

    Raises:
        TypeError: the collector has no ``update_policy_weights_``.
    """

    def __init__(
        self,
        collector: Any,
        update_weights_interval: int = 1,
        policy_weights_getter: Callable[[], Any] | None = None,
        *,
        interval_unit: str = "batches",
    ) -> None:
        if not hasattr(collector, "update_policy_weights_"):
            raise TypeError(f"{type(collector).__name__} has no method update_policy_weights_")
        self.collector = collector
        self.update_weights_interval = check_count(
            "update_weights_interval", update_weights_interval
        )
        self.policy_weights_getter = policy_weights_getter
        self._registered = False
        self.interval_unit = interval_unit

    @property
    def interval_unit(self) -> str:
        """What the interval counts. It can be set until the hook is registered."""
        return self._interval_unit

    @interval_unit.setter
    def interval_unit(self, unit: str) -> None:
        if self._registered:
            raise AttributeError("interval_unit cannot be set once the hook is registered")
        self._interval_unit = check_choice("interval_unit", unit, _STAGE_OF_UNIT)

    def __call__(self) -> None:
        """Count one call, and update the weights if the interval has passed."""
        self._calls += 1
        if self._calls % self.update_weights_interval == 0:
            getter = self.policy_weights_getter
            self.collector.update_policy_weights_(*(() if getter is None else (getter(),)))

    def register(self, trainer: Trainer, name: str = "update_weights") -> None:
        """Add the hook at ``post_steps``, or at ``post_optim`` if it counts optimizer steps.

        Args:
            trainer: the trainer that will call the hook.
            name: labels its count of calls in checkpoints.
        """
        trainer.register_module(name, self)
        trainer.register_op(_STAGE_OF_UNIT[self.interval_unit], self)
        self._registered = True


class ClearCudaCache(PeriodicHook):
    """A hook that hands torch's unused GPU memory back to the driver at intervals.

    Args:
        interval: calls between two calls of ``torch.cuda.empty_cache``.
    """

    def __init__(self, interval: int) -> None:
        self.interval = check_count("interval", interval)

    def __call__(self, *_: object) -> None:
        """Count one call, and empty the cache if the interval has passed.

        Args:
            *_: ignored, so that the hook fits any stage.
        """
        self._calls += 1
        if self._calls % self.interval == 0:
            torch.cuda.empty_cache()

    def register(self, trainer: Trainer, name: str = "clear_cuda_cache") -> None:
        """Add the hook at the stage ``pre_optim_steps``.

        Args:
            trainer: the trainer that will call the hook.
            name: labels its count of calls in checkpoints.
        """
        trainer.register_module(name, self)
        trainer.register_op("pre_optim_steps", self)
