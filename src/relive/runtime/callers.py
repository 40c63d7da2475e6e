"""Warnings that point at the user's line."""

from __future__ import annotations

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest caller outside Relive, whose depth varies with the route taken."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("relive."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
