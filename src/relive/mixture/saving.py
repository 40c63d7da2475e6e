"""The states of several members: taken at one instant, and loaded all or none."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from relive.checkpoint.saves import Save
from relive.engine.store import Store
from relive.mixture.member import Member, State, all_held, is_remote
from relive.pipeline.reading import Pipeline, quiesced
from relive.runtime.interrupts import Outcome, all_or_none, contextmanager, trial

Place = tuple[object, ...]  # the keys of a member's state within the whole


@contextmanager
def snapshots(
    whole: Pipeline, members: Sequence[Member], save: Save | None, places: Sequence[Place]
) -> Iterator[list[State]]:
    """Holds the members, and gives their states as views; with `save`, their rows go there.

    Those of remote members are taken first, each at an instant of its own.
    """
    states, saves = {}, {}
    for number, (member, place) in enumerate(zip(members, places, strict=True)):
        if is_remote(member):
            states[number] = member.snapshot(None if save is None else save.of(None, *place))
        else:
            saves[number] = None if save is None else save.of(member.saved_store())
    for each in filter(None, saves.values()):
        each.copy_rows()
    with quiesced([whole]), quiesced([m.pipeline for m in members if m.pipeline is not None]):
        states |= {number: members[number].snapshot(each) for number, each in saves.items()}
        yield [states[number] for number in range(len(members))]


@contextmanager
def loading(
    members: Sequence[Member], states: Sequence[State], *, is_trial: bool = False
) -> Iterator[Outcome]:
    """The members take their states, unless one does not fit, the block raises or it `is_trial`."""
    with all_held(members), trial() if is_trial else all_or_none() as outcome:
        for member, state in zip(members, states, strict=True):
            member.draft_load(state, outcome)
        yield outcome


def load(
    own: Store, members: Sequence[Member], states: Sequence[State], rest: Callable[[Outcome], None]
) -> None:
    """`loading`, with the mixture's `own` store held and the `rest` of its state drafted too.

    Remote members load first and with no lock held, once all else is known to fit.
    """
    local = [number for number, member in enumerate(members) if not is_remote(member)]
    here = [members[n] for n in local], [states[n] for n in local]
    if len(local) < len(members):
        with Store.all_held([own]), loading(*here, is_trial=True) as outcome:
            rest(outcome)
        for member, state in zip(members, states, strict=True):
            if is_remote(member):
                member.draft_load(state, Outcome())
    with Store.all_held([own]), loading(*here) as outcome:
        rest(outcome)
