"""The steps of one episode, as a query returns them."""

from __future__ import annotations

from typing import Any

from relive.engine.structure import NestedKey, Path, as_path, describe, is_key, lookup


def places_of(key: NestedKey) -> list[Path]:
    """Where a query looks for an entry: a plain name may also be under "next"."""
    return [(key,), ("next", key)] if isinstance(key, str) else [as_path(key)]


class Trajectory:
    """Consecutive steps, in `data`. An attribute is an entry, or else that entry under "next".

    >>> import torch
    >>> from tensordict import TensorDict
    >>> trajectory = Trajectory(TensorDict({("next", "reward"): torch.ones(3, 1)}, [3]))
    >>> trajectory.length, trajectory[1:].total_reward
    (3, tensor(2.))
    """

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def length(self) -> int:
        return len(self)

    @property
    def total_reward(self) -> Any:
        return self._entry("reward").sum()

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        """The entry at a key, or some of the steps."""
        return self.data[index] if is_key(index) else Trajectory(self.data[index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        return self._entry(name, AttributeError)

    def __repr__(self) -> str:
        return f"Trajectory(batch_size={[*self.data.shape]}, keys={sorted(self.data.keys())})"

    def _entry(self, key: NestedKey, missing: type[Exception] = KeyError) -> Any:
        for path in places_of(key):
            if (value := lookup(self.data, path)) is not None:
                return value
        raise missing(f"the trajectory has no {' or '.join(map(describe, places_of(key)))}")
