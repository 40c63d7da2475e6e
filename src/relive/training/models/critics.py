"""Networks from observations and continuous actions to values."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relive.training.models.bounds import ActionBounds
from relive.training.models.entries import ObservationShape
from relive.training.models.networks import make_encoder


class Critics(nn.Module):
    """``count`` independent MLPs, computed together with one batched product a layer.

    Takes the observation's tensors and then the action. Returns ``[count, ...]``, or ``[...]`` for
    one critic. The critics share one encoder.
    """

    def __init__(
        self,
        observation_shape: ObservationShape,
        bounds: ActionBounds,
        hidden_sizes: Sequence[int],
        count: int,
    ) -> None:
        super().__init__()
        self.encoder, features = make_encoder(observation_shape)
        self.bounds = bounds
        self._count = count
        sizes = [features + bounds.size, *hidden_sizes, 1]
        self.layers = nn.ModuleList(
            _BatchedLinear(count, inputs, outputs) for inputs, outputs in itertools.pairwise(sizes)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        *observation, action = inputs
        features = observation[0].float() if self.encoder is None else self.encoder(*observation)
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
