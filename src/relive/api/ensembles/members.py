"""What all ensembles share: indexing their members."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from typing_extensions import Self

from relive.api.checkpointed import Checkpointed
from relive.records.convert import to_slots
from relive.runtime.interrupts import always

Member = TypeVar("Member")


class PartElsewhere:
    """The base class of what stands for a remote buffer's storage, sampler or writer."""


def checked_members(ensemble: object, members: Sequence[Any], kind: type) -> tuple[Any, ...]:
    if not members:
        raise ValueError(f"{type(ensemble).__name__} needs at least one member")
    for member in members:
        if not isinstance(member, (kind, PartElsewhere)):
            raise TypeError(f"each member must be a {kind.__name__}; got {type(member).__name__}")
    return tuple(members)


def split_index(index: Any) -> tuple[Any, Any]:
    """The index of the members, and that of their records if there is one."""
    if not isinstance(index, tuple):
        return index, None
    first, *rest = index or (...,)
    return first, rest[0] if len(rest) == 1 else tuple(rest) or None


def positions_of(index: Any, members: int) -> int | list[int]:
    """One for an integer; a list for a slice, list, range, array or tensor."""
    if index is Ellipsis or isinstance(index, slice):
        return list(range(members)[slice(None) if index is Ellipsis else index])
    positions = to_slots(index)
    if positions.ndim > 1:
        raise IndexError(f"members take an index of one dimension; got {positions.ndim}")
    if ((positions < -members) | (positions >= members)).any():
        raise IndexError(f"index {positions.tolist()} is outside the {members} members")
    return positions.tolist()


def described(ensemble: object, members: Sequence[object]) -> str:
    lines = "".join(f"{member!r},\n" for member in members).splitlines()
    return "\n    ".join([f"{type(ensemble).__name__}(", *lines]) + "\n)"


class Members(Checkpointed, Generic[Member]):
    """An ensemble of parts. An integer gives a member, and a slice or a list an ensemble."""

    def __init__(self, members: Sequence[Member], kind: type) -> None:
        self._members = checked_members(self, members, kind)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        index, inner = split_index(index)
        if inner is not None:
            raise IndexError("an ensemble of parts takes one index; for a record, use [i][j]")
        positions = positions_of(index, len(self))
        return self._members[positions] if isinstance(positions, int) else self._of(positions)

    def __repr__(self) -> str:
        return described(self, self._members)

    def state_dict(self) -> dict[Any, Any]:
        """Copy the members' states.

        Returns:
            Each member's `state_dict`, under its position.
        """
        return {number: member.state_dict() for number, member in enumerate(self._members)}

    def load_state_dict(self, state_dict: dict[Any, Any]) -> None:
        """Give each member its saved state, all or none.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            ValueError: if it is that of another number of members.
        """
        if set(state_dict) != set(range(len(self))):
            raise ValueError(f"expected the states of {len(self)} members; got {len(state_dict)}")
        before = self.state_dict()

        def put_back() -> None:
            for number, state in before.items():
                self._members[number].load_state_dict(state)

        with always(put_back):
            for number, member in enumerate(self._members):
                member.load_state_dict(state_dict[number])
            before.clear()

    def _of(self, positions: list[int]) -> Self:
        """The ensemble of these members."""
        raise NotImplementedError
