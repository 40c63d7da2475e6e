"""Makes the environments of a run, from an id or a class, its arguments and its wrappers."""

import dataclasses
import functools
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from relive.training.algorithms.observations import fit_observations
from relive.training.checks import check_choice
from relive.training.collecting.stepping import Env, VectorEnv
from relive.training.gym_compat import stack_frames

# How Gymnasium and its environments refuse an id or an argument.
_REFUSALS = (gym.error.Error, AssertionError, ImportError, KeyError, TypeError, ValueError)


class Wrapper(NamedTuple):
    """A class of ``gymnasium.wrappers`` or ``module.Class``, and what follows ``env`` in a call."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def make_env(
    env_id: str,
    arguments: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    *,
    flatten_dicts: bool = False,
) -> Env:
    """The environment in its wrappers, with observations as ``fit_observations`` makes them.

    Args:
        env_id: a Gymnasium id, ``module:id`` for one that a module registers, or ``module:Class``.
    """
    try:
        with warnings.catch_warnings():
            # Gymnasium warns of an old version, then says the same in its error if it is gone.
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            env = _make_unwrapped(env_id, arguments or {})
    except _REFUSALS as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error
    for name, args, kwargs in wrappers:
        try:
            env = _wrapper_class(name)(env, *args, **kwargs)
        except _REFUSALS as error:
            env.close()
            raise ValueError(f"cannot apply the wrapper {name}: {error}") from error
    return fit_observations(env, flatten_dicts=flatten_dicts)


@dataclasses.dataclass(frozen=True)
class Environments:
    """What an algorithm gets of a run's environment.

    Attributes:
        example: one to read the spaces of, and not to step or close.
        make: makes another.
    """

    example: Env
    make: Callable[[], Env]

    def make_many(self, count: int, *, in_processes: bool) -> "Env | VectorEnv":
        if in_processes:
            maker = functools.partial(_make_for_worker, self.make, os.getpid())
            return gym.vector.AsyncVectorEnv([maker] * count)
        return self.make() if count == 1 else gym.vector.SyncVectorEnv([self.make] * count)


def is_atari(env: Env) -> bool:
    spec = env.unwrapped.spec
    return spec is not None and spec.namespace == "ALE"


def _make_for_worker(make: Callable[[], Env], parent: int) -> Env:
    """Ctrl-C and a scheduler's SIGTERM reach the workers too, which the last batch still needs."""
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return make()


def _make_unwrapped(env_id: str, arguments: Mapping[str, Any]) -> Env:
    if env_id.startswith("ALE/"):
        return _make_atari(env_id, arguments)
    module, colon, name = env_id.partition(":")
    found = _find(module, name, gym.Env) if colon else None
    # An id may leave out its version, and so be spelt like the class that it registers.
    if found is not None and all(spec.name != name for spec in gym.registry.values()):
        return gym.make(gym.envs.registration.EnvSpec(name, found), **arguments)
    return gym.make(env_id, **arguments)


def _wrapper_class(path: str) -> Any:
    module, dot, name = path.rpartition(".")
    if not dot:
        module = "gymnasium.wrappers"
        check_choice("wrapper", name, filter(lambda each: each[0].isupper(), dir(gym.wrappers)))
    if (found := _find(module, name, gym.Wrapper)) is None:
        raise ValueError(f"{module} has no such class")
    return found


def _find(module: str, name: str, base: type) -> Any:
    """Only a subclass of ``base``, so that a run's config cannot name just any function to call."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that no file there hides a library
    found = getattr(importlib.import_module(module), name, None)
    if found is None or (isinstance(found, type) and issubclass(found, base)):
        return found
    raise ValueError(f"{name} is not a subclass of gymnasium.{base.__name__}")


def _make_atari(env_id: str, arguments: Mapping[str, Any]) -> Env:
    """As in Mnih et al. 2015: every fourth frame, in grey at 84 by 84, in stacks of four."""
    try:
        import ale_py
        import cv2  # noqa: F401
    except ModuleNotFoundError as error:
        raise ImportError(f"it needs {error.name}: pip install 'relive[atari]'") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Warning)  # no banner
    env = gym.wrappers.AtariPreprocessing(gym.make(env_id, **{"frameskip": 1, **arguments}))
    stacked: Env = stack_frames(env, 4)
    return stacked
