"""The base class of all that can be saved to a checkpoint."""

from __future__ import annotations

from typing import Any

from relive.api.adapters.saving import StateSaver
from relive.checkpoint.folder import PathLike
from relive.checkpoint.saves import MemberName, Saveable, dump, loading
from relive.runtime.eager import outside_compile


class Checkpointed:
    """`dumps` and `loads`, with their aliases, for whatever has a `state_dict`."""

    _role = "part"

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        outside_compile(cls)

    def dumps(self, path: PathLike, *, allow_pickle: bool | None = None) -> None:
        """Save a checkpoint to a folder, which keeps its last one until this one is whole.

        Saving to the same folder again writes only what has changed.

        Args:
            path: the folder. It is made if it is missing, and may start with `~`.
            allow_pickle: what to do with objects other than tensors, arrays, text, numbers and
                their containers. None pickles them with a warning, True pickles them silently,
                and False refuses them.

        Raises:
            FileExistsError: if the folder holds the checkpoint of another kind of object, or
                someone else's `manifest.json`.
            CheckpointError: if it holds a checkpoint of a newer format.
            TypeError: if an object needs pickling and `allow_pickle` is False.
        """
        dump(self._saveable(), path, self._role, allow_pickle=allow_pickle)

    def loads(
        self, path: PathLike, *, allow_pickle: bool = False, member: MemberName | None = None
    ) -> None:
        """Continue from a checkpoint. One that is damaged or does not fit changes nothing.

        Args:
            path: the folder that `dumps` wrote.
            allow_pickle: unpickle the arbitrary objects in it, which can run any code.
            member: if `path` is a `CheckpointGroup`'s checkpoint, the name of the member to load.

        Raises:
            CheckpointError: if the checkpoint is missing, damaged, too new or does not fit, has
                no such member, or holds pickles that are not allowed.
        """
        with loading(path, self._role, allow_pickle=allow_pickle, member=member) as state:
            self._saveable().load(state)

    def save(self, path: PathLike, **options: Any) -> None:
        """Another name for `dumps`.

        Args:
            path: the folder to save to.
            **options: passed on to `dumps`.
        """
        self.dumps(path, **options)

    dump = save

    def load(self, path: PathLike, **options: Any) -> None:
        """Another name for `loads`.

        Args:
            path: the folder to load from.
            **options: passed on to `loads`.
        """
        self.loads(path, **options)

    def state_dict(self) -> dict[str, Any]:
        """Copy the state.

        Returns:
            Tensors and plain values, which `load_state_dict` takes.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement state_dict")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing.

        Args:
            state_dict: what `state_dict` returned.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement load_state_dict")

    def _saveable(self) -> Saveable:
        return StateSaver(self)
