"""How much memory this process may use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def ram_limit() -> int:
    """The machine's memory, or less if a container, Slurm or systemd set a limit."""
    texts = [path.read_text().strip() for path in _limit_files() if os.access(path, os.R_OK)]
    limits = [int(text) for text in texts if text.isdigit()]  # or else "max"
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _limit_files() -> Iterator[Path]:
    """Those of this process's cgroup and of each one above it, whose limits all apply."""
    groups = {"": "/", "memory": "/"}  # by controller; version 2 has none
    if (membership := Path("/proc/self/cgroup")).exists():
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = Path(groups[controller].lstrip("/"))
        yield from (_CGROUPS / controller / group / name for group in (own, *own.parents))
