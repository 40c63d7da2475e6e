"""One atomic checkpoint of several objects."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from relive.checkpoint.saves import Checkpointed, Save
from relive.engine.store import Store


class CheckpointGroup(Checkpointed):
    """Saves buffers, and anything else with `state_dict` and `load_state_dict`, all or none.

    A buffer's records are streamed, as in its own `dumps`. If one member refuses its saved state,
    the others get their own back.

    >>> import tempfile, torch, relive
    >>> model, buffer = torch.nn.Linear(4, 2), relive.ReplayBuffer()
    >>> group = CheckpointGroup({"model": model, "buffer": buffer})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     group.dumps(folder)
    ...     group.loads(folder)
    """

    _role = "group"

    def __init__(self, members: Mapping[str, Any]) -> None:
        for name, member in members.items():
            if not (hasattr(member, "state_dict") and hasattr(member, "load_state_dict")):
                raise TypeError(
                    f"{name!r} needs state_dict and load_state_dict; got {type(member).__name__}"
                )
        self._members = dict(members)

    def state_dict(self) -> dict[str, Any]:
        """A copy of each member's state, by its name."""
        return {name: _copy_of_state(member) for name, member in self._members.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restore(state_dict, lambda member: member.load_state_dict)

    def _saved_store(self) -> Store | None:
        """The first buffer's, whose size decides that of the pieces."""
        stores = (m._saved_store() for m in self._members.values() if isinstance(m, Checkpointed))
        return next(filter(None, stores), None)

    def _save(self, save: Save) -> None:
        states = {
            name: save.nested(member) if isinstance(member, Checkpointed) else member.state_dict()
            for name, member in self._members.items()
        }
        save.encode(self._role, states)

    def _load(self, state: dict[str, Any]) -> None:
        self._restore(
            state, lambda m: m._load if isinstance(m, Checkpointed) else m.load_state_dict
        )

    def _restore(self, states: dict[str, Any], loader: Callable[[Any], Any]) -> None:
        if odd := sorted(states.keys() ^ self._members.keys()):
            where = "saved state" if odd[0] in states else "group"
            raise ValueError(f"only the {where} has a member {odd[0]!r}")
        # A buffer loads wholly or not at all, so the last needs no copy to go back to.
        order = sorted(self._members.items(), key=lambda pair: isinstance(pair[1], Checkpointed))
        before = []
        try:
            for name, member in order:
                if not (name == order[-1][0] and isinstance(member, Checkpointed)):
                    before.append((member, _copy_of_state(member)))
                loader(member)(states[name])
        except BaseException:
            for member, state in before:
                member.load_state_dict(state)
            raise


def _copy_of_state(member: Any) -> Any:
    state = member.state_dict()
    return state if isinstance(member, Checkpointed) else copy.deepcopy(state)
