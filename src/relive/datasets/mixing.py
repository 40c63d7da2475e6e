"""One batch from an offline and an online one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor

from relive.api.units.base import ANCHOR_GENERATION_KEY, ANCHOR_KEY
from relive.datasets.concatenation import concatenated
from relive.engine.positions import GENERATION_KEY
from relive.records.items import count_records
from relive.records.schema import INDEX_KEY
from relive.records.structure import Path, describe

# In a mixed batch these would not say which buffer they are about.
PLACES = (INDEX_KEY, GENERATION_KEY, ANCHOR_KEY, ANCHOR_GENERATION_KEY)
_SEQUENCE_KEY = "sequence_id"


def numbered_after(earlier: Any, later: Any) -> Any:
    """`later`, with the ids of its sequences going on from those of `earlier`."""
    if all(isinstance(each, TensorDictBase) and _SEQUENCE_KEY in each for each in (earlier, later)):
        later[_SEQUENCE_KEY] = later[_SEQUENCE_KEY] + earlier[_SEQUENCE_KEY].max() + 1
    return later


def joined(offline: Any, online: Any, dropped: list[Path], path: Path = ()) -> Any:
    """The records of both, with the keys that both have. The others are added to `dropped`."""
    if isinstance(offline, Tensor) and isinstance(online, Tensor):
        if offline.shape[1:] != online.shape[1:]:
            raise ValueError(
                f"{describe(path)} has shape {[*offline.shape[1:]]} offline, "
                f"but {[*online.shape[1:]]} online"
            )
        parts = [offline.to(online.device), online]
        same = offline.dtype == online.dtype
        return torch.cat(parts) if same else concatenated(parts, describe(path))
    if is_non_tensor(offline) and is_non_tensor(online):
        return NonTensorStack(*offline.unbind(0), *online.unbind(0))
    if isinstance(offline, Mapping) and isinstance(online, Mapping):
        return _joined_mappings(offline, online, dropped, path)
    if type(offline) is not type(online):
        raise TypeError(
            f"{describe(path)} is a {type(offline).__name__} offline, "
            f"but a {type(online).__name__} online"
        )
    if isinstance(offline, tuple):
        pairs = enumerate(zip(offline, online, strict=True))
        parts = [joined(one, other, dropped, (*path, n)) for n, (one, other) in pairs]
        return getattr(offline, "_make", tuple)(parts)
    if isinstance(offline, np.ndarray):
        return np.concatenate([offline, online])
    return offline + online if isinstance(offline, list) else torch.cat([offline, online])


def _joined_mappings(offline: Any, online: Any, dropped: list[Path], path: Path) -> Any:
    ours, theirs = dict(offline.items()), dict(online.items())
    entries = {k: joined(v, theirs[k], dropped, (*path, k)) for k, v in ours.items() if k in theirs}
    if not entries and not path:
        raise KeyError(f"no key is both offline ({[*ours]}) and online ({[*theirs]})")
    dropped += [(*path, key) for key in ours.keys() ^ theirs.keys()]
    models = [each for each in (online, offline) if isinstance(each, TensorDictBase)]
    if not models:
        return entries
    size, model = count_records(offline) + count_records(online), models[0]
    made = TensorDict(entries, [size, *model.batch_size[1:]], device=model.device)
    if names := next(filter(any, (each.names for each in models if each.ndim == model.ndim)), None):
        made.names = names
    return made
