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
    """Open a dataset on disk as a read-only replay buffer.

    Opening loads the metadata and the small keys. Cameras and other large keys stay in their files
    until a batch needs them. A LeRobot dataset keeps its keys and row order, with images as uint8
    `[C, H, W]`. A Relive buffer keeps the records that it holds. The other formats give steps as a
    `Collector` lays them out.

    Args:
        path: a LeRobot, Minari or zarr folder; an HDF5 or npz file; a Relive checkpoint or
            disk-backed buffer; or `"minari:ID"` for a local Minari dataset. Nothing is downloaded.
        episodes: the numbers of the episodes to open, which keep the dataset's order; or the name
            of a robomimic mask, such as `"train"`. None opens all.
        rank: which share of those episodes this process opens, from 0.
        world_size: into how many disjoint shares they are divided. Each has whole episodes, and
            about as many steps as the others.
        **options: passed to `TensorDictReplayBuffer`: `batch_size`, `sampler`, `sample_unit`,
            `transform`, `prefetch` and its other arguments, except `storage`.

    Returns:
        A buffer with one record for each step.

    Raises:
        FileNotFoundError: nothing is at `path`, or a file that an episode needs is missing.
        ValueError: the format is unknown or the dataset is damaged; `episodes` is empty, or has an
            unknown or repeated number; or there are more ranks than episodes.
        ImportError: the format needs `pip install "relive[robots]"`.

    Examples:
        >>> import tempfile
        >>> import numpy as np
        >>> from relive import Window
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     steps = dict.fromkeys(["observations", "next_observations", "actions"], np.ones(5))
        ...     np.savez(f"{folder}/steps.npz", **steps, timeouts=[0, 1, 0, 0, 1])
        ...     data = open_dataset(f"{folder}/steps.npz", sample_unit=Window({"action": [0, 1]}))
        >>> data.format, data.episodes
        ('d4rl', {0: 2, 1: 3})
        >>> data.sample(4)["action"].shape
        torch.Size([4, 2])
    """
    if "storage" in options:
        raise TypeError("a dataset is its own storage; copy it with prefill_replay_buffer")
    return DatasetBuffer(storage=DatasetStorage(path, episodes, rank, world_size), **options)


class DatasetBuffer(TensorDictReplayBuffer):
    """The read-only buffer that `open_dataset` returns. Make one with that function.

    It samples like any `TensorDictReplayBuffer`, and its priorities can be updated. Writes and
    edits raise `RuntimeError`, and all that is read is a copy. Its `state_dict` and its checkpoints
    hold the state of the sampler and the generator, and no records.

    Args:
        priority_key: the key from which `update_tensordict_priority` takes priorities.
        *args: passed to `TensorDictReplayBuffer`.
        **options: passed to `TensorDictReplayBuffer`. `storage` must be that of an opened dataset.
    """

    @property
    def format(self) -> str:
        """The name of the format, such as `"lerobot"`, `"d4rl"`, `"robomimic"` or `"minari"`."""
        return self._dataset.format

    @property
    def path(self) -> Path:
        """The dataset's file or folder."""
        return self._dataset.path

    @property
    def fps(self) -> float | None:
        """The steps in a second, or None if the dataset does not say."""
        return self._dataset.fps

    @property
    def episodes(self) -> dict[int, int]:
        """The length of each episode of this rank, by the episode's number, in row order."""
        return dict(self._dataset.lengths)

    def batches_per_epoch(self, batch_size: int | None = None) -> int:
        """Count the batches that every rank can take in one epoch.

        An epoch of `SamplerWithoutReplacement(drop_last=True)` has this many on every rank.

        Args:
            batch_size: the records in a batch. None means the buffer's `batch_size`.

        Returns:
            The number of whole batches in the shortest share, which is the same on all ranks.
        """
        return self._dataset.shortest_share // size_of_batch(batch_size, self.batch_size)

    def statistics(self, keys: Iterable[NestedKey] | None = None) -> Statistics:
        """Compute the statistics by which to normalise keys.

        They cover the chosen episodes of all ranks, before any transform. A key that stays in its
        files is estimated from a fixed random sample of steps: 128 MiB of them, but at least 16,
        and at most 1,000 images.

        Args:
            keys: the keys to describe, each with all that is nested under it. None means all that
                hold real numbers.

        Returns:
            For each key, a dict of tensors that broadcast against a batch: `"mean"`, `"std"` (which
                divides by the count), `"min"`, `"max"`, and the quantiles `"q01"`, `"q10"`,
                `"q50"`, `"q90"` and `"q99"`. `"count"` is the number of steps used. Images get a
                value for each channel, in the units that are read: `[C, 1, 1]`, or `[C]` with
                channels last, or `[1, 1]` for a grey uint8 `[H, W]`.

        Raises:
            KeyError: the records lack one of `keys`.
            TypeError: one of `keys` holds text, JSON, ragged tensors or complex numbers.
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
