"""How a command fails."""

import os
import sys
import warnings
from pathlib import Path
from types import TracebackType

FAILED = 1
MISTAKE = 2


class CommandError(Exception):
    """A failure that is shown as one line, without a traceback."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def status_of_signal(number: int) -> int:
    return 128 + number


class mistakes:
    """In this block, a bad value, or a missing file or extra, is the user's mistake."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        is_a_handlers = isinstance(error, TimeoutError) and error.errno is None
        if isinstance(error, ValueError | OSError | ImportError) and not is_a_handlers:
            raise CommandError(str(error), MISTAKE) from error


class plain_warnings(warnings.catch_warnings):
    """In this block, a warning is one line, without the source that raised it."""

    def __enter__(self) -> None:
        super().__enter__()
        warnings.showwarning = _show_warning


def _show_warning(message: object, *_: object, **__: object) -> None:
    print("relive: warning:", printable(str(message)), file=sys.stderr)


def typed_path(text: str) -> Path:
    """The shell leaves a `~` as it is in quotes, and after `--option=`."""
    return Path(os.path.expanduser(text))


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
