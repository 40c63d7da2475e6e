"""What an ensemble needs of its ensembles of parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relive.api.ensembles.members import Members
from relive.api.ensembles.parts import SamplerEnsemble
from relive.mixture.allocation import ByChoice


def choice_of(samplers: SamplerEnsemble) -> ByChoice:
    return samplers._choice


def set_members(ensemble: Members[Any], members: Sequence[object]) -> None:
    ensemble._members = tuple(members)
