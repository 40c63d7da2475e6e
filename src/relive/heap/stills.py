"""Frames that are encoded one by one: as JPEG, or by a user's codec."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from relive.heap.codec import Codec, MissingCodec, recipe_of_codec
from relive.heap.heap import MAX_VALUE_BYTES
from relive.heap.stacks import Frame, Stacks, as_frame
from relive.media import jpeg
from relive.media.pixels import channels_last, copy_planes
from relive.runtime.refusals import is_from_handler


class StillCodec(Protocol):
    @property
    def format(self) -> object:
        """Equal among codecs that decode each other's bytes, in any process."""

    def encode(self, frame: bytes) -> bytes: ...

    def decode(self, data: bytes, output: Frame) -> None:
        """Raises ValueError if `data` is damaged."""


@dataclass(frozen=True)
class Jpeg:
    stacks: Stacks
    quality: int
    format = "jpeg"

    def encode(self, frame: bytes) -> bytes:
        image = np.frombuffer(frame, np.uint8).reshape(self.stacks.frame_shape)
        return jpeg.without_huffman_tables(jpeg.encode(channels_last(image), self.quality))

    def decode(self, data: bytes, output: Frame) -> None:
        target = channels_last(output)
        height, width, channels = target.shape
        try:
            image = jpeg.decode(data, (height, width, channels))
        except ValueError as error:
            raise ValueError(f"a stored frame is damaged: {error}") from error
        if (planes := target.transpose(2, 0, 1)).flags.c_contiguous:
            copy_planes(planes, image)
        else:
            target[:] = image


@dataclass(frozen=True)
class UsersCodec:
    stacks: Stacks
    codec: Codec

    @property
    def format(self) -> object:
        return recipe_of_codec(self.codec)

    def encode(self, frame: bytes) -> bytes:
        codec, image = self.codec, torch.frombuffer(bytearray(frame), dtype=self.stacks.leaf.dtype)
        data = codec.encode(image.view(self.stacks.frame_shape))
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"the encode of {codec!r} must return bytes; got {type(data).__name__}")
        if not 0 < len(data := bytes(data)) <= MAX_VALUE_BYTES:
            raise ValueError(
                f"the encode of {codec!r} must return from 1 to {MAX_VALUE_BYTES:,} bytes; "
                f"got {len(data):,}"
            )
        return data

    def decode(self, data: bytes, output: Frame) -> None:
        codec, shape, dtype = self.codec, self.stacks.frame_shape, self.stacks.leaf.dtype
        try:
            image = codec.decode(data, shape, dtype)
        except Exception as error:  # of any class, since it is the user's code
            if isinstance(error, MissingCodec) or is_from_handler(error):
                raise
            raise ValueError(f"{codec!r} cannot decode a stored frame: {error!r}") from error
        if not isinstance(image, Tensor) or (image.shape, image.dtype) != (shape, dtype):
            got = f"{image.dtype} {[*image.shape]}" if isinstance(image, Tensor) else type(image)
            raise ValueError(f"the decode of {codec!r} must return {dtype} {[*shape]}; got {got}")
        output[...] = as_frame(image.detach().cpu())
