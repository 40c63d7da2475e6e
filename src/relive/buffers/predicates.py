"""Conditions on trajectories, written as expressions that know which entries they read."""

from __future__ import annotations

import operator
from collections.abc import Callable
from operator import itemgetter, methodcaller
from typing import Any, NoReturn

from relive.buffers.trajectory import Trajectory
from relive.engine.structure import NestedKey, as_path


class _Expression:
    """A function of its operands, which are expressions or constants. It can be pickled."""

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self._function, self._operands = function, operands

    def _of(self, trajectory: Trajectory) -> Any:
        return self._function(
            *(o._of(trajectory) if isinstance(o, _Expression) else o for o in self._operands)
        )

    def _keys(self) -> frozenset[NestedKey]:
        parts = (o._keys() for o in self._operands if isinstance(o, _Expression))
        return frozenset(key for part in parts for key in part)

    def __bool__(self) -> NoReturn:
        raise TypeError("combine conditions with &, | and ~, each in parentheses")


class TrajectoryPredicate(_Expression):
    """A condition that `traj` made. Call it on a `Trajectory`, or combine it with &, | and ~."""

    def __call__(self, trajectory: Trajectory) -> bool:
        return bool(self._of(trajectory))

    def required_keys(self) -> frozenset[NestedKey]:
        """The entries that it reads."""
        return self._keys()

    def __and__(self, other: TrajectoryPredicate) -> TrajectoryPredicate:
        return self._joined(operator.and_, other)

    def __or__(self, other: TrajectoryPredicate) -> TrajectoryPredicate:
        return self._joined(operator.or_, other)

    def __invert__(self) -> TrajectoryPredicate:
        return TrajectoryPredicate(operator.not_, self)

    def _joined(self, join: Callable[[Any, Any], Any], other: Any) -> TrajectoryPredicate:
        if not isinstance(other, TrajectoryPredicate):
            raise TypeError("& and | join conditions made of traj, after any() or all() if needed")
        return TrajectoryPredicate(join, self, other)


class _PerStep(_Expression):
    def any(self) -> TrajectoryPredicate:
        return TrajectoryPredicate(methodcaller("any"), self)

    def all(self) -> TrajectoryPredicate:
        return TrajectoryPredicate(methodcaller("all"), self)

    def __call__(self, trajectory: Trajectory) -> NoReturn:
        raise TypeError("this has a value for each step; reduce it, as with any() or all()")


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: _Expression, other: Any) -> _Expression:
        per_step = isinstance(self, _Entry) or isinstance(other, _Entry)
        return (_PerStep if per_step else TrajectoryPredicate)(compare, self, other)

    return method


class _Value(_Expression):
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)


class _Length(_Value):
    def _of(self, trajectory: Trajectory) -> int:
        return len(trajectory)


class _Entry(_Value, _PerStep):
    def __init__(self, key: NestedKey) -> None:
        self._key: NestedKey = key if isinstance(key, str) else as_path(key)

    def _of(self, trajectory: Trajectory) -> Any:
        return trajectory._entry(self._key)

    def _keys(self) -> frozenset[NestedKey]:
        return frozenset([self._key])

    def sum(self) -> _Value:
        return _Value(methodcaller("sum"), self)

    def mean(self) -> _Value:
        return _Value(_mean, self)

    def max(self) -> _Value:
        return _Value(methodcaller("max"), self)

    def min(self) -> _Value:
        return _Value(methodcaller("min"), self)

    def first(self) -> _Value:
        return _Value(itemgetter(0), self)

    def last(self) -> _Value:
        return _Value(itemgetter(-1), self)


def _mean(values: Any) -> Any:
    return (values if values.is_floating_point() else values.double()).mean()


class _AnyTrajectory:
    """Stands for each trajectory in a condition for `ReplayBuffer.query`.

    `traj.name` and `traj[key]` are entries. Reduce one with `sum`, `mean`, `max`, `min`, `first`
    or `last` and compare that, or compare it step by step and take `any` or `all`.

    >>> ((traj.reward.sum() > 100) & (traj.length >= 50)).required_keys()
    frozenset({'reward'})
    """

    length = _Length(len)
    total_reward = _Entry("reward").sum()

    def __getitem__(self, key: NestedKey) -> _Entry:
        return _Entry(key)

    def __getattr__(self, name: str) -> _Entry:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Entry(name)


traj = _AnyTrajectory()
