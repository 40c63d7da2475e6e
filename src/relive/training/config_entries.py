"""Finds settings in a config: a mapping or an object, flat or with sections."""

import argparse
import dataclasses
import difflib
import inspect
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

_MAX_DEPTH = 4  # also ends the walk of a config that holds itself


def find_settings(
    cfg: Any, names: list[str], sections: Mapping[str, bool], known: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """The values of those of ``names`` that ``cfg`` has, and warnings about its other entries.

    Args:
        sections: the usual names of sections, each with whether it holds some of ``names``.
        known: all settings, including those that another call reads.
    """
    found: dict[str, Any] = {}
    places: dict[str, str] = {}
    warnings = []
    unused: list[tuple[str, str, str | None]] = []  # place, name, and section unless misplaced
    if not isinstance(cfg, Mapping):  # `dir` lacks what `__getattr__` gives
        found = {name: getattr(cfg, name) for name in names if hasattr(cfg, name)}
        places = {name: name for name in found}
    for path, holder, key in sorted(_entries(cfg, (), sections), key=lambda entry: len(entry[0])):
        *outer, name = path
        place, is_ours = ".".join(path), sections.get(outer[-1]) if outer else True
        if name in names and is_ours:
            value = holder[key] if isinstance(holder, Mapping) else getattr(holder, key)
            if name not in found:
                found[name], places[name] = value, place
            elif place != places[name] and value != found[name]:
                warnings.append(f"cfg's {place!r} is not used, since {places[name]!r} is set too")
        elif name in names and (is_ours is None or name != "batch_size"):  # each kind has its own
            unused.append((place, name, None))
        elif name not in known and is_ours and name not in sections:
            unused.append((place, name, outer[-1] if outer else ""))

    absent = [name for name in names if name not in found]
    own = next(name for name, is_ours in sections.items() if is_ours)
    for place, name, section in unused:
        if section is None:
            if name in absent:
                warnings.append(f"cfg's {place!r} is not used; move it to the top or under {own!r}")
            continue
        spellings = [name, f"{section}_{name}"] if section else [name]  # such as buffer.size
        nearest = [n for s in spellings for n in difflib.get_close_matches(s, absent, 1, 0.87)]
        if nearest:
            warnings.append(f"cfg's {place!r} is not used; did you mean {nearest[0]!r}?")
        elif section == own:  # other sections, like the top, may well serve other code too
            warnings.append(f"cfg's {place!r} is not used; the settings are {', '.join(names)}")
    return found, warnings


def _entries(
    holder: Any, path: tuple[str, ...], sections: Collection[str]
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Each entry's path, with what holds it and its key there. ``a.b`` is ``b`` within ``a``."""
    for key, value in _unevaluated_items(holder):
        inner = (*path, *str(key).split("."))
        yield inner, holder, key
        is_section = (
            isinstance(value, Mapping | SimpleNamespace | argparse.Namespace)
            or dataclasses.is_dataclass(value)
            or (inner[-1] in sections and _is_plain_object(value))
        )
        if is_section and len(inner) < _MAX_DEPTH:
            yield from _entries(value, inner, sections)


def _is_plain_object(value: object) -> bool:
    """False for a collector or a buffer that a config holds under a section's name."""
    return hasattr(value, "__dict__") and not hasattr(value, "state_dict")


def _unevaluated_items(holder: Any) -> list[tuple[Any, Any]]:
    """Does not evaluate properties or interpolations, since unrelated ones may raise."""
    if not isinstance(holder, Mapping):
        names = (name for name in dir(holder) if not name.startswith("_"))
        return [(name, inspect.getattr_static(holder, name, None)) for name in names]
    if hasattr(type(holder), "items_ex"):  # OmegaConf's
        return list(holder.items_ex(resolve=False))  # type: ignore[attr-defined]
    return list(holder.items())
