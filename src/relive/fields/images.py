"""The kind for images and stacks of them."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass

import torch

from relive.fields.base import Field, Kind
from relive.fields.frames import LosslessField, StillsField, VideoField
from relive.heap.codec import Codec
from relive.heap.heap import MAX_VALUE_BYTES
from relive.heap.stacks import Stacks
from relive.heap.stills import Jpeg, UsersCodec
from relive.media import jpeg, video
from relive.records.convert import dtype_name
from relive.records.schema import Leaf, Schema
from relive.records.structure import Path, describe, parent_of
from relive.runtime.numbers import whole_number

LOSSY_CODECS = ("jpeg", *video.CODECS)
_DEEPEST_STACK = 32  # past this, one of the longest dimensions is surely a side of the image
_LONGEST_LOSSY_SIDE = 8192


@dataclass(frozen=True)
class Images(Kind):
    """Keeps a key's images compressed, and each distinct frame once.

    Their channels are first or last, and they are read in the shape and dtype that were written.
    The lossless codecs take uint8, uint16 or floats, and any data reads back bit for bit. The lossy
    ones take uint8 that is grey or RGB, with sides of up to 8,192 pixels, and need the extra
    `robots`.

    Args:
        codec: "zstd", or None to keep frames as they are, which are both lossless; "jpeg"; "h264"
            or "av1", which keep each episode as video; or a `Codec` of your own.
        quality: that of a lossy codec, from 1 to 100. None means 84 for JPEG, on libjpeg's scale,
            and 70 for video.
        stack_dim: the dimension of one observation that counts its frames: 0 for `[4, 84, 84]`, or
            -1 for `[84, 84, 4]`. None means that it is a single image.

    Raises:
        ValueError: if `codec` is unknown, or `quality` is out of range or given to a lossless
            codec.

    Examples:
        >>> from relive import LazyTensorStorage
        >>> storage = LazyTensorStorage(100, fields={"pixels": Images()})
        >>> storage.set(0, {"pixels": torch.ones(3, 64, 64, dtype=torch.uint8)})
        >>> storage.get(0)["pixels"].shape
        torch.Size([3, 64, 64])
    """

    codec: str | Codec | None = "zstd"
    _: KW_ONLY
    quality: int | None = None
    stack_dim: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.codec, Codec) and self.codec not in ("zstd", None, *LOSSY_CODECS):
            raise ValueError(
                "codec must be 'zstd', None, 'jpeg', 'h264', 'av1' or an instance of "
                f"relive.fields.Codec; got {self.codec!r}"
            )
        if self.quality is not None:
            if self.codec not in LOSSY_CODECS:
                raise ValueError(f"codec={self.codec!r} takes no quality; got {self.quality!r}")
            if (quality := whole_number("quality", self.quality)) > 100:
                raise ValueError(f"quality must be from 1 to 100; got {quality}")
            object.__setattr__(self, "quality", quality)
        if self.stack_dim is not None:
            object.__setattr__(self, "stack_dim", operator.index(self.stack_dim))


def images_fields(
    kind: Images, schema: Schema, paths: tuple[Path, ...], number: int
) -> list[Field]:
    stacks, last = (_stacks_of(schema, path, kind.stack_dim) for path in (paths[0], paths[-1]))
    if stacks != last:
        raise ValueError(
            f"{describe(paths[-1])} must have the dtype and shape of {describe(paths[0])}"
        )
    codec, place = kind.codec, (paths, stacks, f"frames/{number}/")
    if isinstance(codec, Codec):
        return [StillsField(*place, UsersCodec(stacks, codec), is_lossy=False)]
    if codec is None or codec == "zstd":
        return [LosslessField(*place, compresses=codec is not None)]
    _check_lossy(codec, stacks, paths[0])
    if codec == "jpeg":
        return [
            StillsField(*place, Jpeg(stacks, kind.quality or jpeg.DEFAULT_QUALITY), is_lossy=True)
        ]
    time = parent_of(schema, paths[0][:1]).batch
    return [VideoField(*place, codec, kind.quality or video.DEFAULT_QUALITY, time)]


def _stacks_of(schema: Schema, path: Path, dim: int | None) -> Stacks:
    parent = parent_of(schema, path)
    leaf: Leaf = parent.children[path[-1]]
    stacks = Stacks(Leaf(leaf.dtype, leaf.shape), parent.batch, dim)
    shape = list(stacks.shape)
    if dim is not None and not -len(shape) <= dim < len(shape):
        raise ValueError(f"stack_dim={dim} is outside the shape {shape} of {describe(path)}")
    if not 0 < stacks.frame_bytes <= MAX_VALUE_BYTES:
        raise ValueError(
            f"a frame of {describe(path)} has {stacks.frame_bytes:,} bytes; "
            f"it must have from 1 to {MAX_VALUE_BYTES:,}"
        )
    if stacks.depth > _DEEPEST_STACK and stacks.depth >= max(shape) / 2:
        raise ValueError(
            f"stack_dim={dim} would cut {describe(path)}, {shape}, "
            f"into {stacks.depth} frames; name the dimension that stacks them, or None"
        )
    return stacks


def _check_lossy(codec: str, stacks: Stacks, path: Path) -> None:
    shape, dtype = stacks.frame_shape, stacks.leaf.dtype
    if dtype != torch.uint8:
        raise ValueError(
            f"codec={codec!r} keeps uint8, but {describe(path)} is {dtype_name(dtype)}; write "
            "pictures as uint8, and keep depth with the lossless 'zstd'"
        )
    if not (len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})):
        raise ValueError(
            f"codec={codec!r} keeps frames of [H, W], [H, W, C] or [C, H, W] with C of 1 or 3, but "
            f"one of {describe(path)} is {[*shape]}; if it is several frames, give stack_dim"
        )
    if max(shape) > _LONGEST_LOSSY_SIDE:
        raise ValueError(
            f"codec={codec!r} keeps sides of up to {_LONGEST_LOSSY_SIDE}, but a frame of "
            f"{describe(path)} is {[*shape]}"
        )
