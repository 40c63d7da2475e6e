"""Letting the options of a load win over the saved state."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from relive.api.adapters.buffers import recipe_of_single
from relive.api.adapters.transforms import Compose
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resident_state import RANDOM_KEY
from relive.api.parts import Part
from relive.api.recipes import constructor_arguments
from relive.api.samplers.base import Sampler
from relive.loading.rebuilding import Options, Recipe
from relive.mixture.member import State
from relive.runtime.interrupts import contextmanager
from relive.runtime.origins import is_built_in

_SETTINGS_IN_STATE = ("alpha", "beta", "eps", "max_staleness")


def yield_to_options(state: State, buffer: ReplayBuffer, recipe: Recipe, options: Options) -> None:
    """Take out of the `state` of `buffer` what would undo the `options` that it was made with."""
    state["_transforms"] = transform_state(state["_transforms"], buffer.transform, recipe)
    if "batch_size" in options:
        state["_batch_size"] = buffer.batch_size
    if "generator" in options:
        state["_rng"] = state[RANDOM_KEY] = None
    if options.keys() & {"generator", "min_size"} or not _draws_alike(
        recipe, recipe_of_single(buffer)
    ):
        state["_prefetched"] = []


def transform_state(saved: Any, transform: Compose, recipe: Recipe) -> Any:
    """The saved weights go to a transform that is passed again; a new one keeps its own."""
    return saved if transform and "transform" in recipe["code"] else transform.state_dict()


def _draws_alike(saved: Recipe, made: Recipe) -> bool:
    """Whether the batches that one recipe's buffer prefetched are fit for the other's."""
    for role in ("sampler", "sample_unit"):
        ours, theirs = saved[role], made[role]
        if ours and (ours["class"] != theirs["class"] or _changed_arguments(ours, theirs)):
            return False
    harmless = {"prefetch", "dim_extend", "priority_key"}
    return saved["code"] == made["code"] and _changed_arguments(saved, made) <= harmless


def _changed_arguments(saved: Recipe, made: Recipe) -> set[str]:
    return {name for name, old in saved["arguments"].items() if made["arguments"].get(name) != old}


@contextmanager
def keeping_settings(sampler: Sampler, wanted: bool) -> Iterator[None]:
    """If `wanted`, the arguments that a sampler keeps in its state outlast a load in the block."""
    built_in = next(filter(is_built_in, type(sampler).__mro__))
    names = [name for name in _SETTINGS_IN_STATE if wanted and hasattr(built_in, name)]
    settings = (
        {k: v for k, v in constructor_arguments(sampler).items() if k in names} if names else {}
    )
    yield
    for name, value in settings.items():
        if getattr(sampler, name) == value:
            continue
        if name == "eps":  # which has no setter
            Part.load_state_dict(sampler, {"_eps": value})
        else:
            setattr(sampler, name, value)
