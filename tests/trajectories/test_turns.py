"""Threads that take turns at one stream of steps, and threads that only look as if they did."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import run_in_process, seeded
from interrupting import sweep
from tensordict import TensorDict

import relive

pytestmark = pytest.mark.filterwarnings("error:another thread")
LENGTH = 5


def step(n, signs, actor=0):
    """The nth step of an actor, which counts its episodes from 0."""
    count = n % LENGTH
    known = {"episode": n // LENGTH, "step_count": count, "observation": float(count)}
    following = {"reward": 1.0, "done": count == LENGTH - 1, "observation": count + 1.0}
    fields = {key: known[key] for key in signs} | {"n": n, "actor": actor}
    return TensorDict(fields | {"next": following | {"actor": actor}})


def n_step_buffer(storage=None):
    return relive.TensorDictReplayBuffer(
        storage=relive.LazyTensorStorage(100) if storage is None else storage,
        sampler=relive.SamplerWithoutReplacement(shuffle=False),
        sample_unit=relive.NStep(3, 1.0),
    )


def in_a_new_thread(call, *arguments):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(call, *arguments).result()


@pytest.mark.parametrize("order", ["step_count", "observation"])
@pytest.mark.parametrize("storage", [relive.LazyTensorStorage, relive.ListStorage])
def test_steps_written_in_order_by_many_threads_are_one_episode(storage, order):
    buffer = n_step_buffer(storage(10))
    slices = relive.TensorDictReplayBuffer(
        storage=buffer.storage, sampler=relive.SliceSampler(slice_len=LENGTH), generator=seeded()
    )
    for n in range(15):
        if n == 7:
            buffer, slices = pickle.loads(pickle.dumps((buffer, slices)))
        in_a_new_thread(buffer.add, step(n, ["episode", order]))
    assert buffer.sample(10)["next", "reward"].tolist() == [3, 3, 3, 2, 1] * 2
    assert set(slices.sample(100)["n"][::LENGTH].tolist()) == {5, 10}
    assert [len(episode) for episode in buffer.query()] == [5, 5]
    buffer.load_state_dict(buffer.state_dict())
    assert buffer.sample(10)["next", "reward"].tolist() == [3, 3, 3, 2, 1] * 2


def test_lanes_whose_episodes_end_at_different_steps():
    buffer = n_step_buffer(relive.LazyTensorStorage(100, ndim=2))
    for n in range(5):
        lanes = [step(n + ahead, ["episode", "step_count"]) for ahead in (0, 3)]
        in_a_new_thread(buffer.add, torch.stack(lanes))
    rewards = buffer.sample(10)["next", "reward"].view(5, 2).T
    assert rewards.tolist() == [[3, 3, 3, 2, 1], [2, 1, 3, 2, 1]]


def test_processes_take_turns_too():
    buffer = n_step_buffer().share()
    for n in range(3):
        run_in_process(buffer.add, step(n, ["episode", "step_count"]))
    assert buffer.sample(3)["next", "reward"].tolist() == [3, 2, 1]


@pytest.mark.parametrize("signs", [[], ["episode"], ["step_count"]])
def test_where_the_records_do_not_show_the_order_it_warns_once(signs):
    buffer = n_step_buffer()
    for n in range(3):
        in_a_new_thread(buffer.add, step(n, signs))
    with pytest.warns(UserWarning, match="step_count"):
        assert buffer.sample(3)["next", "reward"].tolist() == [1, 1, 1]
    in_a_new_thread(buffer.add, step(3, signs))
    assert buffer.sample(4)["next", "reward"].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("order", [[], ["step_count"], ["observation"]])
@pytest.mark.parametrize("seed", range(6))
def test_actors_whose_ids_collide_are_never_joined(seed, order):
    buffer, written = n_step_buffer(), [0, 0, 0]
    turns = torch.randint(3, [40], generator=seeded(seed)).tolist() if seed else [0, 1] * 20
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b, ThreadPoolExecutor(1) as c:
        for turn, actor in enumerate(turns):
            if turn == 20:
                buffer = pickle.loads(pickle.dumps(buffer))
            data = step(written[actor], ["episode", *order], actor)
            (a, b, c)[actor].submit(buffer.add, data).result()
            written[actor] += 1
    with pytest.warns(UserWarning, match="another thread"):
        batch = buffer.sample(40)
    assert torch.equal(batch["actor"], batch["next", "actor"])


def test_actors_with_ids_of_their_own_cause_no_warning():
    buffer = n_step_buffer()
    for n in (0, 10, 1, 11):
        in_a_new_thread(buffer.add, step(n, ["episode"]))
    assert buffer.sample(4)["next", "reward"].tolist() == [1, 1, 1, 1]


def test_an_interrupted_turn_still_goes_on_with_the_episode():
    first, second = (step(n, ["episode", "step_count"]) for n in range(2))

    def make():
        buffer = n_step_buffer()
        in_a_new_thread(buffer.add, first)
        return buffer

    def check(buffer):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert buffer.sample(2)["next", "reward"].tolist() in ([1], [2, 1])

    sweep(make, lambda buffer: buffer.add(second), check, sample=30)
