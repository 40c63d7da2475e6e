"""A built-in part's class and constructor arguments, as JSON from which it can be made again."""

from __future__ import annotations

import inspect
from enum import Enum
from typing import Any

import numpy as np
import torch

from relive.fields.base import Kind
from relive.fields.kinds import fields_from_json, fields_to_json
from relive.records.convert import dtype_name, dtype_named
from relive.runtime.origins import is_built_in


def constructor_arguments(part: object) -> dict[str, Any]:
    """Built-in parts keep each constructor argument in an attribute of the same name."""
    names: dict[str, None] = {}
    for cls in type(part).__mro__[:-1]:
        if "__init__" in vars(cls):
            parameters = list(inspect.signature(vars(cls)["__init__"]).parameters.values())[1:]
            names |= dict.fromkeys(parameter.name for parameter in parameters)
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break  # and otherwise it passes the rest on
    return {name: getattr(part, name) for name in names if hasattr(part, name)}


def recipe_of(cls: type, arguments: dict[str, Any], state: str | None) -> dict[str, Any]:
    if not is_built_in(cls):
        return {"class": f"{cls.__module__}.{cls.__qualname__}", "arguments": {}, "state": state}
    return recipe_with(cls.__name__, arguments, state)


def recipe_with(class_name: str, arguments: dict[str, Any], state: str | None) -> dict[str, Any]:
    plain = {name: _to_json(value) for name, value in arguments.items()}
    return {"class": class_name, "arguments": plain, "state": state}


def arguments_in(recipe: dict[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in recipe["arguments"].items()}


def _to_json(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, dict) and value and all(isinstance(v, Kind) for v in value.values()):
        return {"kinds": fields_to_json(value)}
    if isinstance(value, dict):  # whose keys may be tuples
        return {"items": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        items = [_to_json(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, torch.Tensor | np.ndarray) and value.ndim:
        return {"array": None}  # its values are part of the state
    if isinstance(value, torch.device | Enum):
        return str(value)
    return value.item() if hasattr(value, "item") else value


def _from_json(value: Any) -> Any:
    if value == {"array": None}:
        return torch.zeros(0, dtype=torch.int64, device="cpu")
    if isinstance(value, dict) and "kinds" in value:
        return fields_from_json(value["kinds"])
    if isinstance(value, dict) and "items" in value:
        return dict(_from_json(value["items"]))
    if isinstance(value, dict):
        return (
            dtype_named(value["dtype"]) if "dtype" in value else tuple(_from_json(value["tuple"]))
        )
    return [_from_json(item) for item in value] if isinstance(value, list) else value
