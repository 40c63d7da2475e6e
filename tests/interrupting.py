"""Raises an exception at the nth point of Relive's code, for each n, as a signal handler might.

A point is the start of one of our lines, the start of any Python function that we call, or the
return from a built-in one. A seeded sample of the points is tried, as many as RELIVE_SWEEP
says if it is set, or all of them if it is "all". "2/5" is the second fifth of them all.
"""

import dis
import functools
import gc
import os
import random
import sys
import threading
import traceback
from concurrent.futures import Future

import relive
from relive.runtime.compat import add_note

SOURCE = os.path.dirname(relive.__file__)
TRIALS = os.environ.get("RELIVE_SWEEP")
KINDS = (TimeoutError, KeyboardInterrupt)  # an Exception that is also an OSError, and a bare one

# Instructions, as Python 3.11 and later have them and then as 3.10 does.
_IDLE = ("SWAP", "NOP", "ROT_TWO", "POP_BLOCK")
_LEAVING = (["None"] * 3, ["None", "DUP_TOP", "DUP_TOP"])
_UNCHECKED = ("NOP", "PUSH_EXC_INFO", "SETUP_FINALLY", "WITH_EXCEPT_START")


@functools.cache
def _without_handlers(code):
    """Where a line starts at which Python never runs a handler: at `try`, and leaving a `with`."""
    instructions = list(dis.get_instructions(code))
    offsets = set()
    for at, first in enumerate(instructions):
        ahead = [each for each in instructions[at : at + 6] if each.opname not in _IDLE]
        leaves = [each.argrepr or each.opname for each in ahead[:3]] in _LEAVING
        if leaves or first.opname in _UNCHECKED:
            offsets.add(first.offset)
    return offsets


def _is_ours(frame):
    return frame is not None and frame.f_code.co_filename.startswith(SOURCE)


def skips_handlers(called):
    """On 3.10 a tracer's exception, unlike a signal's, ends a resumed generator with no cleanup."""
    return sys.version_info < (3, 11) and called.f_lasti >= 0


class Interruption:
    """Counts the points that this thread passes, and raises `error` at the `nth`."""

    def __init__(self, nth=None, error=None):
        self.nth, self.error = nth, error
        self.passed = 0
        self.place = None
        self.ignored = False

    def run(self, call):
        hook, sys.unraisablehook = sys.unraisablehook, self._ignore
        gc.disable()  # or the count of points would depend on when it runs
        sys.settrace(self._trace)
        sys.setprofile(self._profile)
        try:
            return call()
        finally:
            sys.settrace(None)
            sys.setprofile(None)
            sys.unraisablehook = hook
            gc.enable()

    def _ignore(self, unraisable):
        """Python itself drops what is raised inside a finalizer or a weak reference's callback."""
        self.ignored |= unraisable.exc_value is self.error

    def _trace(self, called, *_):
        if not _is_ours(called):
            return None
        skipped = _without_handlers(called.f_code)  # hashing code is slow, so once a call

        def trace_lines(frame, event, _):
            if event == "line" and frame.f_lasti not in skipped:
                self._pass(frame)
            return trace_lines

        return trace_lines

    def _profile(self, frame, event, _):
        if event == "call" and _is_ours(frame.f_back) and not _is_ours(frame):
            if not skips_handlers(frame):
                self._pass(frame.f_back)
        elif event == "c_return" and _is_ours(frame):
            self._pass(frame)

    def _pass(self, frame):
        self.passed += 1
        if self.passed - 1 == self.nth:
            self.place = "".join(traceback.format_stack(frame, limit=6))
            raise self.error


def in_another_thread(call, seconds=60):
    """The result of `call`, which would hang if this thread had left a lock held."""
    result = Future()

    def run():
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    assert result.done(), "a lock is still held"
    return result.result()


def chosen(trials, sample, seed):
    """The trials that RELIVE_SWEEP asks for; without it, `sample` of them."""
    if TRIALS == "all":
        return trials
    if "/" in (TRIALS or ""):
        part, parts = map(int, TRIALS.split("/"))
        assert 1 <= part <= parts
        return trials[part - 1 :: parts]
    return random.Random(seed).sample(trials, min(int(TRIALS or sample), len(trials)))


def sweep(make, act, check, sample=12):
    """Interrupts `act(subject)` on one `subject = make()` after another, then `check(subject)`.

    The exception must come out of `act` as it is. It is kept, with its frames, while `check` runs
    in another thread.
    """
    act(make())  # the first call of all fills caches and imports modules
    subject, counting = make(), Interruption()
    counting.run(lambda: act(subject))
    assert counting.passed, "the call never entered Relive"
    trials = [(nth, kind) for nth in range(counting.passed) for kind in KINDS]
    for nth, kind in chosen(trials, sample, seed=counting.passed):
        subject, interruption, caught = make(), Interruption(nth, kind("interrupted")), None
        try:
            try:
                interruption.run(functools.partial(act, subject))
            except kind as error:
                caught = error
            if interruption.place and not interruption.ignored:
                assert caught is interruption.error, "the exception did not reach the caller"
            in_another_thread(functools.partial(check, subject))
        except Exception as error:
            add_note(error, f"After a {kind.__name__} at point {nth}:\n{interruption.place}")
            raise
        # Python cannot collect a circle that goes through a suspended generator's trace function.
        interruption.error = None
