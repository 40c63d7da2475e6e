"""Steps as Minari and D4RL see them: observations, an action, a reward, and how it ended."""

from __future__ import annotations

import numpy as np

from relive.datasets.export.columns import Array
from relive.datasets.export.keys import FLAGS, check_names, collector_key
from relive.datasets.export.steps import Piece, Steps
from relive.datasets.formats.columns import REWARD
from relive.records.structure import Path, describe


class Transitions:
    """Sorts the keys. Each dict gives, for a key of the collector's layout, that of the steps."""

    def __init__(self, steps: Steps) -> None:
        check_names((path, collector_key(path)) for path in steps.columns)
        self._warn, left = steps.warn, {collector_key(path): path for path in steps.columns}

        def take(keys: list[Path]) -> dict[Path, Path]:
            return {key: left.pop(key) for key in keys if key in left}

        self.observations = take([key for key, path in left.items() if path in steps.observations])
        self.next_observations = take([("next", *key) for key in self.observations])
        self.actions = take([key for key in left if key[0] == "action"])
        self.reward = left.pop(REWARD, None)
        self.flags = take([("next", flag) for flag in FLAGS])
        self.others = left
        for path in self.flags.values():
            if (column := steps.columns[path]).size != 1 or column.is_text:
                raise ValueError(
                    f"the format has one flag a step, and {describe(path)} is {column}"
                )
        if [*self.flags] == [("next", "done")]:
            done = describe(self.flags["next", "done"])
            steps.warn(f"{done} is written as a termination; nothing says which were time limits")

    def under(self, group: str, key: Path) -> Path:
        """The place of an observation or an action in its group. A lone one is the group."""
        if group == "actions":
            return (group, *key[1:])
        return (group,) if [*self.observations] == [("observation",)] else (group, *key)

    def ends(self, piece: Piece) -> tuple[Array, Array]:
        """Terminations and time limits. An episode that just stops has met a time limit."""
        count, stored = piece.stop - piece.start, self.flags.get
        done, terminated, truncated = (
            np.zeros(count, bool) if path is None else piece.values[path].reshape(count) != 0
            for path in (stored(("next", flag)) for flag in FLAGS)
        )
        if ("next", "terminated") not in self.flags:
            terminated = done & ~truncated
        early = slice(count - piece.is_last)
        if (done | terminated | truncated)[early].any():
            names = ", ".join(map(describe, self.flags.values()))
            self._warn(f"{names} is set before an episode's last step, and kept only at that one")
            terminated[early] = truncated[early] = False
        truncated[-1] |= piece.is_last and not terminated[-1]
        return terminated, truncated
