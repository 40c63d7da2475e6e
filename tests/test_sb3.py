"""`relive.sb3.ReplayBuffer` against Stable-Baselines3's own buffers and algorithms."""

import gzip
import importlib
import inspect
import pickle
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

import relive
from relive.sb3 import ReplayBuffer

VECTOR = spaces.Box(-1, 1, (3,))
GREY, RGB = (spaces.Box(0, 255, (36, 36, channels), np.uint8) for channels in (1, 3))
OBSERVATIONS = {
    "vector": VECTOR,
    "double": spaces.Box(-1, 1, (2, 2), np.float64),
    "discrete": spaces.Discrete(1000),
    "multi-discrete": spaces.MultiDiscrete([5, 7]),
    "binary": spaces.MultiBinary([2, 3]),
    "channels-last": RGB,
    "channels-first": spaces.Box(0, 255, (4, 9, 9), np.uint8),
    "many-channels": spaces.Box(0, 255, (33, 34, 34), np.uint8),
    "dict": spaces.Dict(next=VECTOR, episode=spaces.Discrete(9), left=GREY, right=RGB),
}
N_STEP = {"n_steps": 3, "gamma": 0.9}


class Noise(gym.Env):
    """Random observations and rewards, in episodes that end both ways."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.1).tolist()
        return self.observation_space.sample(), self.np_random.normal(), terminated, truncated, {}


def noise(observation_space=VECTOR, action_space=VECTOR, n_envs=2):
    return make_vec_env(lambda: Noise(observation_space, action_space), n_envs, seed=0)


def make(kind, env, size=25, **options):
    return kind(size, env.observation_space, env.action_space, "cpu", env.num_envs, **options)


def feed(env, steps, *targets, first=0):
    """Each step's action is its own number, by which samples are matched."""
    observation = env.reset()
    for step in range(steps):
        action = np.zeros((env.num_envs, *env.action_space.shape), env.action_space.dtype)
        action.T[...] = first + step * env.num_envs + np.arange(env.num_envs)
        after, reward, done, infos = env.step(action)
        for target in targets:
            target.add(observation, after, action, reward, done, infos)
        assert len({(target.pos, target.full, target.size()) for target in targets}) == 1
        observation = after


def every_transition(buffer, env):
    np.random.seed(0)
    torch.manual_seed(0)
    batch = buffer.sample(400, env)
    _, rows = np.unique(batch.actions[:, 0].numpy(), return_index=True)
    assert len(rows) == buffer.size() * buffer.n_envs
    return type(batch), torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x[rows], batch)


def assert_agree(ours, theirs, env=None):
    (our_type, got), (their_type, expected) = (every_transition(b, env) for b in (ours, theirs))
    assert our_type is their_type
    torch.testing.assert_close(got._asdict(), expected._asdict(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("name", OBSERVATIONS)
def test_it_agrees_on_every_kind_of_observation(name, n_envs):
    env = noise(OBSERVATIONS[name], spaces.Discrete(999), n_envs)
    ours = make(ReplayBuffer, env)
    theirs = make(buffers.DictReplayBuffer if name == "dict" else buffers.ReplayBuffer, env)
    for steps in (5, 31):
        feed(env, steps, ours, theirs)
        assert_agree(ours, theirs)
        ours.reset()
        theirs.reset()
    assert (ours.size(), len(ours.buffer)) == (0, 0)


@pytest.mark.parametrize("steps", [2, 12, 41])
@pytest.mark.parametrize("timeouts", [True, False])
@pytest.mark.parametrize("n_step", [{}, N_STEP, {"n_steps": 1, "gamma": 0.5}])
def test_it_agrees_on_returns_time_outs_and_normalization(n_step, timeouts, steps):
    env = noise(action_space=spaces.Box(0, 999, (2,), np.float64))
    options = n_step | {"handle_timeout_termination": timeouts}
    ours = make(ReplayBuffer, env, **options)
    theirs = make(buffers.NStepReplayBuffer if n_step else buffers.ReplayBuffer, env, **options)
    normalized = VecNormalize(env, clip_reward=0.5, clip_obs=1)
    feed(normalized, steps, ours, theirs)
    assert_agree(ours, theirs)
    assert_agree(ours, theirs, normalized)


def test_it_agrees_on_normalized_dicts():
    env = VecNormalize(noise(OBSERVATIONS["dict"]), norm_obs_keys=["next"])
    ours, theirs = make(ReplayBuffer, env), make(buffers.DictReplayBuffer, env)
    feed(env, 20, ours, theirs)
    assert_agree(ours, theirs, env)


@pytest.mark.parametrize("image", [GREY, RGB, spaces.Dict(camera=RGB, joints=VECTOR)])
def test_stacked_images_are_kept_once(image):
    env = VecTransposeImage(VecFrameStack(noise(image), 4))
    ours, plain = (make(ReplayBuffer, env, 400, compress_images=on, **N_STEP) for on in (1, 0))
    feed(env, 200, ours, plain)
    assert ours.buffer.stats()["saving"] > 4  # noise does not compress
    assert not isinstance(plain.buffer.storage, relive.FrameStorage)
    torch.manual_seed(0)
    got = ours.sample(32)
    torch.manual_seed(0)
    torch.testing.assert_close(got._asdict(), plain.sample(32)._asdict(), rtol=0, atol=0)


def model_of(algorithm, policy, env, **options):
    options = {"buffer_size": 30, "learning_starts": 8, "batch_size": 4, "seed": 0} | options
    options |= {"replay_buffer_class": ReplayBuffer, "policy_kwargs": {"net_arch": [8]}}
    return algorithm(policy, env, **options)


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3, DDPG])
@pytest.mark.parametrize(
    ("policy", "space", "n_step"),
    [
        ("MlpPolicy", VECTOR, {}),
        ("CnnPolicy", GREY, {}),
        ("MultiInputPolicy", spaces.Dict(camera=RGB, joints=VECTOR), N_STEP),
    ],
)
def test_each_algorithm_trains(algorithm, policy, space, n_step):
    env = noise(space, spaces.Discrete(3) if algorithm is DQN else VECTOR)
    env = VecNormalize(env if space is VECTOR else VecTransposeImage(env), norm_obs=space is VECTOR)
    model = model_of(algorithm, policy, env, replay_buffer_kwargs=n_step)
    before = model.policy.parameters_to_vector()
    after = model.learn(16).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (before != after).any()
    assert len(model.replay_buffer.buffer) == 16


@pytest.mark.parametrize(("policy", "space"), [("MlpPolicy", VECTOR), ("CnnPolicy", RGB)])
def test_a_saved_buffer_goes_on_and_follows_the_models_device(policy, space, tmp_path):
    env = noise(space)
    saved, loaded = (model_of(TD3, policy, env, replay_buffer_kwargs=N_STEP) for _ in range(2))
    theirs = make(buffers.NStepReplayBuffer, saved.env, 30, **N_STEP)
    feed(saved.env, 20, saved.replay_buffer, theirs)
    saved.save_replay_buffer(tmp_path / "buffer")
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert_agree(loaded.replay_buffer, theirs)
    assert loaded.learn(10).replay_buffer.pos == 10

    loaded.device = torch.device("meta")
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert all(part.is_meta for part in loaded.replay_buffer.sample(2))


@pytest.mark.parametrize("name", ["vector", "dict"])
def test_a_saved_buffer_names_no_internal_class_and_has_a_version(name, tmp_path):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(f"{module}.{name}")
            return super().find_class(module, name)

    policy = "MlpPolicy" if name == "vector" else "MultiInputPolicy"
    model = model_of(TD3, policy, noise(OBSERVATIONS[name]), replay_buffer_kwargs=N_STEP)
    for steps in (0, 20):
        feed(model.env, steps, model.replay_buffer)
        model.save_replay_buffer(tmp_path / "buffer.pkl")
        with (tmp_path / "buffer.pkl").open("rb") as file:
            loaded = Recorder(file).load()
        assert len(loaded.buffer) == len(model.replay_buffer.buffer)
    assert_agree(loaded, model.replay_buffer)
    assert {name for name in modules if name.startswith("relive")} == {"relive.sb3.ReplayBuffer"}
    with pytest.raises(ValueError, match="format version 2"):
        loaded.__setstate__(loaded.__getstate__() | {"version": 2})


@pytest.mark.skipif(
    np.__version__.startswith("1."), reason="NumPy 1 cannot unpickle its spaces' generators"
)
def test_a_saved_buffer_of_format_1_opens_whole():
    """It was saved after the same calls as `theirs` gets here."""
    saved = Path(__file__).parent / "fixtures" / "format-1" / "sb3.pkl.gz"
    ours = pickle.loads(gzip.decompress(saved.read_bytes()))
    env = noise(spaces.Box(0, 255, (4, 9, 9), np.uint8), spaces.Box(0, 999, (2,)))
    theirs = make(buffers.NStepReplayBuffer, env, **N_STEP)
    feed(env, 20, theirs)
    assert_agree(ours, theirs)
    feed(env, 3, ours, theirs)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_optimize_memory_usage_survives_a_second_learn():
    model = model_of(TD3, "MlpPolicy", noise(), optimize_memory_usage=True).learn(6)
    assert not model.replay_buffer.dones[2].all()
    terminated = model.replay_buffer.buffer["next", "terminated"].clone()
    model.learn(6)
    assert model.replay_buffer.dones[2].all()
    assert torch.equal(model.replay_buffer.buffer["next", "terminated"][:, :3], terminated)


@pytest.mark.skipif(
    "is ignored" not in inspect.getsource(OffPolicyAlgorithm), reason="older versions do not warn"
)
def test_the_algorithms_own_n_steps_gets_a_warning():
    with pytest.warns(UserWarning, match="n_steps=3` is ignored.*replay_buffer_kwargs"):
        model_of(TD3, "MlpPolicy", noise(), n_steps=3)


def test_n_steps_is_never_silently_wrong():
    with pytest.raises(ValueError, match="needs the algorithm's gamma"):
        model_of(TD3, "MlpPolicy", noise(), replay_buffer_kwargs={"n_steps": 3})


def test_a_transposed_image_is_refused_and_nothing_is_written():
    buffer = make(ReplayBuffer, noise(RGB, n_envs=1))
    image = np.zeros((1, 3, 36, 36), np.uint8)
    with pytest.raises(ValueError, match=r"observation must have the shape \(1, 36, 36, 3\)"):
        buffer.add(image, image, np.zeros((1, 3)), [0.0], [False], [{}])
    assert (buffer.size(), len(buffer.buffer)) == (0, 0)


def test_the_error_without_the_extra_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "relive.sb3")
    monkeypatch.setitem(sys.modules, "stable_baselines3.common", None)
    with pytest.raises(ImportError, match=r"relive\[sb3\]"):
        importlib.import_module("relive.sb3")


@pytest.mark.parametrize("n_step", [{}, N_STEP])
@pytest.mark.parametrize("name", ["vector", "channels-first"])
@pytest.mark.parametrize(
    ("steps", "changes"),
    [
        (9, [("pos", 4)]),
        (9, [("pos", 0)]),
        (9, [("pos", 2), ("pos", 7)]),
        (17, [("pos", 2)]),
        (17, [("pos", 9)]),
        (17, [("full", False)]),
        (17, [("full", False), ("pos", 10)]),
        (17, [("pos", 10), ("full", False)]),
        (17, [("full", False), ("full", True)]),
    ],
)
def test_pos_and_full_can_be_set(steps, changes, name, n_step):
    env = noise(OBSERVATIONS[name], spaces.Box(0, 999, (2,)))
    ours = make(ReplayBuffer, env, **n_step)
    theirs = make(buffers.NStepReplayBuffer if n_step else buffers.ReplayBuffer, env, **n_step)
    feed(env, steps, ours, theirs)
    for buffer in (ours, theirs):
        for attribute, value in changes:
            setattr(buffer, attribute, value)
    assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
    for first in (100, 200):
        if theirs.size():
            assert_agree(pickle.loads(pickle.dumps(ours)), theirs)
        feed(env, 5, ours, theirs, first=first)
        assert_agree(ours, theirs)


@pytest.mark.parametrize("n_step", [{}, N_STEP])
def test_edits_of_dones_reach_the_samples(n_step):
    env = noise(action_space=spaces.Box(0, 999, (2,)))
    ours = make(ReplayBuffer, env, **n_step)
    theirs = make(buffers.NStepReplayBuffer if n_step else buffers.ReplayBuffer, env, **n_step)
    for first in (0, 100, 200):
        feed(env, 7, ours, theirs, first=first)
        for buffer in (ours, theirs):
            buffer.dones[buffer.pos - 1] = True
            if not n_step:
                buffer.dones[: buffer.pos - 3] = False
        assert_agree(ours, theirs)
    assert_agree(pickle.loads(pickle.dumps(ours)), theirs)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("pos", 4), ("pos", -1), ("full", True), ("buffer_size", 5), ("n_envs", 1)],
        *[("gamma", 0.5), ("n_steps", 2), ("observation_space", GREY), ("dones", None)],
        *[(name, np.zeros(3)) for name in ("rewards", "observations", "actions", "timeouts")],
    ],
)
def test_what_cannot_be_set_raises(name, value):
    buffer = make(ReplayBuffer, env := noise())
    feed(env, 3, buffer)
    with pytest.raises((ValueError, AttributeError), match=name):
        setattr(buffer, name, value)
    assert (buffer.pos, buffer.size(), buffer.buffer_size) == (3, 3, 12)


def test_no_value_or_key_is_lost_unnoticed():
    buffer = ReplayBuffer(9, spaces.Dict(a=spaces.Box(0, 9, (1,), np.uint8)), spaces.Discrete(3))
    seen = {"a": np.array([[2.0]])}
    for observation, action, done in [
        ({"a": np.array([[300]])}, 1, 0),
        (seen, 1.5, 0),
        (seen, 1, 0.5),
    ]:
        with pytest.raises(ValueError, match=r"cannot represent (300|1\.5|0\.5)"):
            buffer.add(observation, seen, np.array([action]), [0.1], [done], [{}])
    with pytest.warns(UserWarning, match=r"\['b'\] are not in the observation space"):
        buffer.add(seen | {"b": 1}, seen, np.array([1.0]), [0.1], [1.0], [{}])
    assert buffer.size() == 1


def test_the_default_device_plays_no_part():
    env = VecNormalize(noise(action_space=spaces.Box(0, 999, (2,))))
    ours, theirs = make(ReplayBuffer, env, **N_STEP), make(buffers.NStepReplayBuffer, env, **N_STEP)
    feed(env, 9, ours, theirs)
    torch.manual_seed(0)
    expected = ours.sample(8, env)
    torch.manual_seed(0)
    with torch.device("meta"):
        got = ours.sample(8, env)
    torch.testing.assert_close(got._asdict(), expected._asdict())


def test_calls_work_inside_compile():
    buffer = ReplayBuffer(9, VECTOR, spaces.Discrete(2), "cpu", **N_STEP)
    state = np.ones((1, 3), np.float32)

    @torch.compile(backend="eager")
    def step(scale):
        for _ in range(2):
            buffer.add(state, state, [0], [2.0], [True], [{}])
        buffer.pos -= 1
        return buffer.sample(1).rewards * scale + buffer.size()

    assert [step(torch.tensor(5)).item() for _ in range(2)] == [11, 12]
