"""A storage for stacked images."""

from __future__ import annotations

import os
from pathlib import Path as FilePath
from typing import Any

from relive.api.recipes import recipe_of
from relive.api.storages.tensors import LazyTensorStorage, remove_scratch, scratch_folder
from relive.fields.images import Images
from relive.fields.kinds import Kinds
from relive.fields.tensor_columns import TensorColumns
from relive.records.structure import NestedKey, as_path
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number


class FrameStorage(LazyTensorStorage):
    """A `LazyTensorStorage` that keeps each frame of its stacked observations once, compressed.

    It is a preset of `fields={frame_key: Images(codec, stack_dim=stack_dim)}`, for games such as
    Atari's; for cameras, use `Images` itself. Whole stacks are written and read at `frame_key` and
    `("next", frame_key)`, and any data reads back bit for bit.

    Args:
        max_size: the most records that it holds. With `ndim=2` it is rounded up to whole steps.
        frame_key: the key of the stacks, or a list with one for each camera.
        stack_dim: the dimension of one observation that counts its frames: 0 for `[4, 84, 84]`, or
            -1 for `[84, 84, 4]`. None means that it is a single frame.
        codec: "zstd", or None to keep frames as they are.
        ndim: how many leading dimensions count records. With 2, `extend` takes `[envs, steps]`, and
            each environment's steps are kept in order in a lane of their own.
        max_bytes: the most room for frames; a write that needs more raises `MemoryError`. None
            means no limit.
        scratch_dir: a folder in which to keep everything in a file, as `LazyMemmapStorage` does.
            None keeps it in memory.
        existsok: replace a buffer's file that is already in `scratch_dir`. Writes in any process
            that still uses the old one then raise.

    Raises:
        FileExistsError: if `scratch_dir` already holds a buffer, and `existsok` is False.
        ValueError: if `codec` is unknown, or `frame_key` names a camera twice.

    Examples:
        >>> import torch
        >>> from relive import ReplayBuffer
        >>> film = torch.randint(256, (104, 84, 84), dtype=torch.uint8)
        >>> stacks = film.unfold(0, 4, 1).movedim(-1, 1)
        >>> buffer = ReplayBuffer(FrameStorage(1000))
        >>> _ = buffer.extend({"observation": stacks[:-1], "next": {"observation": stacks[1:]}})
        >>> torch.equal(buffer[7]["observation"], stacks[7]), buffer.stats()["saving"] > 5
        (True, True)
    """

    scratch_dir: FilePath | None

    def __init__(
        self,
        max_size: int,
        *,
        frame_key: NestedKey | list[NestedKey] = "observation",
        stack_dim: int | None = 0,
        codec: str | None = "zstd",
        ndim: int = 1,
        max_bytes: int | None = None,
        scratch_dir: str | os.PathLike[str] | None = None,
        existsok: bool = False,
    ) -> None:
        keys = [as_path(key) for key in (frame_key if isinstance(frame_key, list) else [frame_key])]
        paths = [path for key in keys for path in (key, ("next", *key))]
        if not keys or len(set(paths)) < len(paths):
            raise ValueError(
                f"frame_key must name each camera once, without 'next'; got {frame_key!r}"
            )
        if codec not in ("zstd", None):
            raise ValueError(f"codec must be 'zstd' or None; got {codec!r}")
        kind = Images(codec, stack_dim=stack_dim)
        limit = None if max_bytes is None else whole_number("max_bytes", max_bytes)
        columns = TensorColumns(CPU, Kinds(dict.fromkeys(keys, kind), False, limit, is_preset=True))
        self._check_size(max_size, ndim)
        self.scratch_dir = folder = scratch_folder(scratch_dir)
        if folder is None:
            self._start(max_size, ndim, columns)
        else:
            self._start_in(folder, existsok, max_size, ndim, columns)

    @property
    def frame_key(self) -> NestedKey | list[NestedKey]:
        """The key of the stacks, or a list of them if there are several cameras."""
        keys = [key if len(key) > 1 else str(key[0]) for key in self._columns.kinds.by_path]
        return keys[0] if len(keys) == 1 else keys

    @property
    def stack_dim(self) -> int | None:
        """The dimension of one observation that counts its frames; None if it is a single frame."""
        return self._images.stack_dim

    @property
    def codec(self) -> str | None:
        """How frames are compressed: "zstd", or None if they are kept as they are."""
        return None if self._images.codec is None else "zstd"

    @property
    def max_bytes(self) -> int | None:
        """The most room for frames, in bytes; None if there is no limit."""
        return self._columns.kinds.max_bytes

    def stats(self) -> dict[str, Any]:
        """Measure the memory that the records take.

        Returns:
            `bytes_held`; `bytes_plain`, which a `LazyTensorStorage` would hold; their ratio,
            `saving`; and `heap_bytes`, the frames' share of what is held.
        """
        return self._engine_records.stats()

    def cleanup(self) -> bool:
        """Delete the file, and `scratch_dir` if that leaves it empty.

        Writes then raise in every process that uses the file, and its room on the disk is freed
        once they have all dropped the storage.

        Returns:
            Whether anything was deleted.
        """
        return remove_scratch(self._engine, self.scratch_dir)

    @property
    def _images(self) -> Images:
        kind = next(iter(self._columns.kinds.by_path.values()))
        assert isinstance(kind, Images)
        return kind

    def _recipe(self) -> dict[str, Any]:
        names = ("max_size", "frame_key", "stack_dim", "codec", "ndim", "max_bytes")
        return recipe_of(type(self), {name: getattr(self, name) for name in names}, None)
