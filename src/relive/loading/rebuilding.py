"""Making a buffer again from its recipe."""

from __future__ import annotations

import copy
import math
from typing import Any

import relive
from relive.api.adapters.buffers import made_again
from relive.api.adapters.parts import take_up
from relive.api.buffers.hindsight import HERReplayBuffer
from relive.api.buffers.prioritized import (
    PrioritizedReplayBuffer,
    TensorDictPrioritizedReplayBuffer,
)
from relive.api.buffers.rate_limited import RateLimitedReplayBuffer
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.single import ROLES
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.recipes import arguments_in
from relive.datasets.buffer import DatasetBuffer
from relive.datasets.storage import DatasetStorage
from relive.engine.binding import Binding
from relive.engine.ring import period_of
from relive.engine.store import Store
from relive.runtime import callers
from relive.runtime.devices import if_present
from relive.runtime.numbers import UNBOUNDED

Recipe = dict[str, Any]
Options = dict[str, Any]  # the arguments that the caller gives, which win over the saved ones

# Each class, and the one whose constructor takes ready-made parts.
_BUFFERS: dict[str, tuple[type[ReplayBuffer], type[ReplayBuffer]]] = {
    kind.__name__: (kind, general)
    for kind, general in [
        (ReplayBuffer, ReplayBuffer),
        (DatasetBuffer, TensorDictReplayBuffer),
        (HERReplayBuffer, HERReplayBuffer),
        (PrioritizedReplayBuffer, ReplayBuffer),
        (RateLimitedReplayBuffer, RateLimitedReplayBuffer),
        (TensorDictReplayBuffer, TensorDictReplayBuffer),
        (TensorDictPrioritizedReplayBuffer, TensorDictReplayBuffer),
    ]
}
_INTERNAL_PARTS = {DatasetStorage.__name__: DatasetStorage}
# A recipe may give no other argument, such as a path or a `service_backend`.
_SAVED_OPTIONS = (
    *("batch_size", "dim_extend", "prefetch", "priority_key"),
    *("samples_per_insert", "min_size", "max_budget"),
    *("strategy", "her_ratio", "goal_key", "achieved_goal_key", "reward_key", "end_key"),
)


def buffer_from_recipe(recipe: Recipe, options: Options, store: Store | None) -> ReplayBuffer:
    """With a `store`, the parts take up their state there."""
    if recipe["class"] not in _BUFFERS:
        raise ValueError(f"unknown buffer class {recipe['class']!r}")
    kind, general = _BUFFERS[recipe["class"]]
    arguments = {k: v for k, v in arguments_in(recipe).items() if k in _SAVED_OPTIONS} | options
    for role in ROLES:
        if role not in options and recipe[role] is not None:
            arguments[role] = part = from_recipe(recipe[role], role)
            if store is not None and recipe[role]["state"] is not None:
                take_up(part, store, recipe[role]["state"])
    warn_of_missing_code(recipe, options)
    if kind is HERReplayBuffer and "reward_fn" not in options:
        raise ValueError("the buffer's reward_fn is not stored; pass reward_fn=")
    name = recipe["state"]
    usage = None if store is None or name is None else Binding(store, name, idle=False)
    return made_again(kind, general, arguments, attached=store is not None, usage=usage)


def with_room_for(shards: list[dict[str, Any]]) -> Recipe:
    """The recipe of one buffer that holds as much as all `shards` do."""
    recipe: Recipe = copy.deepcopy(shards[0]["_recipe"])
    storage, sampler = recipe["storage"]["arguments"], recipe["sampler"]["arguments"]
    slots = 0
    for saved in (own["_storage"].get("ring", own["_storage"]) for own in shards):
        lanes = tuple(saved["lane_shape"] or ())
        slots += period_of(saved["max_size"], lanes) * math.prod(lanes)
    for arguments, name in ((storage, "max_size"), (sampler, "max_capacity")):
        if arguments.get(name) is not None:
            arguments[name] = min(slots, UNBOUNDED)
    if storage.get("max_bytes") is not None:
        storage["max_bytes"] *= len(shards)
    return recipe


def from_recipe(recipe: Recipe, role: str) -> Any:
    """Only Relive's own parts are ever made."""
    name = recipe["class"]
    cls: Any = getattr(relive, name) if name in relive.__all__ else _INTERNAL_PARTS.get(name)
    if not (isinstance(cls, type) and getattr(cls, "_role", None) == role):
        raise ValueError(f"the {role} is a {name}, which is not Relive's own; pass one as {role}=")
    arguments = arguments_in(recipe)
    if "scratch_dir" in arguments:  # stored data must not choose where files are written
        raise ValueError("a recipe cannot name a directory")
    if role == "storage" and arguments.get("device") not in (None, "auto"):
        arguments["device"] = if_present(arguments["device"])
    return cls(**arguments)


def warn_of_missing_code(recipe: Recipe, options: Options) -> None:
    for name in recipe["code"]:
        if name not in options and f"{name}_factory" not in options:
            message = f"the buffer had a {name}, which is not stored; pass {name}=, or {name}=None"
            callers.warn(message)
