"""Errors that show only in values on the device, and so are raised by a later call."""

from __future__ import annotations

from typing import overload

import torch
from torch import Tensor

from relive.device.edits import new_state


class Check:
    """Remembers whether a condition has ever failed."""

    def __init__(self, error: type[Exception], message: str, device: torch.device) -> None:
        self.error, self.message = error, message
        self.passed = new_state((), torch.bool, device, True)

    def __call__(self, ok: Tensor) -> Tensor:
        """Note `ok`, one boolean, and return it."""
        self.passed.logical_and_(ok)
        return ok


class Faults:
    """The checks of one storage. A call that fails one changes nothing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._checks: list[Check] = []
        self.priority = self.add(
            ValueError,
            "was ignored: a priority must be finite and not negative, also when raised to alpha",
        )
        self.index = self.add(IndexError, "was ignored: an index was outside the stored records")
        self.record = self._no_batch("it was empty")
        self.minimum = self._no_batch("it held fewer records than min_size")
        self.mass = self._no_batch("it was empty, or no record had a priority above zero")
        self.episode = self._no_batch("it was empty, or no episode was long enough for a slice")

    def add(self, error: type[Exception], outcome: str) -> Check:
        check = Check(error, f"an earlier call to this resident buffer {outcome}", self._device)
        self._checks.append(check)
        return check

    def report(self) -> None:
        """Wait for the device, and raise what has failed since the last time."""
        if failed := self.take():
            raise failed[0].error("; also, ".join(check.message for check in failed))

    def take(self) -> list[Check]:
        """Wait for the device. The checks that have failed, which then count as passed again."""
        passed = torch.stack([check.passed for check in self._checks]).tolist()
        failed = [check for check, ok in zip(self._checks, passed, strict=True) if not ok]
        for check in failed:
            check.passed.fill_(True)
        return failed

    def _no_batch(self, cause: str) -> Check:
        return self.add(RuntimeError, f"gave a batch of zeros, with index -1: {cause}")


@overload
def both(ok: Tensor, also: Tensor | None) -> Tensor: ...
@overload
def both(ok: Tensor | None, also: Tensor | None) -> Tensor | None: ...
def both(ok: Tensor | None, also: Tensor | None) -> Tensor | None:
    """Two outcomes as one. None stands for what needed no check."""
    return also if ok is None else ok if also is None else ok & also
