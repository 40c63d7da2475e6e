"""The base class of all that can be saved to a checkpoint."""

from __future__ import annotations

from typing import Any

from relive.api.adapters.saving import StateSaver
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import Saveable, dump, loading
from relive.runtime.eager import outside_compile


class Checkpointed:
    """`dumps` and `loads`, with their aliases, for whatever has a `state_dict`."""

    _role = "part"

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        outside_compile(cls)

    def dumps(self, path: PathLike, *, allow_pickle: bool | None = None) -> None:
        """Save to the folder `path`, which keeps its last checkpoint until this one is whole.

        Arbitrary Python objects are pickled with a warning: silently if `allow_pickle` is true,
        and not at all if it is false.
        """
        dump(self._saveable(), path, self._role, allow_pickle=allow_pickle)

    def loads(self, path: PathLike, *, allow_pickle: bool = False) -> None:
        """Continue from the checkpoint in `path`. A damaged or unfit one changes nothing.

        One that holds pickled objects, which can run any code, needs `allow_pickle`.
        """
        with loading(path, self._role, allow_pickle=allow_pickle) as state:
            self._saveable().load(state)

    def save(self, path: PathLike, **options: Any) -> None:
        """An alias of `dumps`."""
        self.dumps(path, **options)

    dump = save

    def load(self, path: PathLike, **options: Any) -> None:
        """An alias of `loads`."""
        self.loads(path, **options)

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not implement state_dict")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not implement load_state_dict")

    def _saveable(self) -> Saveable:
        return StateSaver(self)
