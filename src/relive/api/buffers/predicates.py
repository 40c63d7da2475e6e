"""Conditions on trajectories, written as expressions that know which entries they read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter, methodcaller
from typing import Any, NoReturn

from relive.api.arguments import ABSENT, either
from relive.api.buffers.trajectory import Trajectory, entry_of
from relive.records.structure import NestedKey, as_path

Keys = frozenset[NestedKey] | None


@dataclass(frozen=True)
class Term:
    """A function of its operands, which are terms or constants. It can be pickled.

    `text` has a `{}` for each operand. Without a function, it stands for the trajectory itself.
    """

    text: str = ""
    function: Callable[..., Any] | None = None
    operands: tuple[object, ...] = ()
    reads: Keys = frozenset()  # besides what its operands do; None if that is not known

    def value(self, trajectory: Trajectory) -> Any:
        if self.function is None:
            return trajectory
        return self.function(
            *(each.value(trajectory) if isinstance(each, Term) else each for each in self.operands)
        )

    def keys(self) -> Keys:
        parts = [self.reads, *(each.keys() for each in self.operands if isinstance(each, Term))]
        return None if None in parts else frozenset(key for part in parts for key in part or ())

    def __str__(self) -> str:
        return self.text.format(*self.operands)


class _Expression:
    """A term, with the operators that its kind of value allows."""

    term: Term

    def __init__(self, text: str, function: Callable[..., Any], *operands: object) -> None:
        terms = tuple(each.term if isinstance(each, _Expression) else each for each in operands)
        self.term = Term(text, function, terms)

    def __str__(self) -> str:
        return str(self.term)

    def __repr__(self) -> str:
        return str(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("combine conditions with &, | and ~, each in parentheses")


class TrajectoryPredicate(_Expression):
    """A condition on a `Trajectory`, for `ReplayBuffer.query` and `filter_trajectories`.

    Comparisons of `traj` make these, and the constructor makes one of any function. Combine them
    with `&`, `|` and `~`.

    Args:
        function: takes a trajectory, and says whether to accept it.
        *operands: `description` and `keys` by position; or else expressions of `traj` and
            constants, whose values the function then gets in place of the trajectory.
        fn: another name for `function`.
        description: its text in `repr`.
        keys: the entries that the function reads, so that a query need read no others. None means
            that it may read any.

    Examples:
        >>> is_even = TrajectoryPredicate(lambda steps: len(steps) % 2 == 0, description="is_even")
        >>> is_even & (traj.length > 2)
        TrajectoryPredicate((is_even & (traj.length > 2)))
    """

    def __init__(
        self,
        function: Callable[..., Any] = ABSENT,
        *operands: Any,
        fn: Callable[[Trajectory], bool] = ABSENT,
        description: str = "predicate",
        keys: Iterable[NestedKey] | None = None,
    ) -> None:
        function = either("function", function, "fn", fn)
        if operands and not isinstance(operands[0], str):
            super().__init__(_literal(description), function, *operands)
            return
        description = operands[0] if operands else description
        keys = operands[1] if len(operands) > 1 else keys
        super().__init__(
            _literal(description), function, Term(reads=None if keys is None else frozenset(keys))
        )

    def __call__(self, trajectory: Trajectory) -> bool:
        """Judge a trajectory.

        Args:
            trajectory: the steps to judge.

        Returns:
            Whether they meet the condition.

        Raises:
            KeyError: if they lack an entry that an expression of `traj` names.
        """
        return bool(self.term.value(trajectory))

    def required_keys(self) -> Keys:
        """Find the entries that the condition reads.

        Returns:
            Their keys, or None if it may read any.
        """
        return self.term.keys()

    def __and__(self, other: TrajectoryPredicate) -> TrajectoryPredicate:
        return self._joined("({} & {})", operator.and_, other)

    def __or__(self, other: TrajectoryPredicate) -> TrajectoryPredicate:
        return self._joined("({} | {})", operator.or_, other)

    def __invert__(self) -> TrajectoryPredicate:
        return _condition("~{}", operator.not_, self)

    def __repr__(self) -> str:
        return f"TrajectoryPredicate({self})"

    def _joined(
        self, text: str, join: Callable[[Any, Any], Any], other: Any
    ) -> TrajectoryPredicate:
        if not isinstance(other, TrajectoryPredicate):
            raise TypeError("& and | join conditions made of traj, after any() or all() if needed")
        return _condition(text, join, self, other)


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _condition(text: str, function: Callable[..., Any], *operands: Any) -> TrajectoryPredicate:
    made = TrajectoryPredicate.__new__(TrajectoryPredicate)
    _Expression.__init__(made, text, function, *operands)
    return made


class _PerStep(_Expression):
    def any(self: _Expression) -> TrajectoryPredicate:
        return _condition("{}.any()", methodcaller("any"), self)

    def all(self: _Expression) -> TrajectoryPredicate:
        return _condition("{}.all()", methodcaller("all"), self)

    def __call__(self: _Expression, trajectory: Trajectory) -> NoReturn:
        raise TypeError("this has a value for each step; reduce it, as with any() or all()")


def _comparison(sign: str, compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: _Expression, other: Any) -> _Expression:
        per_step = isinstance(self, _Entry) or isinstance(other, _Entry)
        return (_PerStep if per_step else _condition)(f"({{}} {sign} {{}})", compare, self, other)

    return method


class _Value(_Expression):
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)


class _Entry(_Value):
    any, all, __call__ = _PerStep.any, _PerStep.all, _PerStep.__call__

    def __init__(self, key: NestedKey) -> None:
        text = f"traj.{key}" if isinstance(key, str) else f"traj[{(key := as_path(key))}]"
        self.term = Term(_literal(text), entry_of, (Term(), key), frozenset([key]))

    def sum(self) -> _Value:
        return _Value("{}.sum()", methodcaller("sum"), self)

    def mean(self) -> _Value:
        return _Value("{}.mean()", _mean, self)

    def max(self) -> _Value:
        return _Value("{}.max()", methodcaller("max"), self)

    def min(self) -> _Value:
        return _Value("{}.min()", methodcaller("min"), self)

    def first(self) -> _Value:
        return _Value("{}.first()", itemgetter(0), self)

    def last(self) -> _Value:
        return _Value("{}.last()", itemgetter(-1), self)


def _mean(values: Any) -> Any:
    return (values if values.is_floating_point() else values.double()).mean()


class _AnyTrajectory:
    """Stands for each trajectory in a condition for `ReplayBuffer.query`.

    `traj.name` and `traj[key]` are entries. Reduce one with `sum`, `mean`, `max`, `min`, `first`
    or `last` and compare that, or compare it step by step and take `any` or `all`. `traj.length`
    and `traj.total_reward` can be compared as they are.

    Examples:
        >>> ((traj.reward.sum() > 100) & (traj.length >= 50)).required_keys()
        frozenset({'reward'})
    """

    length = _Value("traj.length", len, Term())
    total_reward = _Entry("reward").sum()

    def __getitem__(self, key: NestedKey) -> _Entry:
        return _Entry(key)

    def __getattr__(self, name: str) -> _Entry:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Entry(name)


traj = _AnyTrajectory()
"""Stands for each trajectory in a condition, as in `buffer.query(traj.reward.sum() > 100)`."""
