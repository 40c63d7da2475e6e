"""A camera's pictures as uint8, and as files."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import PIL.Image

from relive.datasets.export.columns import Array, Column
from relive.media import jpeg
from relive.media.pixels import Image, camera_layout
from relive.records.structure import Path, describe
from relive.runtime.threads import in_threads

CODECS = ("jpeg", "h264", "av1")
_ROUNDING = 0.07  # of 255 levels: float16 keeps level / 255 about this well


class Encoding(NamedTuple):
    """With no codec it is lossless."""

    codec: str | None
    quality: int | None


@dataclass
class Camera:
    path: Path
    shape: tuple[int, int, int]  # height, width, and 1 or 3 channels
    channels_first: bool
    _white: int = 0  # in a float camera: 1 or 255, as its first values that are not black show

    def images(self, values: Array, encoding: Encoding) -> Image:
        """Uint8 `[steps, H, W, C]`, which may be a view."""
        values = self.levels(values, encoding)
        if self.channels_first:
            return np.moveaxis(values, 1, -1)
        return values.reshape(-1, *self.shape)

    def levels(self, values: Array, encoding: Encoding) -> Image:
        """Floats from 0 to 1, or whole ones from 0 to 255, as uint8."""
        if values.dtype == np.uint8:
            return values
        if not self._white and values.any():
            self._white = 255 if values.max() >= 2 else 1
        white = self._white or 1
        scaled = values.astype(np.float32) * (255 // white)
        levels = scaled.round()
        if not (levels.min() >= 0 and levels.max() <= 255):
            raise ValueError(
                f"{describe(self.path)} is a float image with values outside 0 to {white}; "
                "store it as uint8, or pass it in exclude"
            )
        if white == 255 and (scaled != levels).any():
            raise ValueError(
                f"{describe(self.path)} is a float image with values above 1, and some that are "
                "not whole; store it as uint8, or pass it in exclude"
            )
        if encoding.codec is None and np.abs(scaled - levels).max() > _ROUNDING:
            raise ValueError(
                f"{describe(self.path)} is a float image that 8 bits cannot hold exactly; "
                "choose a codec, or pass it in exclude"
            )
        return levels.astype(np.uint8)


def camera_of(path: Path, column: Column) -> Camera | None:
    is_uint8, is_float = column.dtype == np.uint8, column.dtype.kind == "f"
    layout = camera_layout(str(path[-1]), column.shape, is_uint8=is_uint8, is_float=is_float)
    return None if layout is None else Camera(path, *layout)


def encode_each(images: Image, encoding: Encoding) -> list[bytes]:
    """As JPEG files, or without a codec as PNG."""
    if encoding.codec is None:
        return in_threads(_png, [*images])
    quality = encoding.quality or jpeg.DEFAULT_QUALITY
    return in_threads(lambda image: jpeg.encode(image, quality), [*images])


def _png(image: Image) -> bytes:
    pixels, file = image[..., 0] if image.shape[2] == 1 else image, io.BytesIO()
    picture = PIL.Image.fromarray(np.ascontiguousarray(pixels))
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
