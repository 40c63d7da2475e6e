"""TorchRL's classes, each a facade over the layers below."""

import relive.indexes  # noqa: F401  (a storage from another process may bring any kind of index)
