"""A routed write or update reaches every member or none, wherever an exception arrives."""

import pytest
import torch
from helpers import assert_whole, priorities_of, steps
from interrupting import sweep

import relive


def routed(first):
    return steps(4, first).update({"to": torch.arange(4) % 2, "td_error": torch.ones(4) * first})


def ensemble():
    members = (
        relive.TensorDictPrioritizedReplayBuffer(
            1,
            1,
            storage=relive.LazyTensorStorage(3),
            writer=relive.TensorDictRoundRobinWriter(track_generations=True),
        )
        for _ in range(2)
    )
    made = relive.ReplayBufferEnsemble(*members, routing_key="to")
    return made, made.extend(routed(8))


def contents(subject):
    members = subject[0][0], subject[0][1]
    keys = "id", "td_error", ("next", "done")
    return [[m.write_count, priorities_of(m), *(m[key].tolist() for key in keys)] for m in members]


def with_errors(index):
    errors = torch.full((4,), 7.0)
    return index.select().update({"index": index.exclude("index_generation"), "td_error": errors})


OPERATIONS = {
    "extend": lambda e, index: e.extend(routed(20)),
    "update_priority": lambda e, index: e.update_priority(index, 7.0),
    "update_tensordict_priority": lambda e, index: e.update_tensordict_priority(with_errors(index)),
    "update_if_present": lambda e, index: e.update_if_present(
        index=index, generation=index["index_generation"], patch={"td_error": torch.zeros(4)}
    ),
    "end_streams": lambda e, index: e.end_streams(),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_routed_operations(operation):
    def act(subject):
        OPERATIONS[operation](*subject)

    before = contents(subject := ensemble())
    act(subject)
    after = contents(subject)
    assert all(old != new for old, new in zip(before, after, strict=True))

    def check(subject):
        assert contents(subject) in (before, after)

    sweep(ensemble, act, check, sample=40)


@pytest.mark.parametrize("fits", [True, False])
def test_loading_the_storages_of_an_ensemble(fits):
    def storages(first=0, size=3):
        buffers = [relive.ReplayBuffer(relive.LazyTensorStorage(n)) for n in (3, size)]
        for buffer in buffers:
            buffer.extend(steps(2, first))
        return relive.StorageEnsemble(*(buffer.storage for buffer in buffers))

    state = storages(5, 3 if fits else 4).state_dict()

    def act(subject):
        if fits:
            subject.load_state_dict(state)
        else:
            with pytest.raises(ValueError, match="max_size"):
                subject.load_state_dict(state)

    def check(subject):
        first, second = (subject[number][:] for number in range(2))
        assert first["id"].tolist() == second["id"].tolist()
        assert first["id"].tolist() in ([0, 1], [5, 6])[: 1 + fits]
        assert_whole(second)

    sweep(storages, act, check, sample=20)
