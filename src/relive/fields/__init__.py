"""How a storage keeps each key: the kinds for `LazyTensorStorage(fields={key: kind})`."""

from relive.fields.cast import Cast
from relive.fields.images import Images
from relive.fields.variable import Json, Ragged
from relive.heap.codec import Codec
from relive.records.jagged import pad

__all__ = ["Cast", "Codec", "Images", "Json", "Ragged", "pad"]
