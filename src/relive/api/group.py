"""One atomic checkpoint of several objects."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeGuard

import torch

from relive.api.adapters.buffers import load_saved
from relive.api.adapters.saving import saveable_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.checkpointed import Checkpointed
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import Save, loading
from relive.records.trees import CONTAINERS, RECORDS
from relive.runtime.interrupts import always, finish
from relive.runtime.refusals import is_refusal
from relive.runtime.torch_modes import ordinary_tensors

_State = Any  # whatever a member's `state_dict` gives


class Stateful(Protocol):
    def state_dict(self) -> _State: ...
    def load_state_dict(self, state_dict: _State, /) -> object: ...


class CheckpointGroup(Checkpointed):
    """Saves buffers, and anything else with `state_dict` and `load_state_dict`, all or none.

    A buffer's records are streamed, as in its own `dumps`. If one member refuses its saved state,
    the others get their own back.

    Args:
        members: the objects, by the names that they are saved under.

    >>> import tempfile, torch, relive
    >>> model, buffer = torch.nn.Linear(4, 2), relive.ReplayBuffer()
    >>> group = CheckpointGroup({"model": model, "buffer": buffer})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     group.dumps(folder)
    ...     group.loads(folder)
    """

    _role = "group"

    def __init__(self, members: Mapping[str, Stateful]) -> None:
        for name, member in members.items():
            if not (hasattr(member, "state_dict") and hasattr(member, "load_state_dict")):
                raise TypeError(
                    f"{name!r} needs state_dict and load_state_dict; got {type(member).__name__}"
                )
        self._group = _Group(dict(members))

    def state_dict(self) -> dict[str, Any]:
        """A copy of each member's state, by its name."""
        return {name: _copy_of_state(member) for name, member in self._group.members.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._group.restore(state_dict, _take_state)

    def loads(self, path: PathLike, *, allow_pickle: bool = False, shrink: bool = False) -> None:
        """Continue from a checkpoint. A damaged or unfit one changes nothing.

        Args:
            path: its folder.
            allow_pickle: unpickle the arbitrary objects in it, which can run any code.
            shrink: let the buffers be smaller, and drop the oldest episodes that have no room.
        """
        with loading(path, self._role, allow_pickle=allow_pickle) as state:
            self._group.load(state, shrink=shrink)

    def _saveable(self) -> _Group:
        return self._group


class _Group:
    def __init__(self, members: dict[str, Stateful]) -> None:
        self.members = members

    def saved_store(self) -> None:
        return None

    def row_bytes(self) -> int:
        ours = (member for member in self.members.values() if isinstance(member, Checkpointed))
        return sum(saveable_of(member).row_bytes() for member in ours)

    def save(self, save: Save) -> None:
        states = {
            name: save.nested(saveable_of(member), name)
            if isinstance(member, Checkpointed)
            else member.state_dict()
            for name, member in self.members.items()
        }
        save.encode(states)

    def load(self, state: dict[str, Any], *, shrink: bool = False) -> None:
        self.restore(state, partial(_take_saved, shrink=shrink))

    def restore(self, states: dict[str, Any], take: Callable[[Stateful, _State], None]) -> None:
        if odd := sorted(states.keys() ^ self.members.keys(), key=str):
            where = "saved state" if odd[0] in states else "group"
            raise ValueError(f"only the {where} has a member {odd[0]!r}")
        order = sorted(self.members, key=lambda name: _is_costly_to_copy(self.members[name]))
        # A buffer loads wholly or not at all, so the last needs no copy to go back to.
        last = order.pop() if order and _is_costly_to_copy(self.members[order[-1]]) else None
        before: list[tuple[Stateful, _State]] = []
        outcome: list[Exception | None] = []

        def conclude() -> None:
            """Repeated after an interruption, which leaves unknown whether `last` is new."""
            try:
                if last is not None and not outcome:
                    # Loading may edit the containers of a state.
                    take(self.members[last], CONTAINERS.map(lambda leaf: leaf, states[last]))
            except Exception as error:
                if not is_refusal(error):
                    raise
                outcome.append(error)
            outcome.append(None)
            if outcome[0] is None:
                before.clear()

        with always(_put_back, before):
            for name in order:
                member = self.members[name]
                before.append((member, _copy_of_state(member)))
                take(member, states[name])
            finish(conclude)
            if outcome[0] is not None:
                raise outcome[0]


def _put_back(before: list[tuple[Stateful, _State]]) -> None:
    for member, state in before:
        _take_state(member, state)


def _take_saved(member: Stateful, state: _State, *, shrink: bool) -> None:
    if not isinstance(member, Checkpointed):
        _take_state(member, state)
    elif isinstance(saveable := saveable_of(member), _Group):
        saveable.load(state, shrink=shrink)
    elif shrink and isinstance(member, ReplayBuffer):
        load_saved(member, state, shrink=True)
    else:
        saveable.load(state)


def _take_state(member: Stateful, state: _State) -> None:
    """Outside inference mode, so that the member can go on learning; unless it was made there."""
    if torch.is_inference_mode_enabled() and not _has_our_state(member):
        leaves, _ = RECORDS.flatten(member.state_dict())
        if not any(isinstance(leaf, torch.Tensor) and leaf.is_inference() for leaf in leaves):
            with ordinary_tensors():
                member.load_state_dict(state)
            return
    member.load_state_dict(state)


def _has_our_state(member: object) -> TypeGuard[Checkpointed]:
    return isinstance(member, Checkpointed) and member.state_dict.__module__.startswith("relive.")


def _is_costly_to_copy(member: Stateful) -> bool:
    if not _has_our_state(member):
        return False
    if isinstance(saveable := saveable_of(member), _Group):
        return any(map(_is_costly_to_copy, saveable.members.values()))
    return saveable.row_bytes() > 0


def _copy_of_state(member: Stateful) -> _State:
    state = member.state_dict()
    with ordinary_tensors():
        return state if _has_our_state(member) else copy.deepcopy(state)
