"""What all ensembles share: indexing their members."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from typing_extensions import Self

from relive.api.checkpointed import Checkpointed
from relive.records.convert import to_slots
from relive.runtime.interrupts import always

Member = TypeVar("Member")


class Members(Checkpointed, Generic[Member]):
    """An integer gives a member; a slice, list, range, array or tensor gives an ensemble."""

    def __init__(self, members: Sequence[Member], kind: type) -> None:
        if not members:
            raise ValueError(f"{type(self).__name__} needs at least one member")
        for member in members:
            if not isinstance(member, kind):
                raise TypeError(
                    f"each member must be a {kind.__name__}; got {type(member).__name__}"
                )
        self._members: tuple[Any, ...] = tuple(members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            if len(index) != 1:
                raise IndexError("an ensemble takes one index; for a record, use ensemble[i][j]")
            (index,) = index
        if index is Ellipsis or isinstance(index, slice):
            return self._of(list(range(len(self))[slice(None) if index is Ellipsis else index]))
        positions = to_slots(index)
        if positions.ndim > 1:
            raise IndexError(f"members take an index of one dimension; got {positions.ndim}")
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"index {positions.tolist()} is outside the {len(self)} members")
        return self._of(positions.tolist()) if positions.ndim else self._members[int(positions)]

    def __repr__(self) -> str:
        lines = "".join(f"{member!r},\n" for member in self._members).splitlines()
        return "\n    ".join([f"{type(self).__name__}(", *lines]) + "\n)"

    def state_dict(self) -> dict[Any, Any]:
        """Each member's state, by its position."""
        return {number: member.state_dict() for number, member in enumerate(self._members)}

    def load_state_dict(self, state_dict: dict[Any, Any]) -> None:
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
