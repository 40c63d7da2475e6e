"""The tools of `relive.runtime.interrupts`, and the sweep that tests what is built on them."""

import contextlib
import threading

import interrupting
import pytest

from relive.runtime import interrupts


def holding(decorator):
    @decorator
    def hold(lock):
        with lock:
            yield lock

    return hold


def use(hold):
    def act(locks):
        with interrupts.all_of([hold(lock) for lock in locks]) as held:
            assert held == locks

    return act


def three_locks():
    return [threading.Lock() for _ in range(3)]


def assert_free(locks):
    assert not any(lock.locked() for lock in locks)


def test_no_lock_stays_held_wherever_an_exception_arrives():
    act = use(holding(interrupts.contextmanager))
    interrupting.sweep(three_locks, act, assert_free, sample=1000)


def test_the_sweep_finds_the_lock_that_contextlib_leaves_held():
    act = use(holding(contextlib.contextmanager))
    with pytest.raises(AssertionError):
        interrupting.sweep(three_locks, act, assert_free, sample=1000)


@pytest.mark.parametrize("kind", [ValueError, StopIteration, KeyboardInterrupt])
def test_the_exception_of_a_block_comes_out_as_it_is(kind):
    error = kind()
    with pytest.raises(kind) as caught, holding(interrupts.contextmanager)(threading.Lock()):
        raise error
    assert caught.value is error


def test_a_scope_may_catch_or_replace_the_exception():
    @interrupts.contextmanager
    def translating():
        try:
            yield
        except KeyError:
            pass
        except IndexError as error:
            raise ValueError("translated") from error

    with translating():
        raise KeyError
    with pytest.raises(ValueError, match="translated"), translating():
        raise IndexError


def test_an_interrupted_step_is_repeated_and_the_exception_still_arrives():
    done = []

    def step(name):
        done.append(name)
        if len(done) % 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        interrupts.finish(step, "finish")
    with pytest.raises(TimeoutError), interrupts.always(step, "always"):
        pass
    assert done == ["finish", "finish", "always", "always"]
