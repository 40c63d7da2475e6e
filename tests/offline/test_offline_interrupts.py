"""An exception at any line of a mix or of the Minari reader."""

import minari
import pytest
import torch
from helpers import episodes, seeded
from interrupting import sweep
from test_minari_datasets import NAME, write

import relive


def mix(first=0, fraction=0.5):
    sampler = relive.SliceSampler(num_slices=2, truncated_key=None)
    dataset = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(4), sampler=sampler)
    dataset.extend(episodes(3, first=first))
    buffer = relive.OfflineToOnlineReplayBuffer(
        dataset, online_capacity=8, offline_fraction=fraction
    )
    buffer.extend(episodes(3, first=first + 10))
    return buffer


def summary(buffer):
    ids = (side["id"].tolist() for side in (buffer.offline_buffer, buffer.online_buffer))
    return *ids, buffer.offline_fraction, buffer.offline_buffer.sampler.num_slices


ACTS = {
    "sample": lambda buffer, _: buffer.sample(4),
    "extend": lambda buffer, _: buffer.extend(episodes(2, first=20)),
    "anneal": lambda buffer, _: buffer.anneal(1, 4),
    "set_rng": lambda buffer, _: buffer.set_rng(seeded()),
    "load": lambda buffer, state: buffer.load_state_dict(state),
}


@pytest.mark.parametrize("name", ACTS)
def test_a_call_of_a_mix_is_whole_or_undone(name):
    state, after = mix(100, 0.4).state_dict(), mix()
    ACTS[name](after, state)
    outcomes = summary(mix()), summary(after)

    def check(buffer):
        assert summary(buffer) in outcomes
        batch = buffer.sample(4)
        assert torch.equal(batch["id"][1::2], batch["id"][::2] + 1)

    sweep(mix, lambda buffer: ACTS[name](buffer, state), check)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_handlers_exception_is_not_taken_for_a_damaged_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write("hdf5")
    dataset = minari.load_dataset(NAME).filter_episodes(lambda episode: len(episode) == 4)

    def check(buffer):
        assert len(buffer) in (0, 4)

    sweep(relive.ReplayBuffer, lambda buffer: relive.load_minari(dataset, buffer), check)
