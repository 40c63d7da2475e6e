import copy
import itertools
import multiprocessing
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from vector_envs import needs_next_step

import relive
from relive.training import Collector


def cartpole(**options):
    return lambda: gym.make("CartPole-v1", **options)


def with_observation_keys(key):
    def make():
        env = gym.make("CartPole-v1")
        space = gym.spaces.Dict({key: env.observation_space})
        wrapped = gym.ObservationWrapper(env)
        wrapped.observation_space, wrapped.observation = space, lambda value: {key: value}
        return wrapped

    return make


def first_id(collector):
    return next(iter(collector))["collector", "traj_ids"][0].item()


def push_left(step):
    return step.set("action", torch.tensor(0))


def test_the_top_level_name_is_the_same_class():
    assert relive.Collector is Collector


def test_a_batch_has_the_step_layout():
    (batch,) = Collector(cartpole(), frames_per_batch=7, total_frames=7)
    layout = {key: (tuple(value.shape), value.dtype) for key, value in batch.items(True, True)}
    assert batch.shape == (7,)
    assert layout == {
        "observation": ((7, 4), torch.float32),
        "action": ((7,), torch.int64),
        ("next", "observation"): ((7, 4), torch.float32),
        ("next", "reward"): ((7, 1), torch.float32),
        ("next", "done"): ((7, 1), torch.bool),
        ("next", "terminated"): ((7, 1), torch.bool),
        ("next", "truncated"): ((7, 1), torch.bool),
        ("collector", "traj_ids"): ((7,), torch.int64),
    }


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_every_step_matches_a_replay_of_its_actions(env_id):
    def make():
        return gym.make(env_id, max_episode_steps=15)

    steps = torch.cat(list(Collector(make, frames_per_batch=16, total_frames=150, seed=3)))
    env, episode = make(), 0
    observation, _ = env.reset(seed=3)
    for step in steps:
        np.testing.assert_array_equal(step["observation"], observation)
        observation, reward, terminated, truncated, _ = env.step(step["action"].numpy()[()])
        np.testing.assert_array_equal(step["next", "observation"], observation)
        assert step["next", "reward"].item() == pytest.approx(reward)
        assert step["next", "terminated"].item() == terminated
        assert step["next", "truncated"].item() == truncated
        assert step["next", "done"].item() == (terminated or truncated)
        assert step["collector", "traj_ids"] == steps["collector", "traj_ids"][0] + episode
        if terminated or truncated:
            observation, _ = env.reset()
            episode += 1
    assert len(steps) == 150
    assert episode >= 10


def test_an_environment_that_reuses_its_array_is_recorded_faithfully():
    class Reusing(gym.ObservationWrapper):
        array = np.zeros(4, np.float32)

        def observation(self, observation):
            self.array[:] = observation
            return self.array

    def collect(make):
        batches = Collector(make, frames_per_batch=9, total_frames=60, seed=0)
        return torch.cat(list(batches)).exclude("collector")

    assert (collect(lambda: Reusing(gym.make("CartPole-v1"))) == collect(cartpole())).all()


def test_the_policy_takes_over_after_the_random_frames():
    early, chosen = Collector(
        cartpole(), push_left, frames_per_batch=30, total_frames=60, init_random_frames=30, seed=0
    )
    assert early["action"].any()
    assert not chosen["action"].any()


def test_other_keys_of_the_policy_are_kept_without_gradients():
    scale = torch.tensor(2.0, requires_grad=True)

    def policy(step):
        return push_left(step).set(("policy", "twice"), step["observation"] * scale)

    (batch,) = Collector(cartpole(), policy, frames_per_batch=20, total_frames=20)
    assert torch.equal(batch["policy", "twice"], batch["observation"] * 2)
    assert not batch["policy", "twice"].requires_grad
    assert torch.is_grad_enabled()


def test_batches_go_into_the_replay_buffer():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100))
    collector = Collector(cartpole(), frames_per_batch=8, total_frames=20, replay_buffer=buffer)
    steps = torch.cat(list(collector))
    assert len(buffer) == 20
    assert torch.equal(buffer[:]["next", "observation"], steps["next", "observation"])


def test_a_single_environment_is_one_lane_of_a_two_dimensional_storage():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100, ndim=2))
    collector = Collector(cartpole(), frames_per_batch=8, total_frames=20, replay_buffer=buffer)
    steps = torch.cat(list(collector))
    assert torch.equal(buffer[:]["observation"], steps["observation"].unsqueeze(0))


def test_trajectory_ids_ignore_every_seed_and_disturb_none():
    def run(collect):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        found = collect and first_id(
            Collector(cartpole(), frames_per_batch=5, total_frames=5, seed=0)
        )
        return found, (random.random(), np.random.rand(), torch.rand(()).item())

    (one, draws), (other, _), (_, undisturbed) = run(True), run(True), run(False)
    assert abs(one - other) > 10**6
    assert draws == undisturbed


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_copies_and_forks_of_a_collector_get_their_own_ids():
    collector = Collector(cartpole(), frames_per_batch=2, total_frames=-1, seed=0)
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    for _ in range(2):
        child = context.Process(target=lambda: queue.put(first_id(collector)))
        child.start()
        child.join()
        assert child.exitcode == 0
    ids = [queue.get(), queue.get(), first_id(copy.deepcopy(collector)), first_id(collector)]
    assert np.diff(sorted(ids)).min() > 10**6


def test_steps_after_a_failed_batch_start_a_new_trajectory():
    calls = itertools.count()

    def policy(step):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return push_left(step)

    collector = Collector(cartpole(), policy, frames_per_batch=2, total_frames=-1, seed=0)
    before = first_id(collector)
    with pytest.raises(KeyboardInterrupt):
        first_id(collector)
    assert first_id(collector) != before


def test_an_endless_collector_runs_until_shutdown():
    collector = Collector(cartpole(), frames_per_batch=5, total_frames=-1)
    assert [len(batch) for batch in itertools.islice(collector, 3)] == [5, 5, 5]
    collector.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        next(iter(collector))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (with_observation_keys("reward"), "the key 'reward'"),
        (with_observation_keys(3), "must be strings"),
        (lambda: gym.make("Blackjack-v1"), "FlattenObservation"),
        (lambda: "CartPole-v1", "expected a Gymnasium environment"),
        ("CartPole-v1", "env_maker must be a function"),
    ],
)
def test_an_unfit_environment_is_refused(make, message):
    with pytest.raises(TypeError, match=message):
        Collector(make, frames_per_batch=1, total_frames=1)


@pytest.mark.parametrize("bad", [{"frames_per_batch": 0}, {"total_frames": 2.5}, {"seed": -1}])
def test_a_bad_count_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Collector(cartpole(), **{"frames_per_batch": 1, "total_frames": 1, **bad})


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda step: step, "key 'action'"),
        (lambda step: torch.tensor(0), "key 'action'"),
        (lambda step: step.set("action", torch.tensor([0, 1])), r"shape \(\)"),
        (lambda step: step.set("action", torch.tensor(0.7)), "integers"),
    ],
)
def test_an_unfit_action_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        list(Collector(cartpole(), policy, frames_per_batch=1, total_frames=1))


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize(
    "mode", [None, "sync", pytest.param("vector_entry_point", marks=needs_next_step)]
)
def test_a_loaded_collector_starts_new_episodes_that_the_state_decides(mode, seed):
    def build():
        def make():
            return gym.make_vec("CartPole-v1", 2, mode) if mode else gym.make("CartPole-v1")

        return Collector(make, frames_per_batch=6, total_frames=12, seed=seed)

    used, fresh = build(), build()
    before = next(iter(used))
    state = used.state_dict()
    resumed = []
    for collector in (used, fresh):
        collector.load_state_dict(state)
        (after,) = collector
        resumed.append(after.exclude("collector"))
        old_ids = before["collector", "traj_ids"]
        assert not torch.isin(after["collector", "traj_ids"], old_ids).any()
    assert (resumed[0] == resumed[1]).all()
    starts = resumed[0]["observation"][..., 0, :]
    assert (starts.abs() <= 0.05).all()
    assert not torch.isin(starts, before["observation"]).any()


def test_a_state_past_the_end_yields_nothing_and_a_bad_one_changes_nothing():
    collector = Collector(cartpole(), frames_per_batch=5, total_frames=10)
    with pytest.raises(ValueError, match="seed"):
        collector.load_state_dict({"collected_frames": 5, "seed": "x"})
    assert collector.collected_frames == 0
    collector.load_state_dict({"collected_frames": 15, "seed": 0})
    assert list(collector) == []


def test_a_subclass_may_set_attributes_ahead_of_the_constructor():
    class Mine(relive.Collector):
        def __init__(self, env):
            self.env, self.policy = env, None
            super().__init__(lambda: env, frames_per_batch=2, total_frames=2)

    assert [len(batch) for batch in Mine(gym.make("CartPole-v1"))] == [2]
