"""TorchRL's classes, each a facade over the layers below."""
