"""Exceptions on their way from another process."""

from __future__ import annotations

import pickle
import traceback

import cloudpickle

from relive.runtime.compat import add_note

PackedError = tuple[bytes, str]


class Unreachable(RuntimeError):
    """The other process is at fault, and not the data that it was given."""


def pack_error(error: BaseException) -> PackedError:
    """For a worker's process, whose exceptions all go to its caller."""
    trace = "".join(traceback.format_exception(error))
    try:
        return cloudpickle.dumps(error), trace
    except Exception:
        return b"", trace


def unpack_error(packed: PackedError, place: str) -> Exception:
    """The exception if it can be rebuilt, else a RuntimeError; both with its traceback.

    Not for the main thread, where it would swallow what a signal handler raises.
    """
    pickled, trace = packed
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = None
    # Another process's SystemExit must not end this one as if it had asked to.
    rebuilt = error if isinstance(error, Exception) else RuntimeError(trace.splitlines()[-1])
    add_note(rebuilt, f"Raised in {place}:\n{trace}")
    return rebuilt
