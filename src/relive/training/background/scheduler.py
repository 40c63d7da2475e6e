"""Counts the frames that background workers were assigned and have collected."""

from collections import deque
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_count, check_total_frames
from relive.training.collecting.columns import Columns, as_batch
from relive.training.collecting.seeding import root_seed

# A worker's message about one batch: its rewards and end flags. They are NumPy arrays, since
# torch would send each tensor through a shared-memory file of its own.
Report: TypeAlias = dict[str, Any]

STEPS = "steps"  # the entry in which a worker with no buffer sends its whole batch
_REPORTED = ("reward", "done", "terminated", "truncated")
_MAX_UNREAD = 4096  # a learner that never iterates must not fill its memory with reports


def report_of(batch: TensorDictBase) -> Report:
    """A copy, since a postproc may go on to change the batch in place."""
    return {name: batch.get(("next", name)).numpy().copy() for name in _REPORTED}


def summary_batch(report: Report) -> TensorDictBase:
    """The rewards and end flags of a batch, in its shape."""
    columns: Columns = {("next", name): values.copy() for name, values in report.items()}
    return as_batch(columns, report["done"].shape[:-1])


class BatchScheduler:
    """Hands out the run's frames a batch at a time, so a slow worker holds up no other.

    Attributes:
        written: the frames that workers have reported.
        in_flight: the number of batches assigned and not yet reported.
        unread: the reports that the learner has yet to take, oldest first.
    """

    def __init__(self, frames_per_batch: int, total_frames: int, seed: int | None) -> None:
        self.frames_per_batch = check_count("frames_per_batch", frames_per_batch)
        self.total_frames = check_total_frames(total_frames)
        self.seed = root_seed(seed)
        self.written = self.in_flight = self._assigned = 0
        self.unread: deque[Report] = deque()
        self._requeued: list[int] = []

    @property
    def complete(self) -> bool:
        return 0 <= self.total_frames <= self.written

    def can_assign(self, max_ahead: int | None) -> bool:
        if 0 <= self.total_frames <= self._assigned and not self._requeued:
            return False
        return max_ahead is None or self.in_flight + len(self.unread) < max_ahead

    def assign(self, max_ahead: int | None) -> int | None:
        """The frame at which the next batch starts, or None if there is none to collect now."""
        if not self.can_assign(max_ahead):
            return None
        self.in_flight += 1
        if self._requeued:
            return self._requeued.pop()
        first_frame = self._assigned
        self._assigned += self.frames_per_batch
        return first_frame

    def requeue(self, first_frame: int) -> None:
        """Assign this batch again, since its worker died."""
        self.in_flight -= 1
        self._requeued.append(first_frame)

    def record(self, report: Report) -> None:
        self.in_flight -= 1
        self.written += report["done"].size
        self.unread.append(report)
        if len(self.unread) > _MAX_UNREAD and STEPS not in report:
            self.unread.popleft()

    def state_dict(self) -> dict[str, Any]:
        """Steps that exist only in unread reports are not saved, so they count as uncollected."""
        summaries = [report for report in self.unread if STEPS not in report]
        unsaved = sum(report["done"].size for report in self.unread if STEPS in report)
        unread = [
            {name: torch.tensor(report[name], device="cpu") for name in _REPORTED}
            for report in summaries
        ]
        return {"collected_frames": self.written - unsaved, "seed": self.seed, "unread": unread}

    def resumed(self, state: Mapping[str, Any]) -> "BatchScheduler":
        """A scheduler for the rest of the run. It accepts a ``Collector``'s state too."""
        scheduler = BatchScheduler(self.frames_per_batch, self.total_frames, state["seed"])
        frames = check_count("collected_frames", state["collected_frames"], minimum=0)
        scheduler.written = scheduler._assigned = frames
        for saved in state.get("unread", ()):
            scheduler.unread.append({name: saved[name].numpy().copy() for name in _REPORTED})
        return scheduler
