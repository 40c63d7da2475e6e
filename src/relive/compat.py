"""What differs between the supported versions of Python and of the libraries.

Nothing here imports a library until it is asked about.
"""

from __future__ import annotations

import sys
from types import CodeType

# Python

if sys.version_info >= (3, 11):

    def add_note(error: BaseException, note: str) -> None:
        error.add_note(note)

    def qualified_name(code: CodeType) -> str:
        return code.co_qualname

else:

    class Note(Exception):
        """Python 3.10 prints an exception's cause, but not its notes."""

    def add_note(error: BaseException, note: str) -> None:
        notes = vars(error).setdefault("__notes__", [])
        notes.append(note)
        shown = Note(note)
        shown.__cause__, error.__cause__ = error.__cause__, shown

    def qualified_name(code: CodeType) -> str:
        return code.co_name
