"""Networks from observations to numbers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from relive.training.checks import check_count, check_positive
from relive.training.models.entries import (
    Entry,
    ObservationShape,
    entries_in,
    is_dict_shape,
)
from relive.training.models.exploration import is_exploring
from relive.training.modes import outside_inference

_LARGE_IMAGE = 36  # the least side that the large convolutions fit
# Filters, kernel, stride and padding. The large ones are those of Mnih et al. 2015.
_LARGE_CONVOLUTIONS = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
_SMALL_CONVOLUTIONS = ((16, 3, 1, 1), (32, 3, 2, 1))


class NoisyLinear(nn.Linear):
    """A linear layer with learnt, factorised Gaussian noise on its weights (Fortunato et al. 2018).

    A network of these explores without epsilon-greedy. The noise stays the same until
    ``reset_noise``. It is off in ``eval`` mode and during an evaluation.

    Args:
        in_features: the size of each input.
        out_features: the size of each output.
        bias: add a bias, which has noise too.
        device: where the weights are made. None means torch's default.
        dtype: the weights' dtype. None means torch's default.
        std_init: the noise's scale starts at ``std_init / sqrt(in_features)``.

    Raises:
        ValueError: if ``in_features`` or ``std_init`` is not positive.

    Examples:
        >>> layer, features = NoisyLinear(4, 2), torch.ones(4)
        >>> before = layer(features)
        >>> layer.reset_noise()
        >>> torch.equal(layer(features), before)
        False
    """

    input_noise: Tensor
    output_noise: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        std_init: float = 0.5,
    ) -> None:
        check_count("in_features", in_features)
        sigma = check_positive("std_init", std_init) / in_features**0.5
        super().__init__(in_features, out_features, bias, device, dtype)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma)) if bias else None
        self.register_buffer("input_noise", self.weight.new_empty(in_features))
        self.register_buffer("output_noise", self.weight.new_empty(out_features))
        self.reset_noise()

    def reset_noise(self) -> None:
        """Draw new noise, which the layer keeps until the next call."""
        # New tensors, since a backward pass that is still to come needs the old ones.
        with outside_inference():
            self.input_noise = _signed_root(torch.randn_like(self.input_noise))
            self.output_noise = _signed_root(torch.randn_like(self.output_noise))

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layer, with its present noise unless that is off.

        Args:
            features: the inputs, ``[..., in_features]``.

        Returns:
            The outputs, ``[..., out_features]``.
        """
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if self.training and is_exploring():
            weight = weight.addcmul(self.weight_sigma, self.output_noise.outer(self.input_noise))
            if self.bias_sigma is not None:
                bias = bias.addcmul(self.bias_sigma, self.output_noise)
        return functional.linear(features, weight, bias)


def reset_noise(module: nn.Module) -> None:
    """Draw new noise for a ``NoisyLinear``. ``model.apply(reset_noise)`` does so for a whole model.

    Args:
        module: a layer. Nothing happens unless it is a ``NoisyLinear``.
    """
    if isinstance(module, NoisyLinear):
        module.reset_noise()


def _signed_root(values: Tensor) -> Tensor:
    return values.abs().sqrt_().copysign_(values)


class MLP(nn.Module):
    """Linear layers with an activation between them. Any real input is taken as float32."""

    def __init__(
        self,
        inputs: int,
        hidden_sizes: Sequence[int],
        outputs: int,
        linear: type[nn.Linear] = nn.Linear,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
    ) -> None:
        super().__init__()
        sizes = [inputs, *hidden_sizes, outputs]
        self.layers = nn.ModuleList(map(linear, sizes, sizes[1:]))
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()
        *hidden, last = self.layers
        for layer in hidden:
            features = self.activation(layer(features))
        output: Tensor = last(features)
        return output


class CNN(nn.Module):
    """Turns images into vectors of ``outputs`` features. uint8 pixels are scaled to [0, 1].

    Args:
        shape: ``[height, width]``, or that with channels at whichever end is shorter.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self._image_dims = len(shape)
        self._shape = tuple(shape) if len(shape) == 3 else (1, *shape)
        self._channels_last = self._shape[2] < self._shape[0]
        channels, *sides = self._shape
        if self._channels_last:
            *sides, channels = self._shape
        plan = _LARGE_CONVOLUTIONS if min(sides) >= _LARGE_IMAGE else _SMALL_CONVOLUTIONS
        self.layers = nn.ModuleList()
        for filters, kernel, stride, padding in plan:
            self.layers.append(nn.Conv2d(channels, filters, kernel, stride, padding))
            channels = filters
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.outputs = channels * math.prod(sides)

    def forward(self, images: Tensor) -> Tensor:
        features = images.reshape(-1, *self._shape)
        if self._channels_last:
            features = features.permute(0, 3, 1, 2)
        features = features / 255 if features.dtype is torch.uint8 else features.float()
        for layer in self.layers:
            features = layer(features).relu_()
        return features.reshape(*images.shape[: -self._image_dims], self.outputs)


class DictEncoder(nn.Module):
    """Turns the entries of a ``Dict`` observation into one vector of ``outputs`` features.

    Each image has a CNN of its own, discrete values become one-hot, and the rest are flattened.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__()
        encoders = [
            CNN(entry.shape) if entry.kind == "image" else _Flatten(entry) for entry in entries
        ]
        self.encoders = nn.ModuleList(encoders)
        self.outputs: int = sum(encoder.outputs for encoder in encoders)

    def forward(self, *inputs: Tensor) -> Tensor:
        pairs = zip(self.encoders, inputs, strict=True)
        return torch.cat([encoder(values) for encoder, values in pairs], -1)


class _Flatten(nn.Module):
    def __init__(self, entry: Entry) -> None:
        super().__init__()
        self._entry = entry
        self.outputs = entry.flat_size

    def forward(self, values: Tensor) -> Tensor:
        return self._entry.flatten(values)


class _DictNetwork(nn.Module):
    """An ``nn.Sequential`` would take only one input."""

    def __init__(self, encoder: DictEncoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.head(self.encoder(*inputs))
        return output


def make_encoder(observation_shape: ObservationShape) -> tuple[CNN | DictEncoder | None, int]:
    """The encoder, which a vector does not need, and the number of features that it gives."""
    entries = entries_in(observation_shape)
    encoder: CNN | DictEncoder
    if is_dict_shape(observation_shape):
        encoder = DictEncoder(entries)
    elif entries[0].kind == "image":
        encoder = CNN(entries[0].shape)
    else:
        return None, entries[0].flat_size
    return encoder, encoder.outputs


def with_encoder(
    observation_shape: ObservationShape, make_head: Callable[[int], nn.Module]
) -> nn.Module:
    """``make_head(number of features)``, behind the encoder that the observations need."""
    encoder, features = make_encoder(observation_shape)
    head = make_head(features)
    if isinstance(encoder, DictEncoder):
        return _DictNetwork(encoder, head)
    return head if encoder is None else nn.Sequential(encoder, head)


def make_network(
    observation_shape: ObservationShape,
    hidden_sizes: Sequence[int],
    outputs: int,
    activation: Callable[[Tensor], Tensor] = torch.relu_,
) -> nn.Module:
    return with_encoder(
        observation_shape, lambda inputs: MLP(inputs, hidden_sizes, outputs, activation=activation)
    )


class Dueling(nn.Module):
    """Action values as a state's value plus centred advantages (Wang et al. 2016)."""

    def __init__(self, value: nn.Module, advantage: nn.Module) -> None:
        super().__init__()
        self.value = value
        self.advantage = advantage

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantage(features)
        values: Tensor = advantages + (self.value(features) - advantages.mean(-1, keepdim=True))
        return values
