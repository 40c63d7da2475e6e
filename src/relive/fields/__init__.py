"""How a storage keeps each key: the kinds for `LazyTensorStorage(fields={key: kind})`."""

from relive.fields.cast import Cast
from relive.fields.images import Images
from relive.heap.codec import Codec

__all__ = ["Cast", "Codec", "Images"]
