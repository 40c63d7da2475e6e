"""The interface of whatever turns an image into bytes and back, and how a file names one."""

from __future__ import annotations

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TypedDict

import torch
from torch import Tensor


class Codec(ABC):
    """The base class of your own image compression, for `Images(codec=...)`.

    Both methods may be called from several threads at once. An image of zeros reaches neither.

    Checkpoints and files hold no code, only the class's name and its constructor's arguments. Keep
    each of those in an attribute of the same name, as a number, text or None: `relive.load` and
    `relive.attach` can then make the codec again, in a program that has imported its class.

    Examples:
        >>> import zlib
        >>> class Zlib(Codec):
        ...     def encode(self, image):
        ...         return zlib.compress(image.numpy())
        ...
        ...     def decode(self, data, shape, dtype):
        ...         pixels = bytearray(zlib.decompress(data))
        ...         return torch.frombuffer(pixels, dtype=dtype).view(shape)
        >>> from relive import LazyTensorStorage
        >>> from relive.fields import Images
        >>> storage = LazyTensorStorage(100, fields={"pixels": Images(Zlib())})
    """

    @abstractmethod
    def encode(self, image: Tensor) -> bytes:
        """Compress one image.

        Args:
            image: one frame, contiguous and on the CPU.

        Returns:
            The bytes to store: at least one, and less than 16 MiB.
        """

    @abstractmethod
    def decode(self, data: bytes, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Restore an image from what `encode` made of it.

        Args:
            data: what `encode` returned.
            shape: the shape of the frame that `encode` was given.
            dtype: the dtype of that frame.

        Returns:
            A tensor of that shape and dtype.
        """


class CodecRecipe(TypedDict):
    name: str
    arguments: dict[str, object] | None  # None if they are not all known


def recipe_of_codec(codec: Codec) -> CodecRecipe:
    if isinstance(codec, NamedCodec):
        return codec.recipe
    names = inspect.signature(type(codec)).parameters
    arguments = {name: getattr(codec, name, ...) for name in names}
    known = all(isinstance(value, int | float | str | None) for value in arguments.values())
    return {"name": _name_of(type(codec)), "arguments": arguments if known else None}


class NamedCodec(Codec):
    """One that stored data names. It is made at first use, and only from an imported class."""

    def __init__(self, recipe: CodecRecipe) -> None:
        self.recipe = recipe
        self._made: Codec | None = None

    def encode(self, image: Tensor) -> bytes:
        return self._codec().encode(image)

    def decode(self, data: bytes, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return self._codec().decode(data, shape, dtype)

    def __repr__(self) -> str:
        return f"{self.recipe['name']}({json.dumps(self.recipe['arguments'])})"

    def _codec(self) -> Codec:
        if self._made is None:
            name, arguments = self.recipe["name"], self.recipe["arguments"]
            found = [cls for cls in _subclasses(Codec) if _name_of(cls) == name]
            if not found:
                raise MissingCodec(f"the images were encoded by {name}; import its module first")
            if arguments is None:
                raise MissingCodec(
                    f"the images were encoded by {name}, whose arguments are not stored; load them "
                    "into a storage that was given that codec"
                )
            self._made = found[-1](**arguments)
        return self._made


class MissingCodec(LookupError):
    pass


def _name_of(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__  # as `spawn` has it
    return f"{module}:{cls.__qualname__}"


def _subclasses(cls: type[object]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
