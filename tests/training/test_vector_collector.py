import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from tensordict import TensorDict
from torch import nn
from vector_envs import (
    DEFAULT_MODE,
    MODES,
    VERSION,
    VectorWrapper,
    family,
    in_mode,
    needs_masked_resets,
    needs_next_step,
    needs_same_step,
    only_before_1_0,
)

import relive
from relive import training
from relive.training import Collector

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

SyncVectorEnv, AsyncVectorEnv = family.SyncVectorEnv, family.AsyncVectorEnv
LIMITS = (1, 4, 30)  # episode lengths so unlike that the lanes drift far apart
LANES = len(LIMITS)
VECTORIZERS = {
    "sync": SyncVectorEnv,
    "sync-uncopied": functools.partial(SyncVectorEnv, copy=False),
    "sync-wrapped": lambda makers, **options: VectorWrapper(SyncVectorEnv(makers, **options)),
    "async": functools.partial(AsyncVectorEnv, context="fork"),
    "async-piped": functools.partial(AsyncVectorEnv, context="fork", shared_memory=False),
}
if VERSION < (1, 0):
    VECTORIZERS |= {
        "first-sync": gym.vector.SyncVectorEnv,
        "first-async": functools.partial(gym.vector.AsyncVectorEnv, context="fork"),
        "first-wrapped": lambda makers: gym.vector.VectorEnvWrapper(
            gym.vector.SyncVectorEnv(makers)
        ),
        "wrapped-as-single": lambda makers: gym.Wrapper(gym.vector.SyncVectorEnv(makers)),
    }


class Walk(gym.Env):
    """Nested Dict observations and actions, with episodes of random length."""

    def __init__(self):
        line = Box(-np.inf, np.inf, (2,), np.float32)
        self.observation_space = Dict(place=line, status=Dict(age=Discrete(100), goal=line))
        self.action_space = Dict(push=Box(-1, 1, (2,)), gear=Dict(level=Discrete(3, start=1)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.normal(size=(2, 2)).astype(np.float32)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.place = self.place + action["push"] * int(action["gear"]["level"])
        self.age += 1
        return self.observe(), float(self.place[0]), self.np_random.random() < 0.15, False, {}

    def observe(self):
        return {"place": self.place, "status": {"age": self.age, "goal": self.goal}}


def walk_policy(step):
    level = step["status", "age"] % 3 + 1
    return step.set("action", {"push": step["place"].sin(), "gear": {"level": level}})


def cartpole_policy(step):
    return step.set("action", (step["observation"][..., 0] > 0).long())


POLICIES = {
    "CartPole-v1": cartpole_policy,
    "Pendulum-v1": lambda step: step.set("action", step["observation"][..., :1]),
    "FrozenLake-v1": lambda step: step.set("action", (step["observation"] + 1) % 4),
    "Walk": walk_policy,
}


def single(name, limit):
    if name == "Walk":
        return gym.wrappers.TimeLimit(Walk(), limit)
    return gym.make(name, max_episode_steps=limit)


def vector(name="CartPole-v1", kind="sync", mode=DEFAULT_MODE):
    makers = [functools.partial(single, name, limit) for limit in LIMITS]
    return lambda: VECTORIZERS[kind](makers, **in_mode(mode))


def collect(make, policy=None, **options):
    collector = Collector(make, policy, **{"frames_per_batch": 21, "total_frames": 150, **options})
    try:
        return list(collector)
    finally:
        collector.shutdown()


def assert_observed(step, observation):
    fields = observation if isinstance(observation, dict) else {"observation": observation}
    for key, value in TensorDict(fields).items(True, True):
        assert torch.equal(step[key], value), key


def assert_replays(steps, env, seed):
    """One lane's steps are just what a lone environment does with their actions."""
    observation, _ = env.reset(seed=seed)
    for step in steps:
        assert_observed(step, observation)
        action = step["action"].numpy()
        observation, reward, terminated, truncated, _ = env.step(
            action if isinstance(action, dict) else action[()]
        )
        assert_observed(step["next"], observation)
        assert step["next", "reward"].tolist() == [np.float32(reward)]
        assert step["next", "terminated"].tolist() == [terminated]
        assert step["next", "truncated"].tolist() == [truncated]
        assert step["next", "done"].tolist() == [terminated or truncated]
        if terminated or truncated:
            observation, _ = env.reset()


def assert_one_id_an_episode(steps):
    ids, ended = steps["collector", "traj_ids"], steps["next", "done"][:, :-1, 0]
    assert torch.equal(ids[:, 1:] != ids[:, :-1], ended)
    assert len(ids.unique()) == len(ids) + ended.sum()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", VECTORIZERS)
@pytest.mark.parametrize("name", POLICIES)
def test_each_lane_matches_a_lone_environment(name, kind, mode):
    batches = collect(vector(name, kind, mode), POLICIES[name], init_random_frames=42, seed=5)
    assert [batch.shape for batch in batches] == [(LANES, 7)] * 7 + [(LANES, 1)]
    steps = torch.cat(batches, dim=1)
    for lane, limit in enumerate(LIMITS):
        assert_replays(steps[lane], single(name, limit), seed=5 + lane)
    assert_one_id_an_episode(steps)
    late = steps[:, 30:]  # past every random action, even in a lane that ran ahead
    assert (POLICIES[name](late.exclude("action"))["action"] == late["action"]).all()


@pytest.mark.parametrize("policy", [None, walk_policy])
def test_a_single_environment_takes_dict_spaces(policy):
    steps = torch.cat(collect(lambda: single("Walk", 6), policy, seed=2))
    assert_replays(steps, single("Walk", 6), seed=2)
    assert_one_id_an_episode(steps.unsqueeze(0))


@needs_next_step
@pytest.mark.parametrize("frames_per_batch", [4, 40])
def test_a_native_vector_environment_loses_only_its_reset_steps(frames_per_batch):
    log = []

    class Logged(VectorWrapper):
        def step(self, actions):
            result = super().step(actions)
            log.append((result[0].copy(), result[1].copy()))
            return result

    def make():
        return Logged(gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point"))

    steps = torch.cat(collect(make, frames_per_batch=frames_per_batch, total_frames=800), dim=1)
    observations, rewards = map(np.stack, zip(*log, strict=True))
    assert len(log) > 200
    for lane in range(4):
        real = observations[rewards[:, lane] == 1, lane]  # CartPole pays 1 for every real step
        np.testing.assert_array_equal(steps[lane]["next", "observation"], real[:200])
    assert_one_id_an_episode(steps)


@pytest.mark.skipif(VERSION == (1, 0), reason="Gymnasium 1.0 always spends a step on a reset")
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_no_lane_runs_ahead_where_it_can_be_reset_early(kind):
    calls = []
    collect(vector(kind=kind), lambda step: calls.append(step.shape) or cartpole_policy(step))
    assert calls == [(LANES,)] * 50


@pytest.mark.parametrize("kind", ["sync", "sync-wrapped"])
def test_the_policys_keys_stay_with_their_steps_and_are_zero_in_random_ones(kind):
    def policy(step):
        return cartpole_policy(step).set(("policy", "saw"), step["observation"].clone())

    _, *later = collect(vector(kind=kind), policy, init_random_frames=21, seed=0)
    steps = torch.cat(later, dim=1)
    was_random = (steps["policy", "saw"] == 0).all(-1)
    runs_ahead = VERSION == (1, 0) or (VERSION > (1, 0) and kind == "sync-wrapped")
    assert was_random.any() == runs_ahead
    assert not was_random[:, 7:].any()
    assert torch.equal(steps["policy", "saw"][~was_random], steps["observation"][~was_random])


@needs_same_step
def test_final_observations_are_found_in_a_list_of_infos():
    if VERSION < (1, 0):
        make, as_list = vector(kind="first-sync"), gym.wrappers.VectorListInfo
    else:
        make, as_list = vector(mode="SameStep"), gym.wrappers.vector.DictInfoToList
    steps = torch.cat(collect(lambda: as_list(make()), seed=0), dim=1)
    assert_replays(steps[1], single("CartPole-v1", LIMITS[1]), seed=1)


@needs_masked_resets
@pytest.mark.parametrize("kind", ["sync-wrapped", "async"])
def test_an_environment_keeps_its_mode_when_another_is_made(kind):
    env = vector(kind=kind, mode="SameStep")()
    vector(mode="NextStep")().close()
    steps = torch.cat(collect(lambda: env, seed=0), dim=1)
    assert_replays(steps[1], single("CartPole-v1", LIMITS[1]), seed=1)


@only_before_1_0
@pytest.mark.parametrize("inner", ["vector", "single"])
def test_a_wrapper_that_misses_final_observations_is_refused(inner):
    env = (
        vector(kind="first-sync")()
        if inner == "vector"
        else gym.make("CartPole-v1", autoreset=True)
    )
    for wrapped in (
        gym.wrappers.NormalizeObservation(env),
        gym.wrappers.TransformObservation(env, np.sin),
    ):
        with pytest.raises(TypeError, match=f"{type(wrapped).__name__} does not change the final"):
            collect(lambda wrapped=wrapped: wrapped)


@only_before_1_0
def test_a_single_environment_that_resets_itself_keeps_its_final_observations():
    def make():
        return gym.wrappers.AutoResetWrapper(gym.wrappers.FlattenObservation(single("Walk", 3)))

    steps = torch.cat(collect(make, seed=0))
    assert steps["next", "done"].sum() >= 50
    ages = (
        steps["observation"][:, 2:102].argmax(-1),
        steps["next", "observation"][:, 2:102].argmax(-1),
    )
    assert torch.equal(ages[1], ages[0] + 1)


@only_before_1_0
def test_a_vector_environment_that_keeps_no_final_observations_is_refused():
    with pytest.raises(ValueError, match="no 'final_observation'"):
        collect(lambda: gym.make_vec("CartPole-v1", 3, "custom"))


@pytest.mark.parametrize(("ndim", "dim_extend"), [(1, None), (2, None), (2, 0)])
def test_batches_are_stored_in_the_shape_of_the_storage(ndim, dim_extend):
    storage = relive.LazyTensorStorage(300, ndim=ndim)
    buffer = relive.TensorDictReplayBuffer(storage=storage, dim_extend=dim_extend)
    batches = collect(vector("Walk"), replay_buffer=buffer)
    if ndim == 1:
        expected = torch.cat([lane for batch in batches for lane in batch])
    else:
        expected = torch.cat(batches, dim=1).transpose(0, 1)
    assert len(buffer) == 150
    assert (storage[:].exclude("index") == expected).all()


@pytest.mark.parametrize("ndim", [1, 2])
def test_the_trainer_counts_and_stores_every_lanes_steps(ndim):
    actor = training.QValueActor(nn.Linear(4, 2))
    policy = nn.Sequential(actor, training.EGreedyModule(Discrete(2)))
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        alpha=0.6, beta=0.4, storage=relive.LazyTensorStorage(300, ndim=ndim), batch_size=64
    )
    trainer = training.Trainer(
        collector=Collector(
            vector(), policy, frames_per_batch=30, total_frames=-1, init_random_frames=60
        ),
        total_frames=120,
        optim_steps_per_batch=2,
        loss_module=training.DQNLoss(actor),
        optimizer=torch.optim.SGD(actor.parameters(), lr=0.01),
        progress_bar=False,
    )
    counter = training.CountFramesLog()
    for hook in (training.ReplayBufferTrainer(buffer), training.LogScalar(), counter):
        hook.register(trainer)
    trainer.train()
    assert (trainer.collected_frames, counter.frame_count, len(buffer)) == (120, 120, 120)
    assert trainer.optim_steps == 6
    sample = buffer.sample()
    assert sample["observation"].shape == (64, 4)
    assert len(sample["priority_weight"].unique()) > 1


@pytest.mark.parametrize(("flatten", "shape"), [(True, (21, 4)), (False, (LANES, 7, 4))])
def test_the_trainers_buffer_may_be_told_whether_to_flatten(flatten, shape):
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100), batch_size=1)
    training.ReplayBufferTrainer(buffer, flatten_tensordicts=flatten).extend(collect(vector())[0])
    assert buffer[:]["observation"].shape == shape


@pytest.mark.parametrize("name", ["frames_per_batch", "total_frames"])
def test_a_count_that_the_lanes_do_not_divide_is_refused(name):
    env = vector()()
    with pytest.raises(ValueError, match=f"{name} .* multiple of 3, such as 12"):
        collect(lambda: env, **{name: 10})
    assert env.closed


@pytest.mark.parametrize(
    ("claimed", "error", "message"),
    [
        pytest.param(None, TypeError, "must say how it resets", marks=needs_masked_resets),
        ("Never", TypeError, "must say how it resets"),
        pytest.param("SameStep", ValueError, "no 'final_obs'", marks=needs_next_step),
    ],
)
def test_a_missing_or_false_autoreset_mode_is_named(claimed, error, message):
    env = vector()()
    env.metadata = {"autoreset_mode": claimed}
    with pytest.raises(error, match=message):
        collect(lambda: env)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (torch.zeros(3, 2), "must be a TensorDict with the keys"),
        ({"push": torch.zeros(3, 2)}, r"key \('action', 'gear'\)"),
        ({"gear": {"level": torch.ones(3)}}, "'level'.* must hold integers"),
        ({"gear": {"level": torch.ones(3, 1).long()}}, r"'level'.* must have shape \(3,\)"),
        ({"gear": {"level": {"up": torch.ones(3)}}}, "'level'.* must be a tensor"),
    ],
)
def test_an_unfit_dict_action_is_named(action, message):
    with pytest.raises(ValueError, match=message):
        collect(vector("Walk"), lambda step: step.set("action", action))


def test_evaluation_takes_dict_spaces_but_no_vector_environment():
    (steps,) = collect(
        lambda: single("Walk", 5), walk_policy, frames_per_batch=5, total_frames=5, seed=1
    )
    ids = steps["collector", "traj_ids"]
    returns = training.evaluate(walk_policy, single("Walk", 5), episodes=1, seed=1)
    assert returns.item() == pytest.approx(steps["next", "reward"][ids == ids[0]].sum().item())
    with pytest.raises(TypeError, match="single environment"):
        training.evaluate(walk_policy, vector("Walk")(), episodes=1)
