"""TorchRL's choices of a checkpoint's layout, all of which mean Relive's one format.

That format keeps every record whole, so nothing rests on what TorchRL's compact layouts assume:
that "next" repeats the following step, and that end flags at the root are unset.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Protocol

from relive.checkpoint.folder import PathLike
from relive.checkpoint.hooks import Hook
from relive.records.structure import NestedKey
from relive.runtime.origins import is_built_in, is_torchrls

DEFAULT_DONE_KEYS = ("done", "truncated", "terminated")
Keys = Sequence[NestedKey]


class Served(Protocol):
    """A storage, or an ensemble of them."""

    def dumps(self, path: PathLike) -> None: ...
    def loads(self, path: PathLike) -> None: ...


class StorageCheckpointerBase:
    """Saves a storage as its own `dumps` does. Its hooks join those of each storage that it serves.

    A subclass cannot replace `dumps` or `loads`, since a checkpoint is written as a whole.
    """

    def __init__(self) -> None:
        self._hooks: list[tuple[str, Hook]] = []
        self._storages: weakref.WeakValueDictionary[int, Served] = weakref.WeakValueDictionary()

    def dumps(self, storage: Served, path: PathLike) -> None:
        """Save `storage` to the folder `path`."""
        self._serve(storage)
        storage.dumps(path)

    def loads(self, storage: Served, path: PathLike) -> None:
        """Load the checkpoint at `path` into `storage`."""
        self._serve(storage)
        storage.loads(path)

    def register_save_hook(self, hook: Hook) -> None:
        """See `Storage.register_save_hook`."""
        self._register("register_save_hook", hook)

    def register_load_hook(self, hook: Hook) -> None:
        """See `Storage.register_load_hook`."""
        self._register("register_load_hook", hook)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hooks": [], "_storages": None}  # a copy starts without hooks

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _storages=weakref.WeakValueDictionary())

    def _register(self, method: str, hook: Hook) -> None:
        for storage in self._storages.values():
            getattr(storage, method)(hook)
        self._hooks.append((method, hook))

    def _serve(self, storage: Served) -> None:
        if id(storage) not in self._storages:
            for method, hook in self._hooks:
                getattr(storage, method)(hook)
            self._storages[id(storage)] = storage


class TensorStorageCheckpointer(StorageCheckpointerBase):
    """A tensor storage's `checkpointer` by default."""


class ListStorageCheckpointer(StorageCheckpointerBase):
    """A list storage's `checkpointer` by default."""


class CompressedListStorageCheckpointer(StorageCheckpointerBase):
    """A compressed storage's `checkpointer` by default."""


class StorageEnsembleCheckpointer(StorageCheckpointerBase):
    """For a `StorageEnsemble`."""


class FlatStorageCheckpointer(TensorStorageCheckpointer):
    """Saves in Relive's format, with every record whole.

    Args:
        done_keys, reward_keys: not needed, since no entry is left out.
    """

    def __init__(self, done_keys: Keys | None = None, reward_keys: Keys | None = None) -> None:
        super().__init__()


class NestedStorageCheckpointer(FlatStorageCheckpointer):
    """The same as `FlatStorageCheckpointer`."""


class H5StorageCheckpointer(NestedStorageCheckpointer):
    """Saves in Relive's format, which is a folder and not an HDF5 file.

    Args:
        checkpoint_file, done_keys, reward_keys, h5_kwargs, options: not needed.
    """

    def __init__(
        self,
        *,
        checkpoint_file: str = "checkpoint.h5",
        done_keys: Keys | None = None,
        reward_keys: Keys | None = None,
        h5_kwargs: object = None,
        **options: object,
    ) -> None:
        super().__init__()


class _LayoutHook:
    """Registering one changes nothing."""

    shift: int | None = None  # TorchRL's checkpointers set these two
    is_full: bool | None = None

    def __init__(
        self,
        done_key: NestedKey = ("next", "done"),
        shift_key: NestedKey = "shift",
        is_full_key: NestedKey = "is_full",
        done_keys: Keys = DEFAULT_DONE_KEYS,
        reward_keys: Keys = ("reward",),
    ) -> None:
        self.done_key, self.shift_key, self.is_full_key = done_key, shift_key, is_full_key
        self.done_keys, self.reward_keys = done_keys, reward_keys

    def __call__(self, data: object, path: object = None, out: object = None) -> Any:
        """The records as they are, for a hook of the user's that calls this one."""
        return data


class TED2Flat(_LayoutHook):
    """A save hook that leaves the records whole. Its arguments, which name keys, are not needed."""


class Flat2TED(_LayoutHook):
    """The load hook for `TED2Flat`."""


class TED2Nested(TED2Flat):
    """The same as `TED2Flat`."""


class Nested2TED(Flat2TED):
    """The load hook for `TED2Nested`."""


class H5Split(TED2Flat):
    """The same as `TED2Flat`."""


class H5Combine(Flat2TED):
    """The load hook for `H5Split`."""


def is_layout_hook(hook: Hook) -> bool:
    return _ours(type(hook), _LayoutHook) is not None


def checked_checkpointer(given: Any) -> StorageCheckpointerBase:
    """`given`, or ours for one of TorchRL's."""
    kind = type(given)
    if isinstance(given, StorageCheckpointerBase):
        if (kind.dumps, kind.loads) == (
            StorageCheckpointerBase.dumps,
            StorageCheckpointerBase.loads,
        ):
            return given
    elif (ours := _ours(kind, StorageCheckpointerBase)) is not None:
        made: StorageCheckpointerBase = ours()
        return made
    raise ValueError(
        f"a checkpointer cannot save in a format of its own, as {kind.__name__} would; "
        "change the records with register_save_hook and register_load_hook"
    )


def _ours(kind: type, base: type) -> Any:
    """The subclass of `base` here that `kind` is, or that stands for that class of TorchRL's."""
    found = globals().get(kind.__name__) if is_built_in(kind) or is_torchrls(kind) else None
    return found if isinstance(found, type) and issubclass(found, base) else None
