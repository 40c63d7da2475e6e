"""A collector stores what the policy and the environment gave, or says that it cannot."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import assert_same, default_dtype
from tensordict import NonTensorStack, TensorDict, tensorclass
from torch import nn
from vector_envs import (
    DEFAULT_MODE,
    MODES,
    VectorWrapper,
    family,
    in_mode,
    needs_masked_resets,
    needs_same_step,
)

import relive
from relive import training
from relive.training import AsyncCollector, Collector

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Count(gym.Env):
    """Shows an episode's age, in one array that it reuses, and keeps the actions that it gets."""

    def __init__(self, length=3, actions=None, observations=None, shown=None, reward=1.0):
        self.action_space = Discrete(2) if actions is None else actions
        self.observation_space = Box(0, 99, (1,)) if observations is None else observations
        self.length, self.shown, self.reward = length, shown, reward
        self.age, self.taken = np.zeros(1, np.float32), []

    def reset(self, *, seed=None, options=None):
        self.age[:] = 0
        return self.age if self.shown is None else self.shown, {}

    def step(self, action):
        self.taken.append(action)
        self.age += 1
        shown = self.age if self.shown is None else self.shown
        return shown, self.reward, bool(self.age[0] == self.length), False, {}


def lanes(mode=DEFAULT_MODE, **options):
    return family.SyncVectorEnv([lambda n=n: Count(n, **options) for n in (2, 5)], **in_mode(mode))


MAKERS = {"single": Count, "vector": lanes, "queued": lambda: VectorWrapper(lanes())}
each_env = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def idle(step):
    return step.set("action", torch.zeros(step.shape, dtype=torch.int64, device="cpu"))


def collect(make, policy=idle, **options):
    return list(Collector(make, policy, **{"frames_per_batch": 8, "total_frames": 24, **options}))


def buffer_of(storage=relive.LazyTensorStorage):
    return relive.TensorDictReplayBuffer(storage=storage(100))


def ages(batch):
    return batch["observation"][..., 0].long()


@tensorclass
class Memory:
    age: torch.Tensor


@each_env
def test_state_that_the_policy_changes_in_place_is_stored_as_it_was(make):
    kept, seen = TensorDict(), []

    def policy(step):
        if kept.is_empty():
            kept.batch_size = step.shape
            kept["deep", "age"] = torch.zeros(step.shape)
        age = kept["deep", "age"].copy_(step["observation"][..., 0])
        seen[:] = age.reshape(-1).tolist()
        step["observation"].fill_(-1)
        kept.update({"array": age.numpy(), "memory": Memory(age, batch_size=step.shape)})
        return idle(kept).set_non_tensor("seen", seen)

    for batch in collect(make, policy):
        for key in (("deep", "age"), "array", ("memory", "age")):
            assert torch.equal(batch[key], batch["next", "observation"][..., 0] - 1)
        assert torch.equal(batch["array"], batch["observation"][..., 0])
        for lane, steps in enumerate(batch if batch.ndim == 2 else [batch]):
            assert [step["seen"][lane] for step in steps] == ages(steps).tolist()


@each_env
def test_text_stays_with_its_step_and_its_lane(make):
    def policy(step):
        words = [f"age {age}" for age in ages(step).reshape(-1).tolist()]
        return idle(step).set(("why", "note"), NonTensorStack(*words) if step.ndim else words[0])

    buffer = relive.ReplayBuffer(storage=relive.ListStorage(100))
    steps = [s for batch in collect(make, policy, replay_buffer=buffer) for s in batch.reshape(-1)]
    assert len(buffer) == len(steps) == 24
    for step in (*steps, *(buffer[row] for row in range(24))):
        assert step["why", "note"] == f"age {ages(step)}"


def test_a_buffer_of_tensors_gets_text_and_warns_of_other_objects():
    collect(Count, lambda s: idle(s).set(("a", "note"), "hi"), replay_buffer=(kept := buffer_of()))
    assert set(kept["a", "note"]) == {"hi"}
    buffer = buffer_of()
    with pytest.warns(UserWarning, match="stored without .*'note'"):
        batches = collect(
            Count, lambda s: idle(s).set_non_tensor("note", ...), replay_buffer=buffer
        )
    assert list(batches[0]["note"]) == [...] * 8
    assert torch.equal(buffer["observation"], torch.cat([b["observation"] for b in batches]))


@each_env
@pytest.mark.parametrize("steps", [{0}, {2, 3}])
def test_a_key_of_some_steps_is_blank_at_the_others(make, steps):
    calls = itertools.count()

    def policy(step):
        call = next(calls)
        step.set("call", torch.full(step.shape, call))
        if call in steps:
            step.set("rare", torch.full((*step.shape, 2), 7)).set("word", "rare")
        return idle(step)

    with pytest.warns(UserWarning, match="only some steps"):
        batches = collect(make, policy)
    for step in (step for batch in batches for step in batch.reshape(-1)):
        expected = ([7, 7], "rare") if step["call"].item() in steps else ([0, 0], None)
        assert (step["rare"].tolist(), step["word"]) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([torch.zeros(1), torch.zeros(2)], "must keep one shape"),
        ([torch.zeros(()), "text"], "a tensor at only some steps"),
        ([torch.tensor(2**40 + 1), torch.zeros(())], "cannot hold those values"),
    ],
)
def test_a_key_that_cannot_be_stacked_is_named(values, message):
    values = itertools.cycle(values)
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        collect(Count, lambda step: idle(step).set("odd", next(values)))


@pytest.mark.parametrize("key", [("next", "reward"), ("collector", "traj_ids"), "next"])
def test_a_key_that_a_step_has_already_gets_a_warning(key):
    with pytest.warns(UserWarning, match="is not kept"):
        batch, *_ = collect(Count, lambda step: idle(step).set(key, torch.tensor(5)))
    assert batch["next", "reward"].eq(1).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_reused_array_keeps_its_final_observation(mode):
    env = lanes(mode)
    own_lanes, own_mode = env.envs, vars(env).get("autoreset_mode")
    batch = torch.cat(collect(lambda: env), 1)
    assert ages(batch).tolist() == [[n % length for n in range(12)] for length in (2, 5)]
    assert torch.equal(ages(batch["next"]), ages(batch) + 1)
    assert env.envs is own_lanes
    assert vars(env).get("autoreset_mode") is own_mode


@needs_same_step
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["async", pytest.param("wrapped", marks=needs_masked_resets)])
def test_a_final_observation_that_gymnasium_has_lost_gets_a_warning(kind):
    if kind == "async":
        env = family.AsyncVectorEnv([Count] * 2, context="fork", **in_mode("SameStep"))
    else:
        env = VectorWrapper(lanes("SameStep"))
    with pytest.warns(UserWarning, match="reuses its arrays"):
        collect(lambda: env)
    env.close()


@pytest.mark.parametrize("reward", [2**24 + 1, np.int64(-(2**53)) + 1, 123456789.0, 1e200])
def test_a_whole_reward_that_float32_changes_gets_a_warning(reward):
    with pytest.warns(UserWarning, match="rounds some"):
        batch, *_ = collect(lambda: Count(reward=reward))
    assert_same(batch["next", "reward"], torch.full((8, 1), reward, dtype=torch.float64).float())


@pytest.mark.parametrize("reward", [0.1, 2**30, -np.inf])
def test_other_rewards_are_float32(reward):
    batch, *_ = collect(lambda: Count(reward=reward))
    assert_same(batch["next", "reward"], torch.full((8, 1), float(reward)))


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.float64, 0.1), (np.int64, 2**62 + 1), (np.uint64, 2**63 + 1)]
)
def test_wide_observations_and_actions_keep_every_bit(dtype, value):
    space = Box(0, np.iinfo(dtype).max if value > 1 else 1, (1,), dtype)
    env = Count(actions=space, observations=space, shown=np.array([value], dtype))
    batch, *_ = collect(lambda: env, lambda step: step.set("action", step["observation"]))
    for key in ("observation", "action", ("next", "observation")):
        assert batch[key].tolist() == [[value]] * 8
    assert env.taken[0].tolist() == [value]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": Box(0, 9, (1,), np.uint8), "shown": np.array([0.5])}, "is 0.5"),
        ({"observations": Box(0, 9, (1,), np.uint8), "shown": np.array([300])}, "is 300"),
        ({"shown": np.array([2**24 + 1])}, "is 16777217"),
        ({"shown": np.array([1e300])}, "float32, cannot hold"),
        ({"observations": Box(0, 1, (3,)), "shown": np.zeros(1)}, r"must have shape \(3,\)"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        collect(lambda: Count(**options), None)


def test_an_observation_key_that_the_space_lacks_gets_a_warning():
    with pytest.warns(UserWarning, match=r"\['extra'\]"):
        collect(lambda: Count(observations=Dict(a=Discrete(2)), shown={"a": 1, "extra": 2}))


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("space", "inside", "outside"),
    [
        (Discrete(3, start=10), 12, 2),
        (Discrete(3, start=-1), -1, 2),
        (Discrete(3), 2, -1),
        (MultiDiscrete([2, 3], start=[5, -3]), [6, -3], [6, 0]),
        (MultiDiscrete([2, 3], dtype=np.uint8), [1, 2], [1, 256]),
        (MultiBinary(2), [1, 0], [2, 0]),
        (Dict(gear=Discrete(2, start=1)), {"gear": 2}, {"gear": 0}),
    ],
)
def test_no_action_outside_a_discrete_space_reaches_the_environment(space, inside, outside, vector):
    env = lanes(actions=space) if vector else Count(actions=space)

    def always(action):
        one = TensorDict({"action": action}, [])
        return lambda step: one.expand(2) if vector else one

    collect(lambda: env, always(inside), init_random_frames=8)
    with pytest.raises(ValueError, match="outside the action space"):
        collect(lambda: env, always(outside))
    taken = (env.envs[0] if vector else env).taken
    assert taken
    assert all(space.contains(action) for action in taken)


def test_an_action_is_not_wrapped_into_a_narrow_box():
    env = Count(actions=Box(0, 255, (1,), np.uint8))
    with pytest.raises(ValueError, match="'action' is 300"):
        collect(lambda: env, lambda step: step.set("action", torch.tensor([300])))


def test_q_values_count_from_the_start_of_the_space():
    space, network = Discrete(3, start=10), nn.Linear(1, 3)
    actor = training.QValueActor.for_space(network, space)
    explore = training.EGreedyModule(space, 0.5, 0.5)
    batch = torch.cat(collect(lambda: Count(actions=space), nn.Sequential(actor, explore)))
    assert set(batch["action"].tolist()) == {10, 11, 12}
    indexed = batch.clone().set("action", batch["action"] - 10)
    assert training.DQNLoss(actor)(batch)["loss"] == training.DQNLoss(network)(indexed)["loss"]
    with pytest.raises(ValueError, match="values 0 to 2"):
        training.DQNLoss(network)(batch)
    with pytest.raises(ValueError, match="must hold integers"):
        training.DQNLoss(network)(indexed.set("action", indexed["action"] + 0.5))
    with pytest.raises(ValueError, match="add its start"):
        explore(training.QValueActor(network)(batch))


AMBIENT = {
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "meta": lambda: torch.device("meta"),
    "float64": lambda: default_dtype(torch.float64),
}


@each_env
@pytest.mark.parametrize("ambient", AMBIENT.values(), ids=AMBIENT)
def test_no_ambient_setting_changes_the_steps(make, ambient):
    layer = nn.Linear(1, 2)
    nn.init.constant_(layer.weight, 0.5), nn.init.zeros_(layer.bias)  # exact in bfloat16
    explore = training.EGreedyModule(Discrete(2), 0.0, 0.0)

    def policy(step):
        return explore(idle(step.set("values", layer(step["observation"]))))

    expected, buffer = collect(make, policy), buffer_of()
    with ambient():
        batches = collect(make, policy, replay_buffer=buffer)
    for batch, plain in zip(batches, expected, strict=True):
        assert_same(batch.exclude("collector"), plain.exclude("collector"))
        assert not any(value.is_inference() for value in batch.values(True, True))
        (layer(batch["observation"]) * batch["values"]).sum().backward()
    assert buffer["values"].dtype == torch.float32
    assert torch.equal(buffer["values"][:, :1], buffer["observation"] / 2)


def test_collecting_and_learning_can_share_an_autocast_block():
    layer = nn.Linear(1, 1)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    collector = Collector(
        lambda: Count(actions=Box(-9, 9, (1,))),
        lambda step: step.set("action", layer(step["observation"])),
        frames_per_batch=2,
        total_frames=6,
    )
    with torch.autocast("cpu"):
        for number, batch in enumerate(collector):
            assert batch["action"].tolist() == [[number]] * 2
            layer(batch["observation"]).sum().backward()
            layer.bias.data += 1


def test_noise_drawn_under_inference_mode_can_be_learned_through():
    layer = training.NoisyLinear(1, 1)
    with torch.inference_mode():
        layer.reset_noise()
    layer(torch.ones(1)).backward()
    assert layer.bias_sigma.grad == layer.output_noise


def test_workers_keep_the_policys_state_and_report_in_any_ambient_mode():
    calls, buffer = torch.zeros(()), buffer_of()
    collector = AsyncCollector(
        lambda: gym.make("CartPole-v1"),
        replay_buffer=buffer_of(),
        frames_per_batch=1,
        total_frames=1,
        start_method="forkserver",
    )
    collector.policy = lambda step: step.set("action", torch.tensor(0)).set("n", calls.add_(1))
    collector.frames_per_batch, collector.total_frames, collector.replay_buffer = 4, 8, buffer
    with collector:
        collector.start()
        for name in ("policy", "total_frames", "init_random_frames", "replay_buffer"):
            with pytest.raises(AttributeError, match="workers have started"):
                setattr(collector, name, getattr(collector, name))
        with torch.inference_mode(), torch.device("meta"):
            rewards = [batch["next", "reward"] for batch in collector]
    assert [(r.tolist(), r.is_inference()) for r in rewards] == [([[1.0]] * 4, False)] * 2
    assert buffer["n"].tolist() == list(range(1, 9))


def test_a_collectors_attributes_work_or_raise():
    collector = Collector(lanes, idle, frames_per_batch=4, total_frames=-1)
    collector.policy = lambda step: step.set("action", torch.ones(2, dtype=torch.int64))
    collector.frames_per_batch = 6
    assert next(iter(collector))["action"].tolist() == [[1] * 3] * 2
    collector.frames_per_batch = 5
    with pytest.raises(ValueError, match="multiple of 2"):
        next(iter(collector))
    with pytest.raises(AttributeError):
        collector.env = lanes()
