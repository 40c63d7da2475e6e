"""Uint8 images as codecs have them, `[H, W, C]`, and as users do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from relive import _native

Image = NDArray[np.uint8]

LEAST_SIDE = 32  # of an image that only its size tells from a table of numbers
_CHANNELS = (1, 3, 4)


def channel_dim(shape: Sequence[int]) -> int | None:
    """That of the images that `shape` ends in, counted from the end; None if it has none."""
    if len(shape) < 3 or sorted(shape[-3:])[1] <= max(_CHANNELS):
        return None
    return next((dim for dim in (-3, -1) if shape[dim] in _CHANNELS), None)


def is_plane(shape: Sequence[int]) -> bool:
    """Whether it is `[H, W]`, and large enough to be a grey image."""
    return len(shape) == 2 and min(shape) >= LEAST_SIDE


def new_images(shape: Sequence[int]) -> Image:
    """Unfilled memory that is recycled once it is dropped, since fresh pages cost more to fault in
    than to fill. `torch.from_numpy` makes a tensor of it."""
    images: Image = _native.new_bytes(shape).numpy()
    return images


def channels_last(image: Image) -> Image:
    """A view of `[H, W]`, `[H, W, C]` or `[C, H, W]` as `[H, W, C]`, where C is 1 or 3."""
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[2] in (1, 3) else image.transpose(1, 2, 0)


def copy_planes(output: Image, image: Image) -> None:
    """Copy `[H, W, C]`, whose rows may be padded, into a contiguous `[C, H, W]`."""
    _native.to_planes(output, image)
