"""Reads a YAML file of settings as text, so that its values parse like those of ``key=value``."""

import reprlib
from pathlib import Path
from typing import Any

import yaml

from relive.training.files import full_path

FORMAT_VERSION = 2  # of the file, and of the run folder that it describes
MAX_BYTES = 64 << 10
_MAX_DEPTH = 2  # a mapping whose values may be lists
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_settings(path: Path) -> dict[str, str]:
    try:
        with full_path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        if error.errno is None:  # a signal handler's
            raise
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES:,} bytes that a config may have")
    try:
        _check_depth(data)
        settings = _settings_in(yaml.compose(data, _LOADER))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{path}{line}: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text: {error.reason}") from error
    version = settings.pop("format_version", None)
    if version == "1":  # whose runs knew no other way with a `Dict` observation
        settings.setdefault("flatten_dicts", "true")
    elif version not in (None, str(FORMAT_VERSION)):
        raise ValueError(
            f"{path} has format_version {reprlib.repr(version)}, but this Relive reads only "
            f"up to {FORMAT_VERSION}; upgrade it"
        )
    return settings


def settings_text(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(
        {"format_version": FORMAT_VERSION} | settings, sort_keys=False, allow_unicode=True
    )


def _check_depth(data: bytes) -> None:
    depth = 0
    for event in yaml.parse(data, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _fault("too deeply nested; a value is a number, a word or a list of them", event)


def _settings_in(root: yaml.Node | None) -> dict[str, str]:
    if root is None or root.value == "":
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise _fault("expected lines of the form 'key: value'", root)
    settings: dict[str, str] = {}
    for key, value in root.value:
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise _fault(
                "settings are not nested; a value is a number, a word or a list, and an argument "
                "of the environment is 'env.NAME: VALUE'",
                key,
            )
        if key.value in settings:
            raise _fault(f"{key.value!r} is set twice", key)
        # An alias repeats its text for the price of a few bytes.
        if sum(len(item.value) for item in items) > MAX_BYTES:
            raise _fault(f"the value of {key.value!r} is too long", key)
        text = ",".join(item.value for item in items)
        settings[key.value] = f"[{text}]" if isinstance(value, yaml.SequenceNode) else text
    return settings


def _fault(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
