"""The states of several members: taken at one instant, and loaded all or none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relive.checkpoint.saves import Save
from relive.mixture.member import Member, State, all_held
from relive.pipeline.reading import Pipeline, quiesced
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager


@contextmanager
def snapshots(
    whole: Pipeline, members: Sequence[Member], save: Save | None
) -> Iterator[list[State]]:
    """Holds the members, and gives their states as views; with `save`, their rows go there."""
    saves = [None if save is None else save.of(member.saved_store()) for member in members]
    for each in filter(None, saves):
        each.copy_rows()
    with quiesced([whole]), quiesced([m.pipeline for m in members if m.pipeline is not None]):
        yield [member.snapshot(each) for member, each in zip(members, saves, strict=True)]


@contextmanager
def loading(members: Sequence[Member], states: Sequence[State]) -> Iterator[Outcome]:
    """The members take their states, unless one does not fit or the block raises."""
    with all_held(members), all_or_none() as outcome:
        for member, state in zip(members, states, strict=True):
            member.draft_load(state, outcome)
        yield outcome
