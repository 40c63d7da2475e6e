"""The settings that every algorithm has. Each setting's type carries its check."""

import dataclasses
import functools
import math
import typing
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from relive.training.algorithms.observations import has_images
from relive.training.checks import check_count, check_fraction, check_not_negative, check_positive
from relive.training.collecting.stepping import Env


def _check_counts(name: str, counts: tuple[int, ...]) -> None:
    for count in counts:
        check_count(f"each of {name}", count)


Count = Annotated[int, check_count]
CountOrZero = Annotated[int, functools.partial(check_count, minimum=0)]
Counts = Annotated[tuple[int, ...], _check_counts]
Fraction = Annotated[float, check_fraction]
Positive = Annotated[float, check_positive]
NotNegative = Annotated[float, check_not_negative]


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Each algorithm's config extends this one. ``command/help.py`` explains the keys."""

    image_defaults: ClassVar[Mapping[str, Any]] = {}
    policy_keys: ClassVar[tuple[str, ...]] = ("hidden_sizes",)  # arguments of `make_policy`

    seed: CountOrZero = 0
    total_frames: Count = 50_000
    eval_interval: Count = 2_500
    eval_episodes: Count = 20
    eval_max_steps: Count = 2_000
    checkpoint_interval: Count = 10_000
    tensorboard: bool = False
    num_envs: Count = 1
    async_envs: bool = False
    device: str = "cpu"
    threads: Count = 1
    frames_per_batch: Count = 250
    batch_size: Count = 64
    hidden_sizes: Counts = (64, 64)
    lr: Positive = 2e-3
    anneal_lr: bool = True
    clip_norm: NotNegative = 0.0
    gamma: Fraction = 0.99

    def __post_init__(self) -> None:
        for name, hint in typing.get_type_hints(type(self), include_extras=True).items():
            for check in getattr(hint, "__metadata__", ()):
                check(name, getattr(self, name))
        # Environments step together, so frames come in multiples of their number.
        for name in ("total_frames", "frames_per_batch"):
            frames = getattr(self, name)
            object.__setattr__(self, name, frames + -frames % self.num_envs)

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        """The defaults that differ for this kind of environment."""
        return dict(cls.image_defaults) if has_images(env) else {}

    def idle_keys(self) -> dict[str, str]:
        """The keys that have no effect, each with the setting that is the cause."""
        return {}

    @property
    def batches(self) -> int:
        return math.ceil(self.total_frames / self.frames_per_batch)
