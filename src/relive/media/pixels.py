"""Which keys hold images, and their layouts: codecs have `[H, W, C]`, and users any."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relive import _native

Image = NDArray[np.uint8]

_LEAST_SIDE = 32  # of an image that only its size tells from a table of numbers
_CHANNELS = (1, 3, 4)


def channel_dim(shape: Sequence[int]) -> int | None:
    """That of the images that `shape` ends in, counted from the end; None if it has none."""
    if len(shape) < 3 or sorted(shape[-3:])[1] <= max(_CHANNELS):
        return None
    return next((dim for dim in (-3, -1) if shape[dim] in _CHANNELS), None)


def is_plane(shape: Sequence[int]) -> bool:
    """Whether it is `[H, W]`, and large enough to be a grey image."""
    return len(shape) == 2 and min(shape) >= _LEAST_SIDE


class CameraLayout(NamedTuple):
    shape: tuple[int, int, int]  # height, width, and 1 or 3 channels
    channels_first: bool


def camera_layout(
    key: str, shape: Sequence[int], *, is_uint8: bool, is_float: bool
) -> CameraLayout | None:
    """That of a key whose values are single pictures, or None. Depth and stacks are no cameras.

    Uint8 ones are grey or in colour. Float ones are in colour, and large or named as in LeRobot.
    """
    if is_uint8 and is_plane(shape):
        return CameraLayout((shape[0], shape[1], 1), False)
    is_named = ".image" in key
    if len(shape) != 3 or not (dim := channel_dim(shape) or (-3 if is_named else None)):
        return None
    height, width, channels = (*shape[1:], shape[0]) if dim == -3 else shape
    if is_uint8:
        is_camera = channels in (1, 3)
    else:
        is_camera = is_float and channels == 3 and (is_named or is_plane((height, width)))
    return CameraLayout((height, width, channels), dim == -3) if is_camera else None


def channels_last(image: Image) -> Image:
    """A view of `[H, W]`, `[H, W, C]` or `[C, H, W]` as `[H, W, C]`, where C is 1 or 3."""
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[2] in (1, 3) else image.transpose(1, 2, 0)


def copy_planes(output: Image, image: Image) -> None:
    """Copy `[H, W, C]`, whose rows may be padded, into a contiguous `[C, H, W]`."""
    _native.to_planes(output, image)
