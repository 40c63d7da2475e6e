"""Units that give each anchor other steps of its episode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import permutations
from typing import Any

import numpy as np

from relive.api.parts import setting
from relive.api.units.base import EpisodeUnit
from relive.engine import boundaries
from relive.engine.index import Config
from relive.engine.positions import PAD_KEY, key_of
from relive.pipeline.expanders.windows import SequenceRule, SubgoalRule, WindowRule
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, as_path, describe
from relive.runtime.numbers import whole_number

_LONGEST_SPAN = 2**31  # an episode's length is an int32


class Sequence(EpisodeUnit):
    """Expands each sampled step into a sequence around it, as recurrent networks need.

    The sampled step is the anchor. Its sequence has `burn_in + length + bootstrap` steps, and the
    batch is flat. The `length` steps from the anchor on have `learning_mask` set. Steps that would
    lie outside the episode repeat its nearest one, and have `validity_mask` unset. The info also
    holds `sequence_id`, `step_in_sequence` and `anchor_index`.

    Args:
        length: the steps to learn from, starting at the anchor.
        episode_boundary: what happens at an episode's edge. "pad" repeats the step there; "stop"
            first moves the sequence back to fit its episode; "include_reset" crosses into other
            episodes, though never past a lane, the newest step or a change of writer.
        done_key: the flag that ends an episode, once all agents have it. So do `terminated` and
            `truncated` beside it, and a change of a stored trajectory id. None makes the stored
            steps one episode.
        burn_in: the steps before the anchor, which warm up a hidden state.
        bootstrap: the steps after those to learn from, for the targets.
        dilation: how many stored steps apart two steps of the sequence are.

    Raises:
        ValueError: if `episode_boundary` is unknown, or a number is out of range.

    Examples:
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
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> SequenceRule:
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
        rule = SequenceRule(
            self.length, self.burn_in, self.bootstrap, self.dilation, boundary == "stop"
        )
        if rule.records_per_anchor * self.dilation >= _LONGEST_SPAN:
            raise ValueError("a sequence must span fewer than 2**31 steps")
        return rule

    def _index_config(self) -> Config:
        return boundaries.unit_rule(
            None if self.episode_boundary == "include_reset" else self.done_key
        )


class Window(EpisodeUnit):
    """Reads each listed key at its own offsets from the sampled step, such as a chunk of actions.

    The sampled step is the anchor. The batch size stays that of the anchors, and a listed key gets
    a time dimension after it. A key that is not listed is read at the anchor. An offset past the
    edge of the anchor's episode repeats the step at that edge, and is set in the info under
    `("is_pad", key)`.

    Steps must be stored in order, so a buffer refuses it beside a consuming sampler or a max-value
    writer.

    Args:
        offsets: for each key, a range, list or tensor of steps; negative ones lie before the
            anchor. A key may be nested, and covers all that is under it.
        done_key: the flag that ends an episode, once all agents have it. So do `terminated` and
            `truncated` beside it, and a change of a stored trajectory id. None makes the stored
            steps one episode.

    Raises:
        TypeError: if `offsets` is no mapping, or a key's offsets are not integers.
        ValueError: if it lists no key, a key without offsets, or a key under another.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer
        >>> buffer = TensorDictReplayBuffer(
        ...     storage=LazyTensorStorage(9),
        ...     sampler=SamplerWithoutReplacement(shuffle=False),
        ...     sample_unit=Window({"action": range(3)}, done_key=None),
        ... )
        >>> _ = buffer.extend({"action": torch.arange(3)})
        >>> batch = buffer.sample(2)
        >>> batch["action"]
        tensor([[0, 1, 2],
                [1, 2, 2]])
        >>> batch["is_pad", "action"][1]
        tensor([False, False,  True])
    """

    offsets: Mapping[NestedKey, Iterable[int]] = setting()
    done_key: NestedKey | None = setting()

    def __init__(
        self,
        offsets: Mapping[NestedKey, Iterable[int]],
        done_key: NestedKey | None = ("next", "done"),
    ) -> None:
        self.offsets, self.done_key = offsets, done_key
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> WindowRule:
        if not isinstance(self.offsets, Mapping):
            raise TypeError(f"offsets must map keys to their steps; got {self.offsets!r}")
        paths = [as_path(key) for key in self.offsets.keys()]  # noqa: SIM118  (a TensorDict)
        _check_keys(paths)
        steps = dict(zip(paths, map(_checked_steps, paths, self.offsets.values()), strict=True))
        self._normalize(offsets={key_of(path): each for path, each in steps.items()})
        self._index_config()  # which checks done_key
        return WindowRule(steps)

    def _index_config(self) -> Config:
        return boundaries.unit_rule(self.done_key)


class SubgoalTriplet(EpisodeUnit):
    """Expands each sampled step into four of its episode: state, subgoal, goal and policy goal.

    The batch is flat. Both goals come after the state, and the subgoal is uniform from the state to
    just before the goal. A sampled step at an episode's end is moved one step back. The info holds
    `step_offset` from the state, `anchor_index`, and `validity_mask`, which is unset for an episode
    of one step.

    Args:
        goal_discount: the goal lies a geometric number of steps ahead, with this discount, cut off
            at the episode's end. None draws it uniformly from the later steps.
        policy_goal_discount: the same for the policy goal.
        done_key: the flag that ends an episode, once all agents have it. So do `terminated` and
            `truncated` beside it, and a change of a stored trajectory id.

    Attributes:
        num_records: the records that each sampled step gives, which is 4.

    Raises:
        ValueError: if a discount does not lie between 0 and 1.
    """

    num_records = SubgoalRule.records_per_anchor
    goal_discount: float | None = setting()
    policy_goal_discount: float | None = setting()
    done_key: NestedKey = setting()

    def __init__(
        self,
        *,
        goal_discount: float | None = 0.99,
        policy_goal_discount: float | None = None,
        done_key: NestedKey = ("next", "done"),
    ) -> None:
        self.goal_discount, self.policy_goal_discount = goal_discount, policy_goal_discount
        self.done_key = done_key
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> SubgoalRule:
        for discount in (self.goal_discount, self.policy_goal_discount):
            if discount is not None and not 0 < discount < 1:
                raise ValueError(
                    f"a goal discount must lie between 0 and 1, or be None; got {discount}"
                )
        return SubgoalRule(self.goal_discount, self.policy_goal_discount)

    def _index_config(self) -> Config:
        return boundaries.unit_rule(self.done_key)


def _check_keys(paths: list[Path]) -> None:
    if not paths:
        raise ValueError("offsets must list at least one key")
    for path in paths:
        if path[0] in (INDEX_KEY, PAD_KEY):
            raise ValueError(f"offsets cannot list {describe(path)}, which sampling adds")
    for outer, inner in permutations(paths, 2):
        if inner[: len(outer)] == outer:
            raise ValueError(
                f"offsets lists {describe(inner)}, which {describe(outer)} already covers"
            )


def _checked_steps(path: Path, given: Any) -> tuple[int, ...]:
    name = f"the offsets of {describe(path)}"
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, list | tuple | range):
        raise TypeError(f"{name} must be a range, list or tensor of integers; got {given!r}")
    if not values:
        raise ValueError(f"{name} must have at least one step")
    extremes = (values[0], values[-1]) if isinstance(values, range) else values
    if not all(isinstance(v, int | np.integer) and not isinstance(v, bool) for v in extremes):
        raise TypeError(f"{name} must be integers in one dimension; got {given!r}")
    if max(abs(int(value)) for value in extremes) >= _LONGEST_SPAN:
        raise ValueError(f"{name} must be within 2**31 steps of the anchor")
    return tuple(map(int, values))
