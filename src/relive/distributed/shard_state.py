"""A shard's side of saving and loading. `saving.py` sends these functions to it."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import NamedTuple

from relive.api.buffers.backend import State
from relive.api.buffers.resizing import fitted_state
from relive.checkpoint.decoder import StoredState
from relive.checkpoint.folder import FolderReader
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import Order, Part, Save, dump_part
from relive.checkpoint.tables import folder_of, with_tables_read
from relive.distributed.service import Service
from relive.mixture.saving import loading
from relive.runtime.origins import is_custom
from relive.runtime.refusals import is_refusal

Source = State | StoredState


class Load(NamedTuple):
    """The shard takes share `number` of `shares`, of the records in `sources`."""

    sources: Sequence[Source]
    number: int
    shares: int
    shrink: bool
    one_of_many: bool


def copy(service: Service) -> State:
    return service.buffer.state_dict() | {"_recipe": service.member.backend.recipe()}


def write(service: Service, order: Order) -> Part | None:
    """None if the caller must do it."""
    backend = service.member.backend

    def from_copy(save: Save) -> None:
        state = copy(service)
        save.encode(state | {"_storage": save.with_rows_written(state["_storage"])})

    # Only the handle's hooks count, since only those run at a load.
    is_plain = not (is_custom(type(service.buffer), "state_dict") or backend.records.hooks.on_save)
    try:
        return dump_part(order, backend.saved_store(), backend.save if is_plain else from_copy)
    except pickle.PicklingError:  # a class of the caller's script has its name only there
        return None


def check(service: Service, load: Load, hooks: Hooks | None) -> bool:
    """Raises what `take` would, and changes nothing."""
    if (state := _share(service, load, hooks)) is None:
        return False
    with loading([service.member], [state], is_trial=True):
        return True


def take(service: Service, load: Load, hooks: Hooks | None) -> bool:
    """False, with no change, if the caller must read the sources and send them."""
    if (state := _share(service, load, hooks)) is None:
        return False
    service.buffer.load_state_dict(state)
    return True


def folders_of(sources: Sequence[Source]) -> set[FolderReader]:
    """The checkpoints that they have yet to be read from."""
    found = (s.folder if isinstance(s, StoredState) else folder_of(s) for s in sources)
    return set(filter(None, found))


def in_memory(source: Source, hooks: Hooks | None) -> State:
    state: State = with_tables_read(_after_hooks(_decoded(source), hooks))
    return state


def _share(service: Service, load: Load, hooks: Hooks | None) -> State | None:
    if not all(folder.is_in_reach() for folder in folders_of(load.sources)):
        return None
    try:
        states = [_decoded(source) for source in load.sources]
    except Exception as error:  # it may name a class that only the caller has
        if not is_refusal(error):
            raise
        return None
    states = [_after_hooks(state, hooks) for state in states]
    backend = service.member.backend
    state = fitted_state(backend, states, load.number, load.shares, shrink=load.shrink)
    if load.one_of_many and isinstance(saved := state["_storage"], dict) and "head" in saved:
        return state | {"_storage": saved | {"one_of_many": True}}
    return state


def _decoded(source: Source) -> State:
    state: State = source.read() if isinstance(source, StoredState) else source
    return state


def _after_hooks(state: State, hooks: Hooks | None) -> State:
    if hooks is None or "_storage" not in state:  # the load says what is wrong
        return state
    return state | {"_storage": hooks.after_load(state["_storage"])}
