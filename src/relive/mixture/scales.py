"""Images of bytes and images of floats, which joining would promote without scaling."""

from __future__ import annotations

from collections.abc import Collection

import torch
from tensordict import LazyStackedTensorDict
from torch import Tensor

from relive.media.pixels import channel_dim, is_plane
from relive.mixture.joining import Part
from relive.records.structure import describe, lookup
from relive.records.trees import BATCHES


def check_scales(parts: list[Part], datasets: Collection[int]) -> None:
    """Raise if one of the members in `datasets` has images whose scale another's may not have."""
    # One record of a lazy stack shows its dtypes, and looking there copies nothing.
    others = [
        data.tensordicts[0] if isinstance(data := part.data, LazyStackedTensorDict) else data
        for _, part in parts
    ]
    for columns, spec in (BATCHES.flatten(part.data) for n, part in parts if n in datasets):
        for path, own in zip(spec.paths(), columns, strict=True):
            if not _are_images(own):
                continue
            for other in (lookup(data, path) for data in others):
                if isinstance(other, Tensor) and _differ_in_scale(own, other):
                    raise TypeError(
                        f"the images under {describe(path)} are {own.dtype} in the dataset, but "
                        f"{other.dtype} in another buffer, so their scales may differ; store them "
                        "in one dtype, or give the dataset a transform that converts its own"
                    )


def _are_images(column: object) -> bool:
    if not isinstance(column, Tensor) or column.is_nested:
        return False
    shape = column.shape[1:]
    return channel_dim(shape) is not None or is_plane(shape[-2:])


def _differ_in_scale(own: Tensor, other: Tensor) -> bool:
    has_floats = own.is_floating_point() or other.is_floating_point()
    return has_floats and torch.uint8 in (own.dtype, other.dtype)
