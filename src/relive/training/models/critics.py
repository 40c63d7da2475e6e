"""Networks from observations and continuous actions to values."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relive.training.models.bounds import ActionBounds
from relive.training.models.networks import CNN


class Critics(nn.Module):
    """``count`` independent MLPs, computed together with one batched product a layer.

    Returns ``[count, ...]``, or ``[...]`` for one critic. Images pass through one shared CNN.
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        bounds: ActionBounds,
        hidden_sizes: Sequence[int],
        count: int,
    ) -> None:
        super().__init__()
        self.encoder = CNN(observation_shape) if len(observation_shape) > 1 else None
        self.bounds = bounds
        self._count = count
        features = observation_shape[0] if self.encoder is None else self.encoder.outputs
        sizes = [features + bounds.size, *hidden_sizes, 1]
        self.layers = nn.ModuleList(
            _BatchedLinear(count, inputs, outputs) for inputs, outputs in itertools.pairwise(sizes)
        )

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        features = observation.float() if self.encoder is None else self.encoder(observation)
        features = torch.cat([features, self.bounds.to_unit(action)], -1)
        rows = features.shape[:-1]
        features = features.flatten(0, -2).expand(self._count, -1, -1)
        *hidden, last = self.layers
        for layer in hidden:
            features = layer(features).relu_()
        values: Tensor = last(features)
        return values.view(rows if self._count == 1 else (self._count, *rows))


class _BatchedLinear(nn.Module):
    """``count`` linear layers, which start as ``nn.Linear`` does."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        limit = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(count, inputs, outputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.empty(count, 1, outputs).uniform_(-limit, limit))

    def forward(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, features, self.weight)
