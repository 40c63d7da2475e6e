"""Loading an ensemble, or a mix of offline and online records."""

from __future__ import annotations

from typing import Any

from relive.api.adapters.parts import recipe_of_part
from relive.api.adapters.saving import saveable_of
from relive.api.ensembles.buffer import ReplayBufferEnsemble
from relive.api.parts import Part
from relive.api.recipes import arguments_in
from relive.datasets.offline import OfflineToOnlineReplayBuffer
from relive.loading.overrides import transform_state, yield_to_options
from relive.loading.rebuilding import (
    Options,
    Recipe,
    buffer_from_recipe,
    from_recipe,
    warn_of_missing_code,
)
from relive.mixture.member import State


def load_ensemble(state: State, options: Options) -> ReplayBufferEnsemble:
    recipe = state["_recipe"]
    members = [buffer_from_recipe(each, {}, None) for each in recipe["members"]]
    warn_of_missing_code(recipe, options)
    settings = state["_settings"]
    # A new way to choose members, or to route writes, replaces the saved one.
    if options.get("p") is not None or options.get("sample_from_all"):
        settings |= {"p": None, "sample_from_all": False}
    if options.get("sample_from_all"):
        settings["num_buffer_sampled"] = None
    if options.get("routing_key") is not None or options.get("routing_dim") is not None:
        settings |= {"routing_key": None, "routing_dim": None}
    settings |= {name: options[name] for name in settings if name in options}
    ensemble = ReplayBufferEnsemble(*members, **settings | _with_prefetch(options, recipe))
    for saved, member, each in zip(state["_members"], members, recipe["members"], strict=True):
        yield_to_options(saved, member, each, _for_members(options))
    state["_transforms"] = transform_state(state["_transforms"], ensemble.transform, recipe)
    if "generator" in options:
        state["_rng"] = None
    _keep_fit_batches(state, options)
    saveable_of(ensemble).load(state)
    return ensemble


def load_mix(state: State, options: Options) -> OfflineToOnlineReplayBuffer:
    recipe = state["_recipe"]
    warn_of_missing_code(recipe, options)
    dataset = buffer_from_recipe(recipe["offline"], {}, None)
    if options.get("online_storage") is None and options.get("online_capacity") is None:
        options = options | {"online_storage": from_recipe(recipe["online"]["storage"], "storage")}
    mixed = OfflineToOnlineReplayBuffer(dataset, **_with_prefetch(options, recipe))
    online, saved = mixed.online_buffer, recipe["online"]
    # Release 1 made a RandomSampler, whatever the dataset's. Any other that differs is the user's.
    if saved["sampler"]["class"] != "RandomSampler" and _differs(saved["sampler"], online.sampler):
        online.set_sampler(from_recipe(saved["sampler"], "sampler"))
    if _differs(saved["writer"], online.writer):
        online.set_writer(from_recipe(saved["writer"], "writer"))
    yield_to_options(state["offline"], dataset, recipe["offline"], _for_members(options))
    state["transforms"] = transform_state(state["transforms"], mixed.transform, recipe)
    if "generator" in options:
        state["online"]["_rng"] = None
    if "batch_size" in options:
        state["batch_size"] = mixed.batch_size
    if "offline_fraction" in options:
        state["fractions"] = [mixed.offline_fraction] * 2
    _keep_fit_batches(state, options)
    saveable_of(mixed).load(state)
    return mixed


def _differs(saved: Recipe, part: Part) -> bool:
    made = recipe_of_part(part)
    return (saved["class"], arguments_in(saved)) != (made["class"], arguments_in(made))


def _with_prefetch(options: Options, recipe: Recipe) -> Options:
    return {"prefetch": recipe.get("prefetch")} | options


def _keep_fit_batches(state: State, options: Options) -> None:
    """Prefetched batches go if the options would have made others."""
    code = state["_recipe"]["code"]
    same = {"prefetch", "pin_memory", "output_device", "shared", "online_storage", *code}
    if options.keys() - same or any(options.get(name) is None for name in code):
        state["_prefetched"] = []


def _for_members(options: Options) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name == "generator"}
