"""The folder in RAM that a name such as "shm:rollouts" stands for."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

from relive.engine.files import FILE_NAME

SHM_PREFIX, RAY_PREFIX = "shm:", "ray:"
_SHARED_MEMORY = Path("/dev/shm")
_NAME = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


def is_shm_name(name: object) -> bool:
    """Release 1 read such a name as a relative path, so one that leads to a buffer still is one."""
    return (
        isinstance(name, str) and name.startswith(SHM_PREFIX) and not Path(name, FILE_NAME).exists()
    )


def is_ray_name(name: str | os.PathLike[str]) -> bool:
    """Likewise, one that leads to a folder still is one."""
    return str(name).startswith(RAY_PREFIX) and not os.path.exists(name)


def own_name(name: str, prefix: str, where: str) -> str:
    """What follows the `prefix`."""
    if not _NAME.fullmatch(own := name.removeprefix(prefix)):
        raise ValueError(
            f"a name {where} has up to 128 letters, digits, '_', '.' and '-', and starts "
            f"with none of the last two; got {name!r:.200}"
        )
    return own


def shm_folder(name: str) -> Path:
    """It lies in a folder that only this user can enter."""
    own = own_name(name, SHM_PREFIX, "in shared memory")
    users = _SHARED_MEMORY / f"relive-{os.geteuid()}"
    users.mkdir(mode=0o700, exist_ok=True)
    found = users.lstat()  # anyone could have made it first
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{users} must be a folder of this user's that nobody else can open")
    return users / own
