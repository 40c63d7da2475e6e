"""The server's side of saving and loading. `client/saving.py` runs these functions in shards."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import NamedTuple

from relive.api.buffers.backend import State
from relive.api.buffers.resizing import fitted_state
from relive.checkpoint.decoder import StoredState, with_tables_read
from relive.checkpoint.folder import FolderReader
from relive.checkpoint.hooks import Hooks
from relive.checkpoint.saves import Order, Part, Save, dump_part
from relive.checkpoint.tables import folder_of
from relive.distributed.server.service import Service
from relive.mixture.saving import loading
from relive.runtime.origins import is_custom
from relive.runtime.refusals import is_refusal

Source = State | StoredState


class Load(NamedTuple):
    """Tells a shard to load part `number` out of `shares` parts of the records in `sources`."""

    sources: Sequence[Source]
    number: int
    shares: int
    shrink: bool
    is_sharded: bool


def copy(service: Service) -> State:
    return service.buffer.state_dict() | {"_recipe": service.member.backend.recipe()}


def write(service: Service, order: Order) -> Part | None:
    """Write this shard's part of a checkpoint. None if the client must write it instead."""
    backend = service.member.backend

    def from_copy(save: Save) -> None:
        state = copy(service)
        save.encode(state | {"_storage": save.with_rows_written(state["_storage"])})

    # Only the handle's hooks count, since only those run at a load.
    is_plain = not (is_custom(type(service.buffer), "state_dict") or backend.records.hooks.on_save)
    try:
        return dump_part(order, backend.saved_store(), backend.save if is_plain else from_copy)
    except pickle.PicklingError:  # a class in the client's script can be named only there
        return None


def check(service: Service, job: Load, hooks: Hooks | None) -> bool:
    """Raises what `load` would, and changes nothing."""
    if (state := _own_state(service, job, hooks)) is None:
        return False
    with loading([service.member], [state], is_trial=True):
        return True


def load(service: Service, job: Load, hooks: Hooks | None) -> bool:
    """Load this shard's part. False, with no change, if the client must read and send it."""
    if (state := _own_state(service, job, hooks)) is None:
        return False
    service.buffer.load_state_dict(state)
    return True


def folders_of(sources: Sequence[Source]) -> set[FolderReader]:
    """The checkpoint folders that `sources` still have to be read from."""
    found = (s.folder if isinstance(s, StoredState) else folder_of(s) for s in sources)
    return set(filter(None, found))


def in_memory(source: Source, hooks: Hooks | None) -> State:
    state: State = with_tables_read(_after_hooks(_decoded(source), hooks))
    return state


def _own_state(service: Service, job: Load, hooks: Hooks | None) -> State | None:
    if not all(folder.is_in_reach() for folder in folders_of(job.sources)):
        return None
    try:
        states = [_decoded(source) for source in job.sources]
    except Exception as error:  # it may name a class that only the client has
        if not is_refusal(error):
            raise
        return None
    states = [_after_hooks(state, hooks) for state in states]
    backend = service.member.backend
    state = fitted_state(backend, states, job.number, job.shares, shrink=job.shrink)
    if job.is_sharded and isinstance(saved := state["_storage"], dict) and "head" in saved:
        return state | {"_storage": saved | {"one_of_many": True}}
    return state


def _decoded(source: Source) -> State:
    state: State = source.read() if isinstance(source, StoredState) else source
    return state


def _after_hooks(state: State, hooks: Hooks | None) -> State:
    if hooks is None or "_storage" not in state:  # the load says what is wrong
        return state
    return state | {"_storage": hooks.after_load(state["_storage"])}
