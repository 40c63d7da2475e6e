"""Schedules for a sampler's `alpha` or `beta`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from relive.api.arguments import alias_of
from relive.runtime.interrupts import all_or_none, contextmanager
from relive.runtime.numbers import whole_number


class ParameterScheduler(ABC):
    """The base class of schedules, which set an attribute of a sampler at each `step`.

    A subclass implements `_step`, which returns the value after `self._step_cnt` steps.

    Args:
        obj: the sampler, or a buffer whose sampler is meant.
        param_name: the attribute to set, such as "alpha" or "beta".
        min_value: the lowest value that is set. None means no limit.
        max_value: the highest value that is set. None means no limit.

    Attributes:
        sampler: the object whose attribute is set.
        initial_val: the attribute's value when the scheduler was made.

    Raises:
        ValueError: if the sampler has no such attribute, or `min_value` is above `max_value`.
    """

    def __init__(
        self,
        obj: object,
        param_name: str,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        self.sampler = getattr(obj, "sampler", obj)
        if not hasattr(self.sampler, param_name):
            raise ValueError(f"{type(self.sampler).__name__} has no attribute {param_name!r}")
        self.param_name = param_name
        self.min_value = -math.inf if min_value is None else min_value
        self.max_value = math.inf if max_value is None else max_value
        if not self.min_value <= self.max_value:
            raise ValueError(f"min_value {min_value} is above max_value {max_value}")
        self.initial_val = self._current()
        self._step_cnt = 0

    def step(self) -> None:
        """Advance by one step, and set the attribute. If that raises, nothing has changed."""
        with _all_or_none([self]):
            self._step_cnt += 1
            value = min(max(self._step(), self.min_value), self.max_value)
            setattr(self.sampler, self.param_name, value)

    def state_dict(self) -> dict[str, Any]:
        """Copy the schedule's progress. The attribute itself is saved with its sampler.

        Returns:
            The initial value and the number of steps so far.
        """
        return {"initial_value": self.initial_val, "steps": self._step_cnt}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from saved progress. The attribute is set at the next `step`.

        Args:
            state_dict: what `state_dict` returned.
        """
        self.initial_val, self._step_cnt = state_dict["initial_value"], state_dict["steps"]

    def _current(self) -> float:
        return float(getattr(self.sampler, self.param_name))

    @abstractmethod
    def _step(self) -> float:
        """The value after `_step_cnt` steps."""


class LinearScheduler(ParameterScheduler):
    """Moves an attribute of a sampler to `final_value` in equal steps, and keeps it there.

    Args:
        obj: the sampler, or a buffer whose sampler is meant.
        param_name: the attribute to set, such as "alpha" or "beta".
        final_value: the value at which it ends.
        num_steps: how many calls to `step` it takes to get there.

    Raises:
        ValueError: if the sampler has no such attribute.

    Examples:
        >>> from relive import PrioritizedSampler
        >>> sampler = PrioritizedSampler(10, alpha=0.6, beta=0.5)
        >>> scheduler = LinearScheduler(sampler, "beta", final_value=1.0, num_steps=2)
        >>> scheduler.step()
        >>> sampler.beta
        0.75
    """

    final_val = alias_of("final_value")

    def __init__(self, obj: object, param_name: str, final_value: float, num_steps: int) -> None:
        super().__init__(obj, param_name)
        self.final_value = float(final_value)
        self.num_steps = whole_number("num_steps", num_steps)

    def _step(self) -> float:
        done = min(self._step_cnt / self.num_steps, 1.0)
        return (1 - done) * self.initial_val + done * self.final_value


class LambdaScheduler(ParameterScheduler):
    """Sets an attribute of a sampler to its initial value times a function of the steps so far.

    Args:
        obj: the sampler, or a buffer whose sampler is meant.
        param_name: the attribute to set, such as "alpha" or "beta".
        lambda_fn: gives the factor from the number of steps, which is 1 at the first `step`.
        min_value: the lowest value that is set. None means no limit.
        max_value: the highest value that is set. None means no limit.

    Raises:
        ValueError: if the sampler has no such attribute, or `min_value` is above `max_value`.
    """

    def __init__(
        self,
        obj: object,
        param_name: str,
        lambda_fn: Callable[[int], float],
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(obj, param_name, min_value, max_value)
        self.lambda_fn = lambda_fn

    def _step(self) -> float:
        return self.initial_val * self.lambda_fn(self._step_cnt)


class StepScheduler(ParameterScheduler):
    """Changes an attribute of a sampler by `gamma` at regular intervals.

    Args:
        obj: the sampler, or a buffer whose sampler is meant.
        param_name: the attribute to set, such as "alpha" or "beta".
        gamma: the factor by which it changes, or the increment.
        n_steps: how many calls to `step` lie between two changes.
        mode: "multiplicative" multiplies by `gamma`, and "additive" adds it.
        min_value: the lowest value that is set. None means no limit.
        max_value: the highest value that is set. None means no limit.

    Raises:
        ValueError: if the sampler has no such attribute, `mode` is unknown, or `min_value` is above
            `max_value`.
    """

    def __init__(
        self,
        obj: object,
        param_name: str,
        gamma: float = 0.9,
        n_steps: int = 1,
        mode: str = "multiplicative",
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(obj, param_name, min_value, max_value)
        self.gamma = gamma
        self.n_steps = whole_number("n_steps", n_steps)
        self.mode = mode

    @property
    def mode(self) -> str:
        """How `gamma` is applied: "multiplicative" or "additive". It can be set."""
        return str(vars(self)["mode"])

    @mode.setter
    def mode(self, mode: str) -> None:
        if mode not in ("multiplicative", "additive"):
            raise ValueError(f"mode must be 'multiplicative' or 'additive'; got {mode!r}")
        vars(self)["mode"] = mode

    def _step(self) -> float:
        value = self._current()
        if self._step_cnt % self.n_steps:
            return value
        return value + self.gamma if self.mode == "additive" else value * self.gamma


class SchedulerList:
    """Steps and saves several schedulers together.

    Args:
        schedulers: one scheduler, or several, which are stepped in their order.
    """

    def __init__(self, schedulers: ParameterScheduler | Iterable[ParameterScheduler]) -> None:
        self.schedulers = (
            [schedulers] if isinstance(schedulers, ParameterScheduler) else [*schedulers]
        )

    def append(self, scheduler: ParameterScheduler) -> None:
        """Add a scheduler at the end.

        Args:
            scheduler: the one to step with the others from now on.
        """
        self.schedulers.append(scheduler)

    def step(self) -> None:
        """Step every scheduler. If one raises, none has changed."""
        with _all_or_none(self.schedulers):
            for scheduler in self.schedulers:
                scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        """Copy the progress of every scheduler.

        Returns:
            Their states, as a list under "schedulers".
        """
        return {"schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from saved progress. If that raises, no scheduler has changed.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if it is that of another number of schedulers.
        """
        with _all_or_none(self.schedulers):
            for scheduler, saved in zip(self.schedulers, state_dict["schedulers"], strict=True):
                scheduler.load_state_dict(saved)


@contextmanager
def _all_or_none(schedulers: Iterable[object]) -> Iterator[None]:
    """If the block raises, puts the schedulers and what they set back as they were."""
    with all_or_none() as outcome:
        for each in schedulers:
            if isinstance(each, ParameterScheduler):
                outcome.keep_attributes(each)
                sampler, name = each.sampler, each.param_name
                outcome.if_failed(_put_back, sampler, name, float(getattr(sampler, name)))
        yield


def _put_back(sampler: object, name: str, value: float) -> None:
    if getattr(sampler, name) != value:
        setattr(sampler, name, value)
