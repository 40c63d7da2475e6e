"""Every setting has an effect or gets a warning, and paths work as people type them."""

import dataclasses
import os
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

import relive
from relive import training
from relive.cli import main
from relive.training import make_replay_buffer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"optim_steps_per_batch": 1, "batch_size": 4, "progress_bar": False}
BRIEF = "total_frames=10 frames_per_batch=10 eval_episodes=1 hidden_sizes=4"


def make_trainer(cfg, **parts):
    actor = training.QValueActor(nn.Linear(4, 2))
    collector = training.Collector(
        lambda: gym.make("CartPole-v1"), actor, frames_per_batch=5, total_frames=5
    )
    return training.make_trainer(collector, training.DQNLoss(actor), cfg=cfg, **parts)


def namespace(settings):
    return SimpleNamespace(
        **{k: namespace(v) if isinstance(v, dict) else v for k, v in settings.items()}
    )


@dataclasses.dataclass
class Sections:
    buffer: training.ReplayArgsConfig
    trainer: training.TrainerConfig


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        namespace,
        lambda cfg: OmegaConf.create({**cfg, "env": {"name": "???"}, "later": "${nowhere}"}),
        lambda cfg: {"agent": cfg},
        lambda cfg: {f"{name}.{k}": v for name, part in cfg.items() for k, v in part.items()},
        lambda cfg: Sections(
            training.ReplayArgsConfig(**cfg["buffer"]), training.TrainerConfig(**cfg["trainer"])
        ),
    ],
)
def test_a_nested_config_serves_both_calls(kind):
    buffer_settings = {"prb": True, "buffer_size": 50, "batch_size": 3}
    cfg = kind({"buffer": buffer_settings, "trainer": {**QUICK, "lr": 0.5}})
    buffer = make_replay_buffer("cpu", cfg)
    assert (type(buffer.sampler), buffer.storage.max_size) == (relive.PrioritizedSampler, 50)
    assert buffer.batch_size == 3
    trainer = make_trainer(cfg, replay_buffer=buffer)
    assert (trainer.optimizer.defaults["lr"], trainer.optim_steps_per_batch) == (0.5, 1)


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({"memory": {"prb": True}}, "'memory.prb' is not used; move it"),
        ({"trainer": {"prb": True}}, "'trainer.prb' is not used; move it"),
        ({"prb": False, "buffer": {"prb": True}}, "'buffer.prb' is not used, since 'prb' is set"),
        ({"buffer": {"size": 5}}, "did you mean 'buffer_size'"),
        ({"buffer": {"prioritized": True}}, "'buffer.prioritized' is not used"),
    ],
)
def test_a_nested_setting_that_is_not_used_gets_a_warning(cfg, message):
    with pytest.warns(UserWarning, match=message):
        assert type(make_replay_buffer("cpu", cfg).sampler) is relive.RandomSampler


@pytest.mark.parametrize(
    "cfg",
    [
        {"record_interval": 3},
        {"clip_grad_norm": True, "clip_norm": None},
        {"save_trainer_interval": 5},
        {"normalize_rewards_online_scale": 2.0},
        {"frames_per_batch": 7},
        {"prb": True},
    ],
)
def test_a_setting_that_cannot_apply_gets_a_warning(cfg):
    with pytest.warns(UserWarning, match=f"'{next(iter(cfg))}' has no effect"):
        make_trainer(QUICK | cfg)


def test_other_arguments_that_cannot_apply_get_a_warning():
    with pytest.warns(UserWarning, match="nothing is saved"):
        make_trainer(QUICK).save_trainer(force_save=True)
    with pytest.warns(UserWarning, match="target_entropy has no effect"):
        training.SACLoss(nn.Identity(), nn.Identity(), fixed_alpha=True, target_entropy=-1)


def test_the_attributes_of_registered_hooks_work_or_raise(tmp_path):
    logger = training.CSVLogger("run", tmp_path)
    trainer = make_trainer(QUICK, logger=logger)
    normalizer, updates = training.RewardNormalizer(), training.UpdateWeights(trainer.collector)
    recorder = training.LogValidationReward(
        record_interval=1,
        policy_exploration=lambda step: step.set("action", torch.tensor(0)).set("n", n.add_(1)),
        environment=gym.make("CartPole-v1"),
        record_frames=3,
    )
    n = torch.zeros(())
    for hook in (normalizer, updates, recorder):
        hook.register(trainer)
    normalizer.log_pbar, recorder.log_keys = True, ["n"]
    for owner, name in ((updates, "interval_unit"), (logger, "path")):
        with pytest.raises(AttributeError):
            setattr(owner, name, "optim_steps")
    trainer.train()
    names, values = (line.split(",") for line in logger.path.read_text().splitlines())
    logged = dict(zip(names, values, strict=True))
    assert (logged["reward_mean"], logged["eval_n"]) == ("1.0", "2.0")


@pytest.fixture(params=["home", "relative", "link"])
def typed(request, tmp_path, monkeypatch):
    """A path as it is typed, and the missing folder that it means."""
    for name in ("home", "start", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "start")
    Path("link").symlink_to(tmp_path / "far" / "away")
    yield {
        "home": ("~/my runs/a/", tmp_path / "home/my runs/a"),
        "relative": (Path("new/my run"), tmp_path / "start/new/my run"),
        "link": ("link", tmp_path / "far/away"),
    }[request.param]
    assert not (tmp_path / "start" / "~").exists()
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("kind", ["CSVLogger", "TensorboardLogger"])
def test_a_logger_stays_where_it_was_put(typed, kind):
    if kind == "TensorboardLogger":
        pytest.importorskip("tensorboard")
    path, meant = typed
    logger = getattr(training, kind)("run", path)
    os.chdir("../elsewhere")
    logger.log_scalar("answer", 42.0, step=1)
    logger.log_hparams({"lr": 1})
    getattr(logger, "close", lambda: None)()
    assert any(b"answer" in file.read_bytes() for file in (meant / "run").iterdir())


def test_a_trainer_saves_where_it_was_told(typed):
    path, meant = typed
    trainer = make_trainer(QUICK | {"save_trainer_file": path})
    os.chdir("../elsewhere")
    trainer.train()
    assert (meant / "manifest.json").exists()
    os.chdir("../start")
    assert make_trainer(QUICK).load_from_file(path).collected_frames == 5


def test_a_run_stays_in_its_folder_though_the_environment_moves(typed, monkeypatch, capsys):
    def wandering():
        os.chdir("../elsewhere")
        return gym.make("CartPole-v1")

    spec = gym.envs.registration.EnvSpec("Wandering-v0", wandering)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    path, meant = typed
    for words in (
        ["train", "dqn", spec.id, *BRIEF.split(), "noisy=true", "eps_end=0.5", f"--out={path}"],
        ["train", f"--resume={path}", f"--config={path}/config.yaml", "total_frames=20"],
        ["eval", str(path), "--episodes=1"],
    ):
        assert main(words) == 0
        os.chdir("../start")
    assert "eps_end has no effect with noisy=true" in capsys.readouterr().err
    assert len((meant / "metrics.csv").read_text().splitlines()) == 3
    assert isinstance(training.load_policy(path), training.QValueActor)
