"""Libraries that only an extra installs."""

from __future__ import annotations

import importlib
from typing import Any


def library(module: str, extra: str, purpose: str) -> Any:
    """The `module`, or an ImportError that says that `purpose` needs it, and how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'{purpose} needs {module}: pip install "relive[{extra}]"') from error
