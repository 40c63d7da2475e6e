"""Copying a dataset into a buffer."""

from __future__ import annotations

import torch
from tensordict import TensorDictBase

from relive.api.adapters.buffers import local_backend_of
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.datasets.source import as_buffer
from relive.pipeline.stages import Records
from relive.records.schema import INDEX_KEY
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number


def prefill_replay_buffer(
    rb: ReplayBuffer,
    dataset: ReplayBuffer | PathLike,
    n_samples: int | None = None,
    chunk_size: int = 1000,
) -> ReplayBuffer:
    """Copy a dataset's records into a buffer, each at most once.

    Args:
        rb: the buffer to write to. Its storage must have `ndim=1`.
        dataset: a buffer, whose transform applies; a path for `open_dataset`; or `"minari:ID"`.
        n_samples: copy only this many, chosen at random and in random order. None copies all,
            oldest first and lane after lane, which keeps trajectories whole.
        chunk_size: how many records one write copies.

    Returns:
        `rb`, with the records added.

    Raises:
        ValueError: `rb` has the dataset's own storage, or one with more than one dimension.
        FileNotFoundError: `dataset` is a path or an id that names nothing.

    Examples:
        >>> from relive import LazyTensorStorage
        >>> expert = ReplayBuffer(storage=LazyTensorStorage(5))
        >>> _ = expert.extend(torch.arange(5))
        >>> prefill_replay_buffer(ReplayBuffer(storage=LazyTensorStorage(100)), expert)[:]
        tensor([0, 1, 2, 3, 4])
    """
    chunk_size = whole_number("chunk_size", chunk_size)
    wanted = None if n_samples is None else whole_number("n_samples", n_samples, 0)
    source = as_buffer(dataset, {})
    if rb.storage is source.storage:
        raise ValueError("cannot prefill a buffer from its own storage")
    if rb.storage.ndim != 1:
        raise ValueError(f"rb takes flat records, so it needs ndim=1; got {rb.storage.ndim}")
    backend = local_backend_of(source)
    total, rows, lane_shape, oldest = backend.store.atomically(_extent, backend.records)
    if wanted is None or wanted >= total:
        positions = torch.arange(total, device=CPU)
    else:
        generator = torch.Generator().manual_seed(backend.source.seeds.next())
        positions = torch.randperm(total, generator=generator, device=CPU)[:wanted]
    for start in range(0, len(positions), chunk_size):
        *lane, age = torch.unravel_index(positions[start : start + chunk_size], (*lane_shape, rows))
        index, dim = [(oldest + age) % rows, *lane], source.dim_extend
        if lane:
            index[0], index[dim] = index[dim], index[0]
        chunk = source[tuple(index) if lane else index[0]]
        if backend.store.indexed and isinstance(chunk, TensorDictBase):
            chunk = chunk.exclude(INDEX_KEY)  # stored, it would be required of every later write
        rb.extend(chunk)
    return rb


def _extent(records: Records) -> tuple[int, int, tuple[int, ...], int]:
    """Held. Its records, its rows, the shape of its lanes and its oldest row."""
    ring = records.ring()
    oldest = ring.cursor if ring.length == ring.period else 0
    return ring.stored(), ring.length, ring.lane_shape, oldest
