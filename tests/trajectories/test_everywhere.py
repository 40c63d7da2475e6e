"""Each way to read consecutive steps, shared, in workers, across a checkpoint and after a kill."""

import itertools

import pytest
import torch
from helpers import assert_same, episodes, killed_at, run_in_process, seeded, start_process
from torch.utils.data import DataLoader

import relive

SLICES = {"slice_len": 3}
WAYS = {
    "slices": lambda: {"sampler": relive.SliceSampler(**SLICES)},
    "fragments": lambda: {
        "sampler": relive.SliceSampler(**SLICES, fragmented=True, traj_key="run")
    },
    "epochs": lambda: {"sampler": relive.SliceSamplerWithoutReplacement(**SLICES)},
    "prioritized": lambda: {"sampler": relive.PrioritizedSliceSampler(9, 0.5, 0.5, **SLICES)},
    "stream": lambda: {"sampler": relive.StreamingSliceSampler(**SLICES)},
    "sequence": lambda: {
        "sample_unit": relive.Sequence(3),
        "sampler": relive.PrioritizedSampler(9, 1, 1),
    },
    "subgoals": lambda: {"sample_unit": relive.SubgoalTriplet()},
    "n_step": lambda: {"sample_unit": relive.NStep(3, 0.9)},
    "hindsight": lambda: {"reward_fn": first_entry, "goal_key": "goal", "achieved_goal_key": "id"},
}


def first_entry(batch):
    return batch["goal"].float()


def make(way, storage=None, **options):
    kind = relive.HERReplayBuffer if way == "hindsight" else relive.TensorDictReplayBuffer
    storage = relive.LazyTensorStorage(50) if storage is None else storage
    return kind(storage=storage, batch_size=12, **WAYS[way](), **options)


def chunk(first, count=7):
    """Steps from `first` on, of episodes that are the ids with one tens digit."""
    data = episodes(count, first=first)
    ids = data["id"]
    ends = (ids % 10 == 9)[:, None]
    return data.update(
        {
            "goal": ids,
            "run": ids // 10,
            "step_count": ids % 10,
            "next": {"done": ends, "terminated": ends},
        }
    )


def assert_within_episodes(way, batch):
    if way == "n_step":
        groups = torch.stack([batch["id"], batch["next", "id"]], 1)
        assert torch.equal(groups.diff()[:, 0] + 1, batch["steps_to_next_obs"])
    elif way == "hindsight":
        groups = torch.stack([batch["id"], batch["goal"]], 1)
    else:
        groups = batch["id"].view(-1, 4 if way == "subgoals" else 3)
    assert (groups // 10 == groups[:, :1] // 10).all()
    assert (groups >= groups[:, :1]).all()
    if way not in ("n_step", "hindsight", "subgoals", "sequence"):
        assert (groups.diff() == 1).all()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_resumed_run_gives_the_same_batches(way, prefetch, any_storage, tmp_path):
    def run(buffer, turns):
        batches = []
        for turn in turns:
            buffer.extend(chunk(7 * turn))
            batches.append(batch := buffer.sample())
            assert_within_episodes(way, batch)
            buffer.update_tensordict_priority(batch.copy().set("td_error", batch["id"] / 7))
        return batches

    original = make(way, any_storage(50), generator=seeded(), prefetch=prefetch)
    run(original, range(9))
    original.dumps(tmp_path)
    resumed = relive.load(tmp_path, **({"reward_fn": first_entry} if way == "hindsight" else {}))
    assert_same(run(resumed, range(9, 20)), run(original, range(9, 20)))


def act(buffer, first):
    for start in itertools.count(first, 7):
        buffer.extend(chunk(start))


@pytest.mark.parametrize("way", WAYS)
def test_workers_never_join_the_chunks_of_two_actors(way):
    buffer = make(way, relive.LazyTensorStorage(5000), shared=True)
    actors = [start_process(act, buffer, first) for first in (0, 10**12)]
    try:
        dataset = buffer.as_dataset(num_batches=60, wait=True)
        loader = DataLoader(
            dataset,
            None,
            num_workers=2,
            collate_fn=relive.tensordict_collate,
            multiprocessing_context="fork",
        )
        seen = 0
        while seen < 60 or buffer.write_count < 8000:
            for batch in loader:
                assert_within_episodes(way, batch)
                seen += 1
    finally:
        for actor in actors:
            actor.kill()


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.filterwarnings("ignore:another thread")
def test_a_change_of_process_ends_an_episode(saved, tmp_path):
    buffer = make("slices", shared=True)
    buffer.extend(chunk(0, 3))
    run_in_process(buffer.extend, chunk(3, 3))
    if saved:
        buffer.dumps(tmp_path)
        buffer = relive.load(tmp_path)
    buffer.extend(chunk(6, 3))
    assert set(torch.cat([buffer.sample() for _ in range(20)])["id"][::3].tolist()) == {0, 3, 6}


def write_and_sample(buffers):
    for way, buffer in buffers.items():
        for first in range(0, 70, 7):
            buffer.extend(chunk(first))
        assert_within_episodes(way, buffer.sample())


def test_a_spawned_process_keeps_the_index_up_to_date():
    buffers = {way: make(way, shared=True) for way in WAYS}
    run_in_process(write_and_sample, buffers, method="spawn")
    for way, buffer in buffers.items():
        assert_within_episodes(way, buffer.sample())


@pytest.mark.parametrize("way", ["prioritized", "fragments"])
@pytest.mark.parametrize("fits", [False, True])
def test_the_index_survives_a_kill_at_any_line(way, fits):
    data = chunk(10, 5)
    if not fits:  # what needs no converting is written by one native call, in fewer lines
        data["goal"] = data["goal"].int()
    for line in itertools.count():
        buffer = make(way, relive.LazyTensorStorage(12), shared=True)
        buffer.extend(chunk(0, 10))
        buffer.sample()
        files = ("episodes.py", "starts.py", "transaction.py", *["store.py"] * fits)
        killed = killed_at(line, lambda: buffer.extend(data), files)  # noqa: B023
        expected = {*range(8)} if buffer.write_count == 10 else {*range(3, 8), 10, 11, 12}
        assert set(buffer.sampler.sample(buffer.storage, 3000)[0][0][::3].tolist()) == {
            n % 12 for n in expected
        }
        if not killed:
            break
    assert line > (10 if fits else 30)
