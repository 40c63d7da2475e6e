"""The saved arrays of a sampler's index, for the rows that a target gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from relive.indexes.epochs import LENGTH
from relive.indexes.priorities import HIGHEST
from relive.indexes.versions import CONSUMER_VERSION, Versions
from relive.resizing.saved import SavedRows
from relive.resizing.tables import Integers
from relive.resizing.units import Rows

State = dict[str, Any]

_PER_SLOT = ("priorities", "given", "uses", "arrivals")


def dealt_index(states: Sequence[State], sources: Sequence[SavedRows], rows: Rows) -> State:
    """`states` has that of each source's sampler."""
    if len(kinds := {state.get("kind") for state in states}) > 1:
        raise ValueError("the saved shards have samplers of different kinds")
    if kinds == {None}:
        return states[0]
    if kinds == {Versions.kind}:
        return max(states, key=lambda state: int(state["arrays"]["settings"][CONSUMER_VERSION]))
    saved = [{name: a.cpu().numpy() for name, a in state["arrays"].items()} for state in states]
    arrays = {name: array.copy() for name, array in saved[0].items()}
    lanes = max(source.lanes for source in sources if source.length or not len(rows))
    for name in arrays.keys() & {*_PER_SLOT}:
        each = [own[name][: s.length * lanes] for own, s in zip(saved, sources, strict=True)]
        if name == "arrivals":  # each source has its own clock
            each = [(own.argsort(kind="stable").argsort() + 1) / max(len(own), 1) for own in each]
        arrays[name] = _gathered(each, rows, lanes)
    if "arrivals" in arrays:
        arrays["arrivals"] = arrays["arrivals"].argsort(kind="stable").argsort() + 1
        arrays["clock" if "clock" in arrays else "arrived"][0] = len(rows) * lanes + 1
    if "priorities" in arrays:
        arrays["settings"][HIGHEST] = max(own["settings"][HIGHEST] for own in saved)
    if "given_count" in arrays:
        pairs = zip(saved, sources, strict=True)
        is_whole = all(own["given_count"][0] >= source.length * lanes for own, source in pairs)
        arrays["given_count"][0] = len(rows) * lanes * is_whole
    if "cursors" in arrays:
        arrays["cursors"] = _first_unserved([own["cursors"] for own in saved], sources, rows, lanes)
    state = states[0]
    if "epoch" in arrays:  # whose order is one of slots, so it starts again
        arrays["epoch"][LENGTH], state = 0, {"kind": state["kind"], "config": state["config"]}
    return state | {"arrays": {name: torch.from_numpy(a) for name, a in arrays.items()}}


def _gathered(each: list[Any], rows: Rows, lanes: int) -> Any:
    gathered = np.empty((len(rows), lanes), each[0].dtype)
    for number, values in enumerate(each):
        own = rows.source == number
        gathered[own] = values.reshape(-1, lanes)[rows.row[own]]
    return gathered.ravel()


def _first_unserved(
    cursors: list[Integers], sources: Sequence[SavedRows], rows: Rows, lanes: int
) -> Integers:
    """Where a stream goes on in each lane, so that it skips no step."""
    served = np.zeros((len(sources), lanes), np.int64)
    for number, source in enumerate(sources):
        if source.length:
            served[number] = cursors[number] - (source.head - source.length)
    is_fresh = rows.step[:, None] >= served[rows.source]
    first: Integers = np.append(is_fresh, np.ones((1, lanes), bool), 0).argmax(0)
    return first
