"""States with a later goal and a subgoal in between, for goal-conditioned learners."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from relive.api.parts import setting
from relive.api.units.base import EpisodeUnit, Expansion, Steps, steps_around, windows
from relive.engine.positions import Info
from relive.indexes import boundaries
from relive.indexes.episodes import Episodes
from relive.records.structure import NestedKey


class SubgoalTriplet(EpisodeUnit):
    """Expands each anchor into four steps of its episode: state, subgoal, goal and policy goal.

    The batch is flat. Each goal comes after the state: a geometric number of steps with that
    discount, cut off at the episode's end, or with None a uniform one. The subgoal is uniform
    from the state to just before the goal. An anchor at an episode's end is moved one step back.
    The info holds `step_offset` from the state, `anchor_index`, and `validity_mask`, which is
    unset for an episode of one step.
    """

    num_records = _records_per_anchor = 4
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
        self._configure()

    def _configure(self) -> None:
        for discount in (self.goal_discount, self.policy_goal_discount):
            if discount is not None and not 0 < discount < 1:
                raise ValueError(
                    f"a goal discount must lie between 0 and 1, or be None; got {discount}"
                )

    def _state_config(self) -> dict[str, Any]:
        return boundaries.unit_rule(self.done_key)

    def _within(self, episodes: Episodes, anchors: Tensor, info: Info) -> Expansion:
        before, after = steps_around(episodes, anchors)
        back = (after == 0) & (before > 0)
        room, random = after + back, np.random.default_rng(self._seeds.next())

        def goals(discount: float | None) -> Steps:
            if discount is None:
                steps = random.integers(1, np.maximum(room, 1), endpoint=True)
            else:
                steps = random.geometric(1 - discount, len(room))
            return np.minimum(steps, room)  # type: ignore[no-any-return]

        goal = goals(self.goal_discount)
        subgoal = random.integers(np.maximum(goal, 1))
        offsets = np.stack(
            [np.zeros_like(goal), subgoal, goal, goals(self.policy_goal_discount)], 1
        )
        return windows(
            episodes.ring,
            anchors,
            offsets - back[:, None],
            info,
            step_offset=offsets,
            validity_mask=(room > 0)[:, None],
        )
