"""A dataset as users give it: a buffer, a path or a name."""

from __future__ import annotations

import os
from typing import Any

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.checkpoint.folder import PathLike
from relive.datasets.buffer import open_dataset
from relive.datasets.minari import load_minari
from relive.datasets.opening import MINARI_PREFIX

_LOADING_OPTIONS = {"buffer", "exclude", "progress"}  # those of `load_minari`


def as_buffer(dataset: ReplayBuffer | PathLike, options: dict[str, Any]) -> ReplayBuffer:
    if isinstance(dataset, str) and dataset.startswith(MINARI_PREFIX):
        if options.keys() <= _LOADING_OPTIONS:
            loaded: ReplayBuffer = load_minari(dataset.removeprefix(MINARI_PREFIX), **options)
            return loaded
        if options.keys() & _LOADING_OPTIONS:
            raise TypeError(
                f"give the options of load_minari or those of open_dataset; got {sorted(options)}"
            )
    if isinstance(dataset, str | os.PathLike):
        return open_dataset(dataset, **options)
    if not isinstance(dataset, ReplayBuffer):
        raise TypeError(
            'the dataset must be a ReplayBuffer, a path or "minari:ID"; '
            f"got {type(dataset).__name__}"
        )
    if options:
        raise ValueError(f"the options {sorted(options)} are only for a dataset given by name")
    return dataset
