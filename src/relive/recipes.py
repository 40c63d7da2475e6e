"""A built-in part's class and constructor arguments, as JSON from which it can be made again."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from relive.engine.convert import dtype_name, dtype_named


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "relive"


def constructor_arguments(part: object) -> dict[str, Any]:
    """Built-in parts keep each constructor argument in an attribute of the same name."""
    parameters = inspect.signature(type(part).__init__).parameters
    return {name: getattr(part, name) for name in list(parameters)[1:] if hasattr(part, name)}


def recipe_of(cls: type, arguments: dict[str, Any], state: str | None) -> dict[str, Any]:
    if not is_built_in(cls):
        return {"class": f"{cls.__module__}.{cls.__qualname__}", "arguments": {}, "state": state}
    plain = {name: _to_json(value) for name, value in arguments.items()}
    return {"class": cls.__name__, "arguments": plain, "state": state}


def arguments_in(recipe: dict[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in recipe["arguments"].items()}


def from_recipe(recipe: dict[str, Any], role: str) -> Any:
    """Only Relive's own storages, samplers and writers are ever made."""
    import relive

    name = recipe["class"]
    cls: Any = getattr(relive, name) if name in relive.__all__ else None
    if not (isinstance(cls, type) and getattr(cls, "_role", None) == role):
        raise ValueError(f"the {role} is a {name}, which is not Relive's own; pass one as {role}=")
    arguments = arguments_in(recipe)
    if "scratch_dir" in arguments:  # stored data must not choose where files are written
        raise ValueError("a recipe cannot name a directory")
    return cls(**arguments)


def _to_json(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, tuple | list):
        items = [_to_json(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, torch.device):
        return str(value)
    return value.item() if hasattr(value, "item") else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            dtype_named(value["dtype"]) if "dtype" in value else tuple(_from_json(value["tuple"]))
        )
    return [_from_json(item) for item in value] if isinstance(value, list) else value
