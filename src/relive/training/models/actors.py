"""Networks from observations to actions or their distributions, and the policies around them."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import InteractionType
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution
from typing_extensions import Self

from relive.training.keys import Key
from relive.training.models.bounds import ActionBounds
from relive.training.models.distributions import ClippedNormal, TanhNormal
from relive.training.models.exploration import is_exploring
from relive.training.models.inputs import check_in_keys, read_inputs
from relive.training.models.observation_format import ObservationFormat, as_array
from relive.training.modes import acting

_LOG_SCALE_RANGE = (-20.0, 2.0)


class Actor(nn.Module):
    """A policy made of a network from observations to actions. ``load_policy`` returns one.

    Call it on a TensorDict of steps, as collectors and ``evaluate`` do, or give ``predict`` an
    observation straight from the environment.

    Args:
        module: maps the tensors of ``in_keys`` to actions, or to a
            ``torch.distributions.Distribution`` of actions.
        in_keys: the keys of a step whose tensors ``module`` gets, as positional arguments in this
            order. A nested key is a tuple. None means ``["observation"]``.

    Attributes:
        module: the network.
        in_keys: the keys that it reads.
        observation_format: what ``predict`` knows of the environment's observations.
            ``load_policy`` sets it, and it is None in an actor that you built.

    Raises:
        ValueError: if ``in_keys`` is not a list of keys.

    Examples:
        >>> actor = Actor(nn.Sequential(nn.Linear(3, 1), nn.Tanh()))
        >>> actor(TensorDict(observation=torch.zeros(5, 3), batch_size=[5]))["action"].shape
        torch.Size([5, 1])
        >>> actor.predict(gym.make("Pendulum-v1").reset()[0]).shape
        (1,)
    """

    # Defaults on the class, for actors that were pickled without these attributes.
    in_keys: Sequence[Key] = ("observation",)
    observation_format: ObservationFormat | None = None

    def __init__(self, module: nn.Module, *, in_keys: Sequence[Key] | None = None) -> None:
        super().__init__()
        self.module = module
        self.in_keys = check_in_keys(in_keys)

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        """Choose an action for a step, or for each of a batch of steps.

        From a distribution, the action is a sample during a collection and the mode during an
        evaluation. Elsewhere it is a sample in ``train`` mode, and the mode in ``eval`` mode.

        Args:
            step: has the keys of ``in_keys``.

        Returns:
            ``step`` itself, with ``action`` written to it.

        Raises:
            KeyError: if ``step`` lacks one of ``in_keys``.
        """
        action = self.module(*self._inputs(step))
        if isinstance(action, Distribution):
            action = action.sample() if is_exploring(by_default=self.training) else action.mode
        return step.set("action", action)

    def predict(self, observation: Any, *, deterministic: bool = True) -> Any:
        """Choose the action for an observation as the environment returns it.

        It runs without gradients, on the device of the policy's weights. A policy from
        ``load_policy`` checks the observation, and flattens it if its run did. It does not repeat
        the run's Atari preprocessing or your own wrappers. An actor that you built gives its
        network the arrays as they are.

        Args:
            observation: an array, an integer, or a dict or tuple of those. For a batch, give a
                list of observations, or arrays with leading dimensions, as a vector environment
                returns them.
            deterministic: take the most likely action. False samples one, if the network returns
                a distribution, as those of SAC and PPO do.

        Returns:
            What ``env.step`` takes: an ``int`` for one discrete action, and otherwise a NumPy
            array, which starts with the batch's dimensions.

        Raises:
            ValueError: if a loaded policy gets a wrong key, shape or discrete value.
            KeyError: if an actor that you built does not find one of its ``in_keys``.
        """
        if self.observation_format is None:
            step = TensorDict(_as_step(observation), batch_size=())
        else:
            inputs = self.observation_format.read(observation)
            step = TensorDict(dict(zip(self.in_keys, inputs, strict=True)), batch_size=())
        weight = next(self.parameters(), None)
        with acting(InteractionType.DETERMINISTIC if deterministic else InteractionType.RANDOM):
            action = self(step if weight is None else step.to(weight.device))["action"]
        if not action.ndim and not action.is_floating_point():
            return int(action)
        # NumPy has no bfloat16, which autocast makes.
        return (action.float() if action.dtype is torch.bfloat16 else action).numpy(force=True)

    def _inputs(self, step: TensorDictBase) -> list[Any]:
        # Programs written for release 1 give a saved policy a `Dict` as one flat vector.
        if (known := self.observation_format) is not None and not known.flattened:
            flat = step.get("observation", None)
            if isinstance(flat, Tensor) and any(key not in step for key in self.in_keys):
                return known.unflatten(flat)
        return read_inputs(step, self.in_keys)


def _as_step(value: Any, is_whole: bool = True) -> Any:
    """A dict's entries are keys of the step itself, as in collected steps."""
    if isinstance(value, Mapping):
        return {key: _as_step(entry, is_whole=False) for key, entry in value.items()}
    tensor = torch.from_numpy(as_array(value))
    return {"observation": tensor} if is_whole else tensor


class QValueActor(Actor):
    """The greedy policy of a Q-network, which takes the action with the highest value.

    Args:
        module: maps the tensors of ``in_keys`` to a value for each action, ``[..., actions]``.
        in_keys: the keys of a step whose tensors ``module`` gets, as positional arguments in this
            order. A nested key is a tuple. None means ``["observation"]``.

    Raises:
        ValueError: if ``in_keys`` is not a list of keys.

    Examples:
        >>> actor = QValueActor(nn.Identity())
        >>> actor(TensorDict(observation=torch.tensor([0.1, 0.7, 0.2])))["action"]
        tensor(1)
    """

    _first_action = 0

    @classmethod
    def for_space(
        cls, module: nn.Module, spec: gym.Space[Any], *, in_keys: Sequence[Key] | None = None
    ) -> Self:
        """Make an actor for a ``Discrete`` space whose actions need not start at 0.

        Args:
            module: the Q-network. Its first value is that of the space's first action.
            spec: the environment's action space.
            in_keys: the keys whose tensors ``module`` gets. None means ``["observation"]``.

        Returns:
            An actor whose actions count from ``spec.start``.

        Raises:
            TypeError: if ``spec`` is not a ``Discrete`` space.
        """
        if not isinstance(spec, gym.spaces.Discrete):
            raise TypeError(f"spec must be a Discrete action space, got {spec!r}")
        actor = cls(module)  # a subclass's constructor may not take in_keys
        if in_keys is not None:
            actor.in_keys = check_in_keys(in_keys)
        actor._first_action = int(spec.start)
        return actor

    @property
    def first_action(self) -> int:
        """The action that the network's first value is for: 0, unless set by ``for_space``."""
        return self._first_action

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        """Choose the action with the highest value for a step, or for each of a batch of steps.

        Args:
            step: has the keys of ``in_keys``.

        Returns:
            ``step`` itself, with an int64 ``action`` written to it.

        Raises:
            KeyError: if ``step`` lacks one of ``in_keys``.
        """
        best = self.module(*self._inputs(step)).argmax(-1)
        return step.set("action", best + self._first_action if self._first_action else best)


class CategoricalHead(nn.Module):
    """Takes ``body``'s outputs as the logits of discrete actions."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: Tensor) -> Categorical:
        return Categorical(logits=self.body(*inputs), validate_args=False)


class _BoxHead(nn.Module):
    def __init__(self, body: nn.Module, bounds: ActionBounds) -> None:
        super().__init__()
        self.body = body
        self.bounds = bounds


class TanhHead(_BoxHead):
    """Squashes ``body``'s outputs into the bounds."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.bounds.from_unit(self.body(*inputs).tanh())


class TanhNormalHead(_BoxHead):
    """Takes ``body``'s outputs as the means, then the log scales, of a ``TanhNormal``."""

    def forward(self, *inputs: Tensor) -> TanhNormal:
        loc, log_scale = self.body(*inputs).chunk(2, -1)
        return TanhNormal(loc, nn.functional.hardtanh(log_scale, *_LOG_SCALE_RANGE), self.bounds)


class ClippedNormalHead(_BoxHead):
    """Takes ``body``'s outputs as the means of a ``ClippedNormal``, whose scales are learnt."""

    def __init__(self, body: nn.Module, bounds: ActionBounds) -> None:
        super().__init__(body, bounds)
        self.log_scale = nn.Parameter(torch.zeros(bounds.size))

    def forward(self, *inputs: Tensor) -> ClippedNormal:
        return ClippedNormal(self.body(*inputs), self.log_scale, self.bounds)
