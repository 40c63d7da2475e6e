"""A window of steps around each anchor, for recurrent learners."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from relive.api.parts import setting
from relive.api.units.base import EpisodeUnit, Expansion, steps_around, windows
from relive.engine.positions import Info
from relive.indexes import boundaries
from relive.indexes.episodes import Episodes
from relive.records.structure import NestedKey
from relive.runtime.numbers import whole_number


class Sequence(EpisodeUnit):
    """Expands each anchor into `burn_in + length + bootstrap` steps, `dilation` apart.

    The batch is flat. The `length` steps from the anchor on have `learning_mask` set. Steps that
    would lie outside the episode repeat its nearest one, and have `validity_mask` unset. The info
    also holds `sequence_id`, `step_in_sequence` and `anchor_index`.

    Args:
        episode_boundary: "pad" as above; "stop" first moves the window back to fit its episode;
            "include_reset" crosses episodes, though never a lane, the write head or a writer.
        done_key: the flag that ends an episode once all agents have it, as does a change of a
            stored trajectory id. None makes the stored steps one episode.

    >>> import torch
    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> unit = Sequence(3, "stop")
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sample_unit=unit)
    >>> _ = buffer.extend({"x": torch.arange(2), "next": {"done": torch.tensor([False, True])}})
    >>> batch = buffer.sample(1)
    >>> batch["x"], batch["validity_mask"]
    (tensor([0, 1, 1]), tensor([ True,  True, False]))
    """

    length: int = setting()
    episode_boundary: str = setting()
    done_key: NestedKey | None = setting()
    burn_in: int = setting()
    bootstrap: int = setting()
    dilation: int = setting()

    def __init__(
        self,
        length: int,
        episode_boundary: str = "pad",
        done_key: NestedKey | None = ("next", "done"),
        burn_in: int = 0,
        bootstrap: int = 0,
        dilation: int = 1,
    ) -> None:
        self.length, self.episode_boundary, self.done_key = length, episode_boundary, done_key
        self.burn_in, self.bootstrap, self.dilation = burn_in, bootstrap, dilation
        self._configure()

    def _configure(self) -> None:
        if (boundary := self.episode_boundary) not in ("pad", "stop", "include_reset"):
            raise ValueError(
                f"episode_boundary must be pad, stop or include_reset; got {boundary!r}"
            )
        self._normalize(
            length=whole_number("length", self.length),
            burn_in=whole_number("burn_in", self.burn_in, 0),
            bootstrap=whole_number("bootstrap", self.bootstrap, 0),
            dilation=whole_number("dilation", self.dilation),
        )
        self._records_per_anchor = self.burn_in + self.length + self.bootstrap
        if self._records_per_anchor * self.dilation >= 2**31:
            raise ValueError("a sequence must span fewer than 2**31 steps")

    def _state_config(self) -> dict[str, Any]:
        return boundaries.unit_rule(
            None if self.episode_boundary == "include_reset" else self.done_key
        )

    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        before, after = (steps[:, None] for steps in steps_around(episodes, anchors))
        places = np.arange(self._records_per_anchor)
        wanted = (places - self.burn_in) * self.dilation
        if self.episode_boundary == "stop":
            wanted = wanted - np.clip(wanted[-1] - after, 0, before)
        offsets = np.clip(wanted, -before, after)
        return windows(
            episodes.ring,
            anchors,
            offsets,
            info,
            sequence_id=np.arange(len(anchors))[:, None],
            step_in_sequence=places,
            learning_mask=(places >= self.burn_in) & (places < self.burn_in + self.length),
            validity_mask=offsets == wanted,
        )
