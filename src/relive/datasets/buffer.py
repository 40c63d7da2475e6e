"""A dataset as a read-only buffer."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from relive.api.adapters.storages import records_of
from relive.api.buffers.arguments import as_keys
from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.datasets.statistics import Statistics, statistics_of
from relive.datasets.storage import DatasetStorage
from relive.pipeline.reading import size_of_batch
from relive.records.structure import NestedKey


def open_dataset(
    path: PathLike,
    *,
    episodes: Iterable[int] | str | None = None,
    rank: int = 0,
    world_size: int = 1,
    **options: Any,
) -> DatasetBuffer:
    """Open a dataset as a read-only buffer. Cameras and other large keys stay in their files.

    A LeRobot dataset keeps its keys and row order, with images as uint8 `[C, H, W]`. The other
    formats give a collector's layout, and a Relive buffer the records that it holds.

    Args:
        path: a LeRobot, Minari or zarr folder; an HDF5 or npz file; a Relive checkpoint or
            disk-backed buffer; or "minari:ID". Nothing is downloaded.
        episodes: the numbers of those to open, which keep the dataset's order; or the name of a
            robomimic mask, such as "train". By default all.
        rank, world_size: open one of `world_size` disjoint shares of those episodes, each with
            about as many steps.
        options: the arguments of `TensorDictReplayBuffer`, such as `sampler`, `sample_unit`,
            `batch_size`, `transform` and `prefetch`.

    Raises:
        FileNotFoundError: nothing is at `path`.
        ValueError: its format is unknown, it is damaged, or it lacks one of `episodes`.
    """
    if "storage" in options:
        raise TypeError("a dataset is its own storage; copy it with prefill_replay_buffer")
    return DatasetBuffer(storage=DatasetStorage(path, episodes, rank, world_size), **options)


class DatasetBuffer(TensorDictReplayBuffer):
    """What `open_dataset` gives. Writes and edits raise, and all that is read is a copy.

    Its state and its checkpoints hold the sampler's and the generator's state, and no records.
    """

    @property
    def format(self) -> str:
        """Such as "lerobot"."""
        return self._dataset.format

    @property
    def path(self) -> Path:
        return self._dataset.path

    @property
    def fps(self) -> float | None:
        """The steps in a second, if the dataset says."""
        return self._dataset.fps

    @property
    def episodes(self) -> dict[int, int]:
        """The steps of each of this rank's episodes, by its number, in row order."""
        return dict(self._dataset.lengths)

    def batches_per_epoch(self, batch_size: int | None = None) -> int:
        """The whole batches in the shortest rank's share, which is the same on all ranks.

        An epoch of `SamplerWithoutReplacement(drop_last=True)` has this many on every rank.

        Args:
            batch_size: by default the buffer's.
        """
        return self._dataset.shortest_share // size_of_batch(batch_size, self.batch_size)

    def statistics(self, keys: Iterable[NestedKey] | None = None) -> Statistics:
        """For each key its "mean", "std", "min", "max" and quantiles "q01" to "q99".

        They are of the chosen episodes on all ranks, before any transform, and broadcast against
        a batch. Images have one value for each channel. A large key that stays in its files is
        estimated from a fixed sample, of "count" steps.

        Args:
            keys: by default all that hold numbers.
        """
        paths, storage = None if keys is None else as_keys(keys), self._dataset
        if storage.world_size > 1:
            storage = DatasetStorage(storage.path, storage.subset)
        return statistics_of(records_of(storage), paths)

    @property
    def _dataset(self) -> DatasetStorage:
        if not isinstance(self.storage, DatasetStorage):
            raise TypeError("this buffer's storage is no dataset; use relive.open_dataset")
        return self.storage
