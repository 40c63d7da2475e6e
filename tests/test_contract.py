"""What every kind of buffer promises: it can be seeded, saved, loaded, copied and shared."""

import pickle

import pytest
import torch
from helpers import assert_same, run_in_process, seeded, steps

import relive


def keyed(storage=relive.LazyTensorStorage, **options):
    return relive.TensorDictReplayBuffer(storage=storage(40), batch_size=4, **options)


def ensemble(generator):
    tracked = keyed(writer=relive.TensorDictRoundRobinWriter(track_generations=True))
    prioritized = keyed(sampler=relive.PrioritizedSampler(40, 0.5, 0.5))
    options = {"p": [1, 2], "routing_key": "member", "batch_size": 4, "generator": generator}
    return relive.ReplayBufferEnsemble(tracked, prioritized, **options)


def mixed(generator):
    demonstrations = relive.ReplayBuffer(relive.LazyTensorStorage(30))
    demonstrations.extend(steps(30, 1000))
    options = {"online_capacity": 40, "batch_size": 8, "generator": generator}
    return relive.OfflineToOnlineReplayBuffer(demonstrations, **options)


def counts(buffer):
    return getattr(buffer, "online_buffer", buffer).stats()


KINDS = {
    "mixed": mixed,
    "ensemble": ensemble,
    "consuming": lambda g: keyed(consume_after_n_samples=2, generator=g),
    "staleness": lambda g: keyed(sampler=relive.StalenessAwareSampler(), generator=g),
    "groups": lambda g: keyed(sampler=relive.PromptGroupSampler(num_groups=2), generator=g),
    "ragged": lambda g: keyed(relive.LazyStackStorage, generator=g),
    "compressed": lambda g: keyed(relive.CompressedListStorage, generator=g),
}
LISTS = ("ragged", "compressed")


def write(buffer, turn):
    data = steps(8, 8 * turn)
    ids = data["id"]
    buffer.extend(data.update({"member": ids % 2, "query": ids // 4, "policy_version": ids * 0}))


def run(buffer, turns):
    served = []
    for turn in turns:
        write(buffer, turn)
        batch = buffer.sample()
        if hasattr(buffer, "update_tensordict_priority"):
            buffer.update_tensordict_priority(batch.set("td_error", batch["id"] / 7))
        served.append(batch["id"].clone())
    return served


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_decides_the_batches(kind):
    first, again, other = (
        torch.stack(run(KINDS[kind](seeded(n)), range(9))).tolist() for n in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_copy_goes_on_to_the_same_batches(kind, tmp_path):
    original, from_state, from_disk = KINDS[kind](seeded()), KINDS[kind](None), KINDS[kind](None)
    run(original, range(7))
    original.dumps(tmp_path, allow_pickle=False)
    from_state.load_state_dict(original.state_dict())
    from_disk.loads(tmp_path)
    copies = [from_state, from_disk, pickle.loads(pickle.dumps(original)), relive.load(tmp_path)]
    expected = run(original, range(7, 14))
    for copy in copies:
        assert_same(run(copy, range(7, 14)), expected)
        assert counts(copy) == counts(original)


def run_all(buffers):
    for buffer in buffers:
        run(buffer, range(3))


def test_sharing():
    for kind in LISTS:
        with pytest.raises(ValueError, match="cannot share"):
            KINDS[kind](None).share()
    buffers = [make(seeded()).share() for kind, make in KINDS.items() if kind not in LISTS]
    run_in_process(run_all, buffers, method="forkserver")
    for buffer in buffers:
        assert (counts(buffer)["write_count"], counts(buffer)["samples_returned"]) == (24, 12)
        assert buffer.sample().numel() == buffer.batch_size
