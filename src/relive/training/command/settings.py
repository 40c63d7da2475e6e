"""Turns the text of ``key=value`` settings into an algorithm's config."""

import dataclasses
import decimal
import reprlib
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from relive.training.algorithms.config import RunConfig

_LARGEST_INTEGER = 2**63 - 1
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# These leave learning alone.
_FREE_ON_RESUME = (
    "eval_interval",
    "eval_episodes",
    "eval_max_steps",
    "checkpoint_interval",
    "tensorboard",
    "async_envs",
    "device",
    "threads",
)


Config = TypeVar("Config", bound=RunConfig)


def parse_config(
    config_class: type[Config], defaults: Mapping[str, Any], texts: Mapping[str, str]
) -> Config:
    """The class's defaults, under ``defaults``, under those of ``texts`` that it has."""
    types, values = typing.get_type_hints(config_class), dict(defaults)
    for field in dataclasses.fields(config_class):
        if field.name in texts:
            values[field.name] = parse_value(field.name, types[field.name], texts[field.name])
    return config_class(**values)


def parse_value(key: str, kind: Any, text: str) -> Any:
    parse, expected = _PARSERS[kind]
    try:
        return parse(text.strip())
    except (ValueError, ArithmeticError):
        raise ValueError(f"{key} must be {expected}, got {reprlib.repr(text)}") from None


def check_resumable(saved: RunConfig, wanted: RunConfig) -> None:
    for key, before in dataclasses.asdict(saved).items():
        after = getattr(wanted, key)
        is_extension = key == "total_frames" and after > before
        if after != before and key not in _FREE_ON_RESUME and not is_extension:
            raise ValueError(
                f"the run has {key}={before}; a resume can only raise total_frames, "
                f"and change {', '.join(_FREE_ON_RESUME)}"
            )


def _parse_integer(text: str) -> int:
    number = decimal.Decimal(text)  # reads 1e6 like a float, but never rounds
    if abs(number) > _LARGEST_INTEGER or number != number.to_integral_value():
        raise ValueError(text)
    return int(number)


def _parse_boolean(text: str) -> bool:
    if text.lower() not in (*_TRUE, *_FALSE):
        raise ValueError(text)
    return text.lower() in _TRUE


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
