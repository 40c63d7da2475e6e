"""Networks, and the modules that make policies of them."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import nn


class MLP(nn.Module):
    """Linear layers with ReLU between them. Input of any real dtype is taken as float32."""

    def __init__(self, inputs: int, hidden_sizes: Sequence[int], outputs: int) -> None:
        super().__init__()
        sizes = [inputs, *hidden_sizes, outputs]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = features.float()
        *hidden, last = self.layers
        for layer in hidden:
            features = layer(features).relu_()
        output: torch.Tensor = last(features)
        return output


class QValueActor(nn.Module):
    """The greedy policy of a Q-network: writes the index of the best action to ``action``.

    Args:
        module: maps observations ``[..., *observation_shape]`` to values ``[..., actions]``.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        return step.set("action", self.module(step["observation"]).argmax(-1))
