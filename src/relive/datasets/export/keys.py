"""How the collector's keys and LeRobot's stand for each other."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from relive.records.structure import Path, describe

FLAGS = ("done", "terminated", "truncated")
TASK: Path = ("task",)
TIMESTAMP: Path = ("timestamp",)
TRAJECTORY_IDS: Path = ("collector", "traj_ids")
# These are no observations, though a collector may store them under "next" too.
_OTHER_TWINS = (*FLAGS, "action", "reward", "episode_reward", "step_count", "is_init", "info")


def split_next(path: Path) -> tuple[bool, Path]:
    """Whether a key of either layout is of the next step, and the key without that."""
    first, *rest = path
    if first == "next" and rest:
        return True, tuple(rest)
    if str(first).startswith("next."):
        return True, (str(first).removeprefix("next."), *rest)
    return False, path


def observations_among(paths: Collection[Path], cameras: Collection[Path]) -> set[Path]:
    """The cameras, what is named so, and what has a twin under "next"."""
    return {
        path
        for path in paths
        if not split_next(path)[0]
        and (
            path in cameras
            or str(path[0]).partition(".")[0] == "observation"
            or (("next", *path) in paths and path[0] not in _OTHER_TWINS)
        )
    }


def lerobot_name(path: Path, observations: Collection[Path], cameras: Collection[Path]) -> str:
    is_next, own = split_next(path)
    name = ".".join(map(str, own))
    if own in observations and not str(own[0]).startswith("observation."):
        name = name.removeprefix("observation.")
        if own in cameras:
            name = f"images.{name.removeprefix('images.')}"
        name = f"observation.{'state' if name == 'observation' else name}"
    return f"next.{name}" if is_next else name


def collector_key(path: Path) -> Path:
    is_next, (first, *rest) = split_next(path)
    if first == "observation.state":
        first = "observation"
    elif str(first).startswith("observation."):
        first = str(first).removeprefix("observation.").removeprefix("images.")
    return ("next", first, *rest) if is_next else (first, *rest)


def slashed(place: Path) -> str:
    """As HDF5 and npz name it."""
    return "/".join(map(str, place))


def check_names(names: Iterable[tuple[Path, Path]], reserved: Iterable[str] = ()) -> None:
    """Each key, given with its place in the dataset, must have one of its own that a file can."""
    owners: dict[Path, str] = {(name,): "the format" for name in reserved}
    for path, place in sorted(names, key=lambda pair: len(pair[1])):
        if any(part in ("", ".", "..") or {*str(part)} & {*"/\0"} for part in place):
            raise ValueError(f"a dataset cannot use the name of {describe(path)}; rename it")
        for depth in range(1, len(place) + 1):
            if (owner := owners.get(place[:depth])) is not None:
                raise ValueError(
                    f"{describe(path)} and {owner} both need the name "
                    f"{slashed(place[:depth])!r}; rename or exclude one"
                )
        owners[place] = describe(path)
