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
"""The names of the flags that end an episode."""

Keys = Sequence[NestedKey]


class Served(Protocol):
    """A storage, or an ensemble of them."""

    def dumps(self, path: PathLike) -> None: ...
    def loads(self, path: PathLike) -> None: ...


class StorageCheckpointerBase:
    """The base class of TorchRL's checkpointers, which here all save in Relive's one format.

    A new program needs none: call `dumps` on the buffer or the storage. A checkpointer's hooks join
    those of each storage that it serves. A subclass cannot replace `dumps` or `loads`, since a
    checkpoint is written as a whole.
    """

    def __init__(self) -> None:
        self._hooks: list[tuple[str, Hook]] = []
        self._storages: weakref.WeakValueDictionary[int, Served] = weakref.WeakValueDictionary()

    def dumps(self, storage: Served, path: PathLike) -> None:
        """Save a storage, as its own `dumps` does.

        Args:
            storage: the storage, or an ensemble of them.
            path: the folder to save to.
        """
        self._serve(storage)
        storage.dumps(path)

    def loads(self, storage: Served, path: PathLike) -> None:
        """Load a storage, as its own `loads` does.

        Args:
            storage: the storage that gets the records, or an ensemble of them.
            path: the folder to load from.

        Raises:
            CheckpointError: if the checkpoint is missing, damaged or does not fit.
        """
        self._serve(storage)
        storage.loads(path)

    def register_save_hook(self, hook: Hook) -> None:
        """Give each storage that this serves a save hook; see `Storage.register_save_hook`.

        Args:
            hook: gets a copy of all the records, and returns what to save.
        """
        self._register("register_save_hook", hook)

    def register_load_hook(self, hook: Hook) -> None:
        """Give each storage that this serves a load hook; see `Storage.register_load_hook`.

        Args:
            hook: gets what was saved, and returns the records.
        """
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
    """The default `checkpointer` of a tensor storage. It saves in Relive's format."""


class ListStorageCheckpointer(StorageCheckpointerBase):
    """The default `checkpointer` of a list storage. It saves in Relive's format."""


class CompressedListStorageCheckpointer(StorageCheckpointerBase):
    """The default `checkpointer` of a compressed storage. It saves in Relive's format."""


class StorageEnsembleCheckpointer(StorageCheckpointerBase):
    """The `checkpointer` for a `StorageEnsemble`. It saves in Relive's format."""


class FlatStorageCheckpointer(TensorStorageCheckpointer):
    """Stands in for TorchRL's flat layout, and saves in Relive's format with every record whole.

    Args:
        done_keys: TorchRL's end flags. Not used, since no entry is left out.
        reward_keys: TorchRL's rewards. Not used either.
    """

    def __init__(self, done_keys: Keys | None = None, reward_keys: Keys | None = None) -> None:
        super().__init__()


class NestedStorageCheckpointer(FlatStorageCheckpointer):
    """Stands in for TorchRL's nested layout, and saves in Relive's format with every record whole.

    Args:
        done_keys: TorchRL's end flags. Not used, since no entry is left out.
        reward_keys: TorchRL's rewards. Not used either.
    """


class H5StorageCheckpointer(NestedStorageCheckpointer):
    """Stands in for TorchRL's HDF5 layout, and saves in Relive's format, which is a folder.

    Args:
        checkpoint_file: the name of TorchRL's HDF5 file. Not used, since none is written.
        done_keys: TorchRL's end flags. Not used, since no entry is left out.
        reward_keys: TorchRL's rewards. Not used either.
        h5_kwargs: TorchRL's options for the HDF5 datasets. Not used.
        **options: more of those, which are not used either.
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
        """Leave the records as they are, for a hook of your own that calls this one.

        Args:
            data: the records.
            path: the checkpoint's folder. Not used.
            out: where TorchRL would put the result. Not used.

        Returns:
            `data` itself.
        """
        return data


class TED2Flat(_LayoutHook):
    """Stands in for TorchRL's save hook that flattens steps. It leaves the records whole.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


class Flat2TED(_LayoutHook):
    """Stands in for TorchRL's load hook that undoes `TED2Flat`. It changes nothing.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


class TED2Nested(TED2Flat):
    """Stands in for TorchRL's save hook that nests episodes. It leaves the records whole.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


class Nested2TED(Flat2TED):
    """Stands in for TorchRL's load hook that undoes `TED2Nested`. It changes nothing.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


class H5Split(TED2Flat):
    """Stands in for TorchRL's save hook that splits episodes for HDF5. It leaves records whole.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


class H5Combine(Flat2TED):
    """Stands in for TorchRL's load hook that undoes `H5Split`. It changes nothing.

    Args:
        done_key: TorchRL's key of an episode's end. Like the others, it is only kept as an
            attribute.
        shift_key: the key under which TorchRL saves the cursor.
        is_full_key: the key under which TorchRL saves whether the storage is full.
        done_keys: the end flags that TorchRL saves only under "next".
        reward_keys: the rewards that TorchRL saves only under "next".
    """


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
