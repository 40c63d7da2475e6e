"""N-step returns, computed when sampled."""

from __future__ import annotations

from collections.abc import Sequence

from relive.api.parts import setting
from relive.api.units.base import EpisodeUnit
from relive.engine import boundaries
from relive.engine.index import Config
from relive.pipeline.expanders.n_step import NStepRule
from relive.records.structure import NestedKey, Path, as_path
from relive.runtime.numbers import whole_number

_MOST_STEPS = 10_000


class NStep(EpisodeUnit):
    """Turns each sampled step into a transition over up to `n` steps of its episode.

    All under "next" is that of the last step taken, except that its reward is the discounted sum.
    `steps_to_next_obs` counts the steps, and `gamma` is the discount to that power, so the target
    is `reward + gamma * ~terminated * value(next observation)`. Fewer steps are taken at the end of
    an episode or of what is written. Both entries have the batch's shape, so beside rewards of
    shape `[batch, 1]` use `gamma[:, None]`. Returns and `gamma` are float32, or float64 if the
    rewards are.

    Where each agent has its own flags, its return stops at the first that is set, and its entries
    under "next" are those of that step. Its own `gamma` and `steps_to_next_obs` lie beside them.

    The keys below are under "next", whether or not they start with it.

    Args:
        n: the most steps of a transition, up to 10,000.
        gamma: the discount for each step, from 0 to 1.
        reward_key: the entry to sum. None means "reward".
        reward_keys: several entries, each summed on its own, in place of `reward_key`.
        done_key: the flag that ends an episode. None means "done". So do `terminated` and
            `truncated` beside it, and the usual flags of a reward's group and of enclosing ones.
        done_keys: further flags that end an episode, if they are stored.

    Raises:
        ValueError: if `n` or `gamma` is out of range, or both `reward_key` and `reward_keys` are
            given.

    Examples:
        >>> import torch
        >>> from relive import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer
        >>> buffer = TensorDictReplayBuffer(
        ...     storage=LazyTensorStorage(9),
        ...     sampler=SamplerWithoutReplacement(shuffle=False),
        ...     sample_unit=NStep(2, gamma=0.5),
        ... )
        >>> _ = buffer.extend({"next": {"reward": torch.ones(3), "done": torch.zeros(3) > 0}})
        >>> batch = buffer.sample(3)
        >>> batch["next", "reward"], batch["gamma"]
        (tensor([1.5000, 1.5000, 1.0000]), tensor([0.2500, 0.2500, 0.5000]))
    """

    n: int = setting()
    gamma: float = setting()
    reward_key: NestedKey | None = setting(replaces="reward_keys")
    reward_keys: Sequence[NestedKey] | None = setting(replaces="reward_key")
    done_key: NestedKey | None = setting()
    done_keys: Sequence[NestedKey] | None = setting()

    def __init__(
        self,
        n: int,
        gamma: float,
        *,
        reward_key: NestedKey | None = None,
        reward_keys: Sequence[NestedKey] | None = None,
        done_key: NestedKey | None = None,
        done_keys: Sequence[NestedKey] | None = None,
    ) -> None:
        self.n, self.gamma = n, gamma
        self.reward_key, self.reward_keys = reward_key, reward_keys
        self.done_key, self.done_keys = done_key, done_keys
        self._core_settings = self._make_core_settings()

    def _make_core_settings(self) -> NStepRule:
        self._normalize(n=whole_number("n", self.n), gamma=float(self.gamma))
        if not 0 <= self.gamma <= 1 or self.n > _MOST_STEPS:
            raise ValueError(
                f"gamma must be from 0 to 1, and n at most {_MOST_STEPS}; "
                f"got {self.gamma}, {self.n}"
            )
        if self.reward_keys is not None and (self.reward_key is not None or not self.reward_keys):
            raise ValueError("give reward_key, or else at least one key in reward_keys")
        rewards = _under_next(self.reward_keys or [self.reward_key or "reward"])
        (done,) = _under_next([self.done_key or "done"])
        own = [boundaries.sibling(path, "done") for path in rewards if len(path) > 2]
        around = (path for flag in (done, *own) for path in boundaries.flags_around(flag))
        flags = _under_next([*around, *_under_next(self.done_keys or [])])
        return NStepRule(self.n, self.gamma, rewards, done, flags)

    def _index_config(self) -> Config:
        rule: NStepRule = self._core_settings
        return boundaries.unit_rule(rule.done) | {"ends": [*map(list, rule.flags)]}


def _under_next(keys: Sequence[NestedKey]) -> list[Path]:
    paths = map(as_path, [keys] if isinstance(keys, str) else keys)
    return list(dict.fromkeys(path if path[0] == "next" else ("next", *path) for path in paths))
