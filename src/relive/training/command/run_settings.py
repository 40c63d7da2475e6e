"""Puts together what a run is told, what its folder says, and the defaults."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relive.training.algorithms import find_algorithm
from relive.training.checks import check_choice
from relive.training.command.config_file import settings_text
from relive.training.command.env_settings import ARGUMENT_PREFIX, ENV_KEYS, EnvSettings
from relive.training.command.sb3_names import with_our_names
from relive.training.command.settings import check_resumable, parse_config


class RunSettings:
    """Raises ``ValueError`` for a setting that is unknown, wrong, or that a resume cannot change.

    Args:
        given: the text of ``algorithm``, ``env`` and any other settings.
        saved: those of the run in ``folder`` that is resumed, or none.

    Attributes:
        example: an environment, on which the defaults depend. The caller closes it.
        earlier: the config with which the run went until now.
    """

    def __init__(self, given: Mapping[str, str], saved: Mapping[str, str], folder: Path) -> None:
        for key in {"algorithm", "env"} & saved.keys() & given.keys():
            if saved[key] != given[key]:
                raise ValueError(f"the run in {folder} has {key} {saved[key]}, not {given[key]}")
        self.algorithm = find_algorithm({**saved, **given}["algorithm"])
        config_class = self.algorithm.config_class
        known = [field.name for field in dataclasses.fields(config_class)] + [*ENV_KEYS]

        texts = {**saved, **with_our_names(given, known)}
        for key in texts:
            if key != "algorithm" and not key.startswith(ARGUMENT_PREFIX):
                check_choice("key", key, known)

        self.env = EnvSettings.parse(texts)
        if saved and self.env != EnvSettings.parse(saved):
            raise ValueError("a resume cannot change the environment's arguments or wrappers")
        self.example = self.env.make()
        defaults = config_class.defaults_for(self.example)
        self.config = parse_config(config_class, defaults, texts)
        self.earlier = parse_config(config_class, defaults, saved) if saved else self.config
        check_resumable(self.earlier, self.config)
        self._usual = config_class(**defaults)

    def notes(self) -> list[str]:
        """What the user should know of them."""
        config = self.config
        idle = [
            f"{key} has no effect with {cause}"
            for key, cause in config.idle_keys().items()
            if getattr(config, key) != getattr(self._usual, key)
        ]
        return idle + self.env.notes()

    def text(self) -> str:
        """For ``config.yaml``."""
        names: dict[str, Any] = {"algorithm": self.algorithm.name, **self.env.saved}
        return settings_text(names | dataclasses.asdict(self.config))
