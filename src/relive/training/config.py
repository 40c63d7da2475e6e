"""The settings that every run has, and ``key=value`` overrides of a config dataclass."""

import dataclasses
import decimal
import os
import reprlib
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from relive.training.checks import check_choice, check_count
from relive.training.stepping import Env

_LARGEST_INTEGER = 2**63 - 1
# These leave learning alone. The schedules span total_frames, so that is not one of them.
_FREE_ON_RESUME = (
    "eval_interval",
    "eval_episodes",
    "eval_max_steps",
    "checkpoint_interval",
    "threads",
)


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Each algorithm's config extends this one. ``docs/training.md`` explains the keys."""

    seed: int = 0
    total_frames: int = 50_000
    eval_interval: int = 2_500
    eval_episodes: int = 20
    eval_max_steps: int = 2_000
    checkpoint_interval: int = 10_000
    threads: int = 1

    @classmethod
    def defaults_for(cls, env: Env) -> dict[str, Any]:
        """The defaults that differ for this kind of environment."""
        return {}

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0)
        for name in ("total_frames", *_FREE_ON_RESUME):
            check_count(name, getattr(self, name))
        cpus = os.cpu_count() or 1
        if self.threads > cpus:
            raise ValueError(f"threads must be at most the {cpus} CPUs here, got {self.threads}")


Config = TypeVar("Config", bound=RunConfig)


def parse_config(
    config_class: type[Config], defaults: Mapping[str, Any], texts: Mapping[str, str]
) -> Config:
    """The class's defaults, under ``defaults``, under the settings in ``texts``."""
    types = typing.get_type_hints(config_class)
    types = {field.name: types[field.name] for field in dataclasses.fields(config_class)}
    values = dict(defaults)
    for key, text in texts.items():
        parse, expected = _PARSERS[types[check_choice("key", key, types)]]
        try:
            values[key] = parse(text.strip())
        except (ValueError, ArithmeticError):
            raise ValueError(f"{key} must be {expected}, got {reprlib.repr(text)}") from None
    return config_class(**values)


def check_resumable(saved: RunConfig, wanted: RunConfig) -> None:
    for key, value in dataclasses.asdict(saved).items():
        if getattr(wanted, key) != value and key not in _FREE_ON_RESUME:
            raise ValueError(
                f"the run has {key}={value}; a resume can change only {', '.join(_FREE_ON_RESUME)}"
            )


def _parse_integer(text: str) -> int:
    number = decimal.Decimal(text)  # reads 1e6 like a float, but never rounds
    if abs(number) > _LARGEST_INTEGER or number != number.to_integral_value():
        raise ValueError(text)
    return int(number)


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "yes", "on", "1")


def _parse_integers(text: str) -> tuple[int, ...]:
    if text in ("[]", "()"):
        return ()
    return tuple(_parse_integer(item) for item in text.strip("[]()").rstrip(",").split(","))


_PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (_parse_integer, "a 64-bit integer"),
    float: (float, "a number"),
    bool: (_parse_boolean, "true or false"),
    str: (str, "text"),
    tuple[int, ...]: (_parse_integers, "a list of integers, such as 64,64"),
}
