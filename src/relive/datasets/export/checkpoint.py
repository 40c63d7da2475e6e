"""A Relive checkpoint that holds the records themselves, with each camera as `Images`."""

from __future__ import annotations

from pathlib import Path as FilePath
from typing import ClassVar

import torch
from tensordict import NonTensorStack, TensorDict

from relive.api.buffers.tensordict_buffer import TensorDictReplayBuffer
from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.export.cameras import CODECS, Encoding
from relive.datasets.export.columns import Array
from relive.datasets.export.keys import TRAJECTORY_IDS
from relive.datasets.export.steps import Steps
from relive.engine.boundaries import USUAL_IDS
from relive.fields.images import Images
from relive.records.structure import NestedKey, Path


class CheckpointWriter:
    is_folder: ClassVar[bool] = True
    codecs: ClassVar[tuple[str, ...]] = CODECS

    def __init__(self, steps: Steps, encoding: Encoding, destination: FilePath) -> None:
        self._steps, self._encoding = steps, encoding
        if not any(path in steps.columns for path in USUAL_IDS):
            steps.number_episodes(TRAJECTORY_IDS)  # or one that just stops would run into the next

    def write(self, path: FilePath) -> None:
        steps, (codec, quality) = self._steps, self._encoding
        kind = Images(codec or "zstd", quality=quality)
        fields: dict[NestedKey, Images] = dict.fromkeys(steps.cameras, kind)
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(steps.total, fields=fields))
        for episode in steps.episodes:
            for piece in steps.pieces(episode, steps.columns):
                entries = {key: self._entry(key, values) for key, values in piece.values.items()}
                buffer.extend(TensorDict(entries, [piece.stop - piece.start]))
        buffer.dumps(path, allow_pickle=False)

    def _entry(self, path: Path, values: Array) -> object:
        if values.dtype == object:
            return NonTensorStack(*values)
        if self._encoding.codec and (camera := self._steps.cameras.get(path)):
            values = camera.levels(values, self._encoding)
        return torch.from_numpy(values)
