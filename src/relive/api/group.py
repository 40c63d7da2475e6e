"""One atomic checkpoint of several objects."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeGuard

import numpy as np
import torch

from relive.api.adapters.buffers import load_saved
from relive.api.adapters.saving import saveable_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.checkpointed import Checkpointed
from relive.checkpoint.decoder import listed
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import MemberName, Save, loading, loading_some
from relive.records.trees import CONTAINERS, RECORDS
from relive.runtime.interrupts import always, finish
from relive.runtime.refusals import is_refusal
from relive.runtime.torch_modes import ordinary_tensors

_State = Any  # whatever a member's `state_dict` gives
Counts = float | dict[Any, Any]
_NUMBERS = (int, float, np.number, np.bool_)


class Stateful(Protocol):
    def state_dict(self) -> _State: ...
    def load_state_dict(self, state_dict: _State, /) -> object: ...


class CheckpointGroup(Checkpointed):
    """Saves buffers, models, optimizers and counters in one checkpoint, all or none.

    A buffer's records are streamed, as in its own `dumps`. If one member refuses its saved state,
    the others get their own back. The members are saved in turn, so keep the learner still
    meanwhile.

    `group[name]` gives a member, and iterating gives the names. A counter is read and assigned in
    that way, as in `group["step"] += 1`. A dict of counters is restored in place, so the dict that
    you passed stays current. `relive.load(path, member=name)` loads one member without a group.

    Args:
        members: what to save, by name. Each is an object with `state_dict` and `load_state_dict`,
            a number, or a dict of numbers.

    Raises:
        TypeError: if a member is none of those.

    Examples:
        >>> import tempfile, torch, relive
        >>> model, buffer = torch.nn.Linear(4, 2), relive.ReplayBuffer()
        >>> group = CheckpointGroup({"model": model, "buffer": buffer, "step": 0})
        >>> group["step"] += 100
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     group.dumps(folder)
        ...     group["step"] += 1
        ...     group.loads(folder)
        >>> group["step"]
        100
    """

    _role = "group"

    def __init__(self, members: Mapping[str, Stateful | Counts]) -> None:
        self._group = _Group({name: _as_member(name, given) for name, given in members.items()})

    def __getitem__(self, name: str) -> Any:
        member = self._member(name)
        return member.value if isinstance(member, _Counter) else member

    def __setitem__(self, name: str, value: Counts) -> None:
        if not isinstance(member := self._member(name), _Counter):
            raise TypeError(
                f"only a counter can be assigned; {name!r} is a {type(member).__name__}"
            )
        if not _is_counter(value):
            raise TypeError(
                f"{name!r} takes a number or a dict of them; got {type(value).__name__}"
            )
        member.value = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._group.members)

    def state_dict(self) -> dict[str, Any]:
        """Copy the state of every member.

        Returns:
            Each member's `state_dict`, or a counter's value, by its name.
        """
        return {name: _copy_of_state(member) for name, member in self._group.members.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Give every member its saved state. If one refuses, none changes.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if its names are not those of the group's members.
        """
        self._group.restore(state_dict, _take_state)

    def loads(
        self,
        path: PathLike,
        *,
        allow_pickle: bool = False,
        shrink: bool = False,
        member: MemberName | None = None,
        partial: bool = False,
    ) -> None:
        """Continue from a checkpoint. One that is damaged or does not fit changes nothing.

        Args:
            path: the folder that a group's `dumps` wrote.
            allow_pickle: unpickle the arbitrary objects in it, which can run any code.
            shrink: let the buffers be smaller, and drop the oldest episodes that have no room.
            member: if this group was saved within another, its name there.
            partial: let the checkpoint have more members than this group. Those are not read.

        Raises:
            CheckpointError: if the checkpoint is missing, damaged or too new, has other members,
                does not fit one, or holds pickles that are not allowed.
        """
        with (
            loading_some(path, self._group.members, allow_pickle=allow_pickle, member=member)
            if partial
            else loading(path, self._role, allow_pickle=allow_pickle, member=member)
        ) as state:
            self._group.load(state, shrink=shrink)

    def _member(self, name: str) -> Stateful:
        if name not in (members := self._group.members):
            raise KeyError(f"the group has no member {name!r}; it has {listed(members)}")
        return members[name]

    def _saveable(self) -> _Group:
        return self._group


class _Counter:
    """A number or a dict of numbers, as a member. Its state is that value."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self.value = name, value

    def state_dict(self) -> _State:
        return dict(self.value) if isinstance(self.value, dict) else self.value

    def load_state_dict(self, state: _State, /) -> None:
        if isinstance(self.value, dict) and isinstance(state, dict):
            values = copy.deepcopy(state)
            self.value.clear()
            self.value.update(values)
        elif isinstance(self.value, _NUMBERS) and isinstance(state, _NUMBERS):
            self.value = state
        else:
            raise ValueError(
                f"the counter {self._name!r} is of type {type(self.value).__name__}, "
                f"and the saved one of type {type(state).__name__}"
            )


def _is_counter(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_counter, value.values()))
    return isinstance(value, _NUMBERS)


def _as_member(name: str, given: Any) -> Stateful:
    if hasattr(given, "state_dict") and hasattr(given, "load_state_dict"):
        member: Stateful = given
        return member
    if not _is_counter(given):
        raise TypeError(
            f"{name!r} needs state_dict and load_state_dict, unless it is a number or a dict of "
            f"numbers; got {type(given).__name__}"
        )
    return _Counter(name, given)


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
        self.restore(state, functools.partial(_take_saved, shrink=shrink))

    def restore(self, states: dict[str, Any], take: Callable[[Stateful, _State], None]) -> None:
        if odd := sorted(states.keys() ^ self.members.keys(), key=str):
            where = "saved state" if odd[0] in states else "group"
            raise ValueError(
                f"only the {where} has a member {odd[0]!r}; the saved ones are {listed(states)}"
                + (
                    "; loads(partial=True) skips the rest"
                    if states.keys() > self.members.keys()
                    else ""
                )
            )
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
