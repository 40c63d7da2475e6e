"""Random numbers for users' code on a prefetch thread.

Drawn from torch's global generator, they would depend on which thread got there first, and so
would the learner's own.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, init
from torch.overrides import TorchFunctionMode

from relive.runtime.compat import draw, qualified_name

_FUNCTIONS = (
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "binomial", "multinomial", "poisson"),
    *("_standard_gamma", "_sample_dirichlet"),  # for `torch.distributions`
)
_METHODS = (
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "geometric_"),
    *("log_normal_", "cauchy_", "bernoulli", "multinomial"),
)
_TAKE_A_GENERATOR = {
    *(getattr(torch, name) for name in _FUNCTIONS),
    *(getattr(Tensor, name) for name in _METHODS),
    *(init.uniform_, init.normal_),
}
_SEEDING = {"manual_seed", "set_rng_state", "fork_rng", "set_seed", "seed_everything"}


class OwnGenerator(TorchFunctionMode):
    """In this mode, the thread's random functions draw from a generator of the given seed."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():  # a graph cannot take a generator
            return function(*args, **kwargs)
        if function is not functional.dropout and function not in _TAKE_A_GENERATOR:
            return function(*args, **kwargs)
        given = [*args, *kwargs.values()]
        if torch.Generator in map(type, given) or _caller_seeds():
            return function(*args, **kwargs)
        if function is functional.dropout:
            return self._dropout(*args, **kwargs)
        generator = self._generator_on(torch.device(kwargs.get("device") or _device_of(given)))
        return draw(function, generator, args, kwargs)

    def _generator_on(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            seed = self._seed + len(self._generators)
            self._generators[device] = torch.Generator(device).manual_seed(seed)
        return self._generators[device]

    def _dropout(self, values: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        if not (training and 0 < p < 1):
            return functional.dropout(values, p, training, inplace)
        kept = torch.empty_like(values).bernoulli_(
            1 - p, generator=self._generator_on(values.device)
        )
        return values.mul_(kept / (1 - p)) if inplace else values * kept / (1 - p)


def _caller_seeds() -> bool:
    """Whether the transform sets the global generator, as for one crop of two images.

    torch tells no mode of such calls, so this looks at the names that the calling code uses.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "relive.pipeline.reading":
        if not _SEEDING.isdisjoint(frame.f_code.co_names):
            warnings.warn(
                f"{qualified_name(frame.f_code)} seeds torch's global generator on a prefetch "
                "thread, so random numbers depend on timing; draw from a torch.Generator of your "
                "own",
                stacklevel=1,
            )
            return True
        frame = frame.f_back
    return False


def _device_of(values: Iterable[Any]) -> torch.device | str:
    return next((value.device for value in values if isinstance(value, Tensor)), "cpu")
