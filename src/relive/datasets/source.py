"""A dataset as users give it: a buffer, or a name."""

from __future__ import annotations

from typing import Any

from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.datasets.minari import load_minari


def as_buffer(dataset: ReplayBuffer | str, options: dict[str, Any]) -> ReplayBuffer:
    if isinstance(dataset, str):
        if not dataset.startswith("minari:"):
            raise ValueError(f'a dataset\'s name must have the form "minari:ID"; got {dataset!r}')
        loaded: ReplayBuffer = load_minari(dataset.removeprefix("minari:"), **options)
        return loaded
    if not isinstance(dataset, ReplayBuffer):
        raise TypeError(
            f'the dataset must be a ReplayBuffer or "minari:ID"; got {type(dataset).__name__}'
        )
    if options:
        raise ValueError(f"the options {sorted(options)} are only for a dataset given by name")
    return dataset
