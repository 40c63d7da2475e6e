"""Loading an ensemble, or a mix of offline and online records."""

from __future__ import annotations

from relive.api.adapters.parts import recipe_of_part
from relive.api.adapters.saving import saveable_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resizing import SHARDS_KEY
from relive.api.ensembles.buffer import ReplayBufferEnsemble
from relive.api.parts import Part
from relive.api.recipes import arguments_in
from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.offline import OfflineToOnlineReplayBuffer
from relive.loading.overrides import transform_state, yield_to_options
from relive.loading.rebuilding import (
    Options,
    Recipe,
    buffer_from_recipe,
    from_recipe,
    warn_of_missing_code,
    with_room_for,
)
from relive.mixture.member import State
from relive.runtime.numbers import whole_number

_ONLINE = ("online_storage", "online_buffer")


def load_ensemble(state: State, options: Options) -> ReplayBufferEnsemble:
    recipe = state["_recipe"]
    pairs = zip(state["_members"], recipe["members"], strict=True)
    members = [_member(saved, each, {}) for saved, each in pairs]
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
    ensemble = ReplayBufferEnsemble(*members, **settings | _with_saved(options, recipe))
    for saved, member, each in zip(state["_members"], members, recipe["members"], strict=True):
        _yield_to_options(saved, member, each, options)
    state["_transforms"] = transform_state(state["_transforms"], ensemble.transform, recipe)
    if "generator" in options:
        state["_rng"] = None
    _keep_fit_batches(state, options)
    saveable_of(ensemble).load(state)
    return ensemble


def load_mix(state: State, options: Options) -> OfflineToOnlineReplayBuffer:
    recipe = state["_recipe"]
    warn_of_missing_code(recipe, options)
    dataset = _member(state["offline"], recipe["offline"], {})
    options = _with_online_side(options, state)
    mixed = OfflineToOnlineReplayBuffer(dataset, **_with_saved(options, recipe))
    if options.get("online_buffer") is None:
        _take_users_parts(mixed.online_buffer, recipe["online"])
    _yield_to_options(state["offline"], dataset, recipe["offline"], options)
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


def _member(saved: State, recipe: Recipe, options: Options) -> ReplayBuffer:
    """A remote member comes back as a local one, with room for all its shards."""
    whole = with_room_for(saved[SHARDS_KEY]) if SHARDS_KEY in saved else recipe
    return buffer_from_recipe(whole, options, None)


def _with_online_side(options: Options, state: State) -> Options:
    recipe, saved = state["_recipe"], state["online"]
    storage, capacity = options.get("online_storage"), options.get("online_capacity")
    if options.get("online_buffer") is not None or (storage is not None and capacity is not None):
        return options
    if not recipe.get("own_samplers"):
        if storage is None and capacity is None:
            return options | {"online_storage": from_recipe(recipe["online"]["storage"], "storage")}
        return options
    if capacity is not None:
        storage = LazyTensorStorage(whole_number("online_capacity", capacity))
    online = _member(saved, recipe["online"], {} if storage is None else {"storage": storage})
    _yield_to_options(saved, online, recipe["online"], options)
    rest = {k: v for k, v in options.items() if k not in ("online_storage", "online_capacity")}
    return rest | {"online_buffer": online}


def _take_users_parts(online: ReplayBuffer, saved: Recipe) -> None:
    # Release 1 made a RandomSampler, whatever the dataset's. Any other that differs is the user's.
    if saved["sampler"]["class"] != "RandomSampler" and _differs(saved["sampler"], online.sampler):
        online.set_sampler(from_recipe(saved["sampler"], "sampler"))
    if (min_size := arguments_in(saved).get("min_size")) is not None:
        online.min_size = min_size
    if _differs(saved["writer"], online.writer):
        online.set_writer(from_recipe(saved["writer"], "writer"))


def _differs(saved: Recipe, part: Part) -> bool:
    made = recipe_of_part(part)
    return (saved["class"], arguments_in(saved)) != (made["class"], arguments_in(made))


def _with_saved(options: Options, recipe: Recipe) -> Options:
    return {name: recipe.get(name) for name in ("prefetch", "min_size")} | options


def _keep_fit_batches(state: State, options: Options) -> None:
    """Prefetched batches go if the options would have made others."""
    code = state["_recipe"]["code"]
    same = {"prefetch", "pin_memory", "output_device", "shared", *_ONLINE, *code}
    if options.keys() - same or any(options.get(name) is None for name in code):
        state["_prefetched"] = []


def _yield_to_options(saved: State, member: ReplayBuffer, recipe: Recipe, options: Options) -> None:
    for_members = {name: value for name, value in options.items() if name == "generator"}
    for own in saved.get(SHARDS_KEY, [saved]):
        yield_to_options(own, member, recipe, for_members)
    if for_members:
        saved["_rng"] = None
