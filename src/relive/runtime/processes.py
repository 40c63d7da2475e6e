"""Telling whether another process on this machine still lives."""

from __future__ import annotations

from pathlib import Path

_STATE, _START = 0, 19  # among the fields of /proc/PID/stat that follow the command's name


def start_of(pid: int) -> int | None:
    """When it started, which tells it from a later one with its id. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[_STATE] in (b"Z", b"X") else int(fields[_START])
