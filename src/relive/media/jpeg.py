"""JPEG, through libjpeg-turbo. Both ways run without the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np

from relive.media.pixels import Image
from relive.runtime.extras import library

DEFAULT_QUALITY = 84
_HUFFMAN_TABLE, _START_OF_SCAN = 0xC4, 0xDA


def simplejpeg() -> Any:
    return library("simplejpeg", "robots", "JPEG")


def encode(image: Image, quality: int = DEFAULT_QUALITY) -> bytes:
    """Of `[H, W, 3]` or `[H, W, 1]`."""
    space, sampling = ("GRAY", "Gray") if image.shape[2] == 1 else ("RGB", "420")
    data: bytes = simplejpeg().encode_jpeg(np.ascontiguousarray(image), quality, space, sampling)
    return data


def without_huffman_tables(data: bytes) -> bytes:
    """As in Motion JPEG, where the standard ones are implied. They are 15% of a 96 x 96 image."""
    kept, start = [data[:2]], 2
    while (marker := data[start + 1]) != _START_OF_SCAN:
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        if marker != _HUFFMAN_TABLE:
            kept.append(data[start:end])
        start = end
    return b"".join([*kept, data[start:]])


def decode(data: Any, shape: tuple[int, int, int]) -> Image:
    """The `[H, W, C]` image in a buffer. Raises ValueError if it is damaged, or of another size."""
    image = np.empty(shape, np.uint8)
    found = simplejpeg().decode_jpeg(data, "GRAY" if shape[2] == 1 else "RGB", buffer=image)
    if found.shape != shape:
        raise ValueError(f"the JPEG has shape {[*found.shape]}, not {[*shape]}")
    return image
