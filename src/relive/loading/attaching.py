"""Joining a disk-backed buffer."""

from __future__ import annotations

import warnings
from typing import Any

from relive.api.adapters.buffers import made_again
from relive.api.adapters.reopening import reopen_storage
from relive.api.adapters.storages import records_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike, full_path
from relive.checkpoint.saves import as_checkpoint_error
from relive.engine.files import FILE_NAME
from relive.loading.rebuilding import buffer_from_recipe


def attach(directory: PathLike, **options: Any) -> ReplayBuffer:
    """Join the buffer whose storage has this `scratch_dir`, in use or not.

    All who attach share its records, priorities and counters. `options` are as for `load`.
    """
    if "storage" in options:
        raise TypeError("attach uses the storage in the directory")
    directory = full_path(directory)
    with as_checkpoint_error(directory / FILE_NAME, "open"):
        storage = reopen_storage(directory)
        store = records_of(storage).store
        recipe = store.atomically(lambda: store.arena.meta.get("recipe"))
    if recipe is None:
        warnings.warn(
            f"no buffer has used the storage in {directory} yet; making a plain one", stacklevel=2
        )
        arguments = options | {"storage": storage}
        return made_again(ReplayBuffer, ReplayBuffer, arguments, attached=True)
    return buffer_from_recipe(recipe, options | {"storage": storage}, store)
