"""Hooks that do a chore once in so many batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from relive.training.checks import check_choice, check_count

if TYPE_CHECKING:
    from relive.training.trainer import Trainer

_STAGE_OF_UNIT = {"batches": "post_steps", "optim_steps": "post_optim"}


class CountsCalls:
    """A hook whose state is the number of times that it was called."""

    _calls = 0

    def state_dict(self) -> dict[str, Any]:
        return {"calls": self._calls}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._calls = check_count("calls", state_dict["calls"], minimum=0)


class UpdateWeights(CountsCalls):
    """Calls ``collector.update_policy_weights_`` once in ``update_weights_interval`` batches.

    Args:
        policy_weights_getter: returns the weights to send; by default the collector's policy's.
        interval_unit: ``"batches"``, or ``"optim_steps"`` to count those instead.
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
        return self._interval_unit

    @interval_unit.setter
    def interval_unit(self, unit: str) -> None:
        if self._registered:
            raise AttributeError("interval_unit cannot be set once the hook is registered")
        self._interval_unit = check_choice("interval_unit", unit, _STAGE_OF_UNIT)

    def __call__(self) -> None:
        self._calls += 1
        if self._calls % self.update_weights_interval == 0:
            getter = self.policy_weights_getter
            self.collector.update_policy_weights_(*(() if getter is None else (getter(),)))

    def register(self, trainer: Trainer, name: str = "update_weights") -> None:
        trainer.register_module(name, self)
        trainer.register_op(_STAGE_OF_UNIT[self.interval_unit], self)
        self._registered = True


class ClearCudaCache(CountsCalls):
    """Hands torch's unused GPU memory back to the driver, once in ``interval`` calls."""

    def __init__(self, interval: int) -> None:
        self.interval = check_count("interval", interval)

    def __call__(self, *_: object) -> None:
        self._calls += 1
        if self._calls % self.interval == 0:
            torch.cuda.empty_cache()

    def register(self, trainer: Trainer, name: str = "clear_cuda_cache") -> None:
        trainer.register_module(name, self)
        trainer.register_op("pre_optim_steps", self)
