"""What a buffer needs of any sampler, sample unit or writer."""

from __future__ import annotations

import os
from typing import Any

from torch import Generator, Tensor

from relive.api.parts import Part, State
from relive.engine.binding import Binding
from relive.engine.index import Config
from relive.engine.store import Store
from relive.fields.object_columns import ObjectColumns
from relive.runtime.numbers import UNBOUNDED
from relive.runtime.origins import is_custom
from relive.runtime.seeds import Seeds


def use_seeds(part: Part, seeds: Seeds) -> None:
    """Make these the part's `_rng`, and what it draws from when it is called directly."""
    part._seeds, part._assigned_seeds = seeds, None


def generator_of(part: Part) -> Generator | None:
    return part._rng


def recipe_of_part(part: Part) -> dict[str, Any]:
    return part._recipe()


def snapshot_of(part: Part) -> State:
    """Held. The part's state, which is not copied unless a user's `state_dict` does that."""
    return part.state_dict() if is_custom(type(part), "state_dict") else part._snapshot()


def named_values(part: Part) -> State:
    """What `state_dict` has besides the snapshot, under TorchRL's names."""
    return {} if is_custom(type(part), "state_dict") else part._named_values()


def initial_arrays(part: Part) -> dict[str, Tensor]:
    return part._initial_arrays()


def take_up(part: Part, store: Store, name: str) -> None:
    """Use an index that is in the store already. Units find theirs by its configuration."""
    if not part._shares_index:
        part._binding = Binding(store, name, idle=False)


def index_config(part: Part) -> Config:
    """It has "ids" and "ends" if the part tells episodes apart."""
    return part._index_config()


def has_index(part: Part) -> bool:
    return part._index_type is not None


def detach(part: Part) -> None:
    """Move the part's index to a store of its own, so that it is pickled without the records."""
    part._bind(Store(UNBOUNDED, 1, ObjectColumns(None)), idle=True)


def own_attributes(part: Part) -> dict[str, object]:
    """Those that do not tie it to a buffer; `object.__new__` and these make a fresh copy."""
    ties = {"_binding", "_seeds", "_assigned_seeds", "_ran_out", "_only_epoch"}
    ties |= {"_core_settings", "_followed_values"}
    return {name: value for name, value in vars(part).items() if name not in ties}


def has_custom_state(part: Part) -> bool:
    return is_custom(type(part), *part._signs_of_state)


def check_shareable(*parts: Part) -> None:
    for part in parts:
        if part.requires_shared_state:
            raise RuntimeError(
                f"other processes would not see the state of {type(part).__name__}; "
                "if it keeps none, set requires_shared_state = False on it"
            )


def check_process(store: Store, *parts: Part) -> None:
    """Raise if these parts have state, and it is in another process."""
    if store.shared and store.home != os.getpid():
        check_shareable(*parts)
