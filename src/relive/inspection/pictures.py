"""Which keys hold images, and small pictures of them."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from relive.media.pixels import camera_layout
from relive.records.schema import Leaf
from relive.records.structure import Path

_SMALLEST_SIDE = 16
_ENLARGED_SIDE = 128  # up to which a page enlarges a frame, and with it any flaw


def is_image(path: Path, leaf: Leaf, is_declared: bool = False) -> bool:
    """What an export takes for a camera, and whatever else can be drawn: stacks and depth.

    Plain floats count only with a dimension for channels, or with "depth" in their key.
    """
    if leaf.form or len(leaf.shape) < 2 or 0 in leaf.shape:
        return False
    is_uint8, is_float = leaf.dtype == torch.uint8, leaf.dtype.is_floating_point
    if is_declared or camera_layout(str(path), leaf.shape, is_uint8=is_uint8, is_float=is_float):
        return True
    if min(latest_frame(torch.empty(leaf.shape, device="meta")).shape[:2]) < _SMALLEST_SIDE:
        return False
    if not is_float:
        return leaf.dtype in (torch.uint8, torch.uint16)
    has_channels = len(leaf.shape) > 2 and min(leaf.shape[-3], leaf.shape[-1]) <= 4
    return has_channels or "depth" in str(path).lower()


def latest_frame(image: Tensor) -> Tensor:
    """That of one record's image or stack, as `[height, width]` or `[height, width, 3]`."""
    while image.ndim > 3 or (image.ndim == 3 and 3 not in (image.shape[0], image.shape[2])):
        image = image[..., -1] if image.ndim == 3 and image.shape[2] < image.shape[0] else image[-1]
    return image.movedim(0, -1) if image.ndim == 3 and image.shape[2] != 3 else image


def finite_range(frame: Tensor) -> list[float]:
    values = frame.double().numpy()
    values = values[np.isfinite(values)]
    return [float(values.min()), float(values.max())] if len(values) else []


def encode(frame: Tensor, span: Sequence[float], side: int, format: str) -> bytes:
    """A file of at most `side` pixels each way. But for uint8, `span` goes from black to white."""
    if frame.dtype != torch.uint8:
        low, high = span
        shares = (frame.double() - low) / (high - low or 1)
        frame = (255 * shares.nan_to_num(0, 0, 0).clamp(0, 1)).round().to(torch.uint8)
    # A plane at a time, since torch is slow to move channels last.
    planes = [Image.fromarray(plane) for plane in np.moveaxis(np.atleast_3d(frame.numpy()), -1, 0)]
    image, file = Image.merge("RGB" if len(planes) == 3 else "L", planes), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BOX, reducing_gap=1)
    is_small = max(image.size) <= _ENLARGED_SIDE
    image.save(file, format, **({"quality": 92, "subsampling": 0} if is_small else {"quality": 80}))
    return file.getvalue()
