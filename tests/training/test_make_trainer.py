import csv
import json
import math
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from torch import nn

import relive
from relive import training
from relive.training import ReplayArgsConfig, TrainerConfig, make_replay_buffer, make_trainer

QUICK = {"optim_steps_per_batch": 2, "batch_size": 8, "progress_bar": False}


def parts(layer=nn.Linear, **collector_options):
    actor = training.QValueActor(layer(4, 2))
    policy = nn.Sequential(actor, training.EGreedyModule(gym.spaces.Discrete(2), 1.0, 0.0, 100))
    options = {"frames_per_batch": 20, "total_frames": 60, "seed": 0, **collector_options}
    return {
        "collector": training.Collector(lambda: gym.make("CartPole-v1"), policy, **options),
        "loss_module": training.DQNLoss(actor),
        "policy_exploration": policy,
    }


def small_buffer(**settings):
    return make_replay_buffer("cpu", {"buffer_size": 100, "batch_size": 8, **settings})


def batches_trained_on(trainer):
    seen = []
    trainer.register_op("post_loss", seen.append)
    trainer.train()
    return seen


def test_both_helpers_work_with_their_defaults():
    buffer = make_replay_buffer("cpu", ReplayArgsConfig())
    assert type(buffer.storage) is relive.LazyMemmapStorage
    assert type(buffer.sampler) is relive.RandomSampler
    assert (buffer.storage.max_size, buffer.prefetch, buffer.batch_size) == (10**6, 10, 256)
    with pytest.warns(UserWarning, match="no cfg"):
        trainer = make_trainer(**parts(total_frames=20), replay_buffer=buffer)
    trainer.train()
    assert (trainer.optim_steps, len(buffer)) == (500, 20)
    assert (trainer.clip_norm, trainer.clip_grad_norm) == (1000, False)
    group = trainer.optimizer.param_groups[0]
    assert (group["betas"], group["initial_lr"], len(group["params"])) == ((0, 0.9), 3e-4, 2)


def test_the_buffer_follows_its_settings(tmp_path):
    buffer = small_buffer(prb=True, buffer_scratch_dir=tmp_path, buffer_size=1e2)
    buffer.extend({"a": torch.arange(3)})
    assert (buffer.sampler.alpha, buffer.sampler.beta) == (0.7, 0.5)
    assert len(relive.attach(tmp_path)) == 3
    with pytest.raises(ValueError, match="device must be"):
        make_replay_buffer("gpu")


@pytest.mark.skipif(torch.accelerator.is_available(), reason="the warning shows the request")
def test_memory_is_pinned_off_the_cpu():
    with pytest.warns(UserWarning, match="pin_memory=True"):
        make_replay_buffer("cuda", {"buffer_size": 10})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind",
    [
        dict,
        OmegaConf.create,
        lambda settings: SimpleNamespace(**settings, env_name="CartPole-v1", buffer_size=5),
        lambda settings: TrainerConfig(**settings),
        lambda settings: OmegaConf.merge(OmegaConf.structured(TrainerConfig), settings),
    ],
)
def test_any_kind_of_config_serves(kind):
    keys = ["observation", "action", ["next", "observation"], ["next", "reward"]]
    keys.append(["next", "terminated"])
    cfg = kind({**QUICK, "optimizer": "adamax", "betas": [0.5, 0.6], "selected_keys": keys})
    buffer = small_buffer()
    trainer = make_trainer(**parts(), replay_buffer=buffer, cfg=cfg)
    trainer.train()
    assert type(trainer.optimizer) is torch.optim.Adamax
    assert trainer.optimizer.defaults["betas"] == (0.5, 0.6)
    assert trainer.optim_steps == 6
    assert set(buffer[:]["next"].keys()) == {"observation", "reward", "terminated"}


def test_everything_is_wired(tmp_path):
    given, buffer = parts(init_random_frames=40), small_buffer(prb=True)
    loss, logger = given["loss_module"], training.CSVLogger("run", tmp_path)
    cfg = TrainerConfig(**QUICK, lr=0.1, log_interval=0, record_interval=2)
    cfg.recorder_log_keys = [("next", "reward"), "action"]
    updater = training.HardUpdate(loss, value_network_update_interval=2)
    trainer = make_trainer(
        **given,
        recorder=gym.make("CartPole-v1"),
        target_net_updater=updater,
        replay_buffer=buffer,
        logger=logger,
        cfg=cfg,
    )
    rates, group = [], trainer.optimizer.param_groups[0]
    trainer.register_op("post_loss", lambda batch: rates.append(group["lr"]))
    first_weights = loss.value_network.weight.clone()
    trainer.train()

    assert rates == pytest.approx([0.05 * (1 + math.cos(math.pi * n / 4)) for n in range(4)])
    assert given["policy_exploration"][1].eps == pytest.approx(0.4)
    assert torch.equal(loss.target_value_network.weight, loss.value_network.weight)
    assert not torch.equal(first_weights, loss.value_network.weight)
    assert len(set(buffer.sampler.state_dict()["arrays"]["priorities"].tolist())) > 5
    with logger.path.open() as file:
        rows = list(csv.DictReader(file))
    assert [row["n_frames"] for row in rows] == ["20", "40", "60"]
    assert (rows[0]["train_reward"], rows[0]["lr"]) == ("1.0", "0.1")
    for name in ("eval_return", "eval_return_exploring", "eval_action"):
        assert [bool(row[name]) for row in rows] == [True, False, True]
    settings = json.loads((tmp_path / "run/hparams.json").read_text())
    assert (settings["lr"], settings["total_frames"]) == (0.1, 60)
    assert cfg.total_frames is None


def test_without_a_buffer_the_loss_gets_sub_trajectories_with_normalized_rewards():
    cfg = {**QUICK, "sub_traj_len": 4, "normalize_rewards_online": True, "lr_scheduler": ""}
    trainer = make_trainer(**parts(), cfg=cfg)
    seen = torch.stack(batches_trained_on(trainer))
    assert seen.shape == (6, 2, 4)
    assert torch.equal(seen["observation"][..., 1:, :], seen["next", "observation"][..., :-1, :])
    assert not seen["next", "reward"].any()  # CartPole's are all alike
    assert trainer.optimizer.param_groups[0]["lr"] == 3e-4


def test_noise_is_new_at_every_optimizer_step():
    given, noises = parts(training.NoisyLinear), set()
    layer = given["loss_module"].value_network
    trainer = make_trainer(**given, cfg={**QUICK, "noisy": True})
    trainer.register_op("post_optim", lambda: noises.add(layer.input_noise[0].item()))
    trainer.train()
    assert len(noises) == 6


def test_the_collectors_buffer_and_its_batch_size_are_the_defaults():
    buffer = small_buffer(batch_size=5)
    cfg = {"optim_steps_per_batch": 1, "progress_bar": False, "frame_skip": 4}
    trainer = make_trainer(**parts(replay_buffer=buffer), cfg=cfg)
    assert [len(batch["index"]) for batch in batches_trained_on(trainer)] == [5, 5, 5]
    assert (len(buffer), trainer.collected_frames) == (60, 240)


def test_the_random_frames_count_steps_whatever_the_frame_skip():
    trainer = make_trainer(**parts(init_random_frames=40), cfg={**QUICK, "frame_skip": 4})
    trainer.train()
    assert (trainer.optim_steps, trainer.optimizer.param_groups[0]["lr"]) == (4, 0)


def test_padding_is_not_counted_as_frames():
    given = parts(total_frames=20)
    (batch,) = given.pop("collector")
    batch["collector", "mask"] = torch.arange(20) < 15
    trainer = make_trainer([batch] * 5, **given, cfg={**QUICK, "total_frames": 40})
    trainer.train()
    assert (trainer.collected_frames, trainer.optim_steps) == (45, 6)
    assert given["policy_exploration"][1].eps == pytest.approx(0.55)


@pytest.mark.filterwarnings("ignore:::torchrl", "ignore::DeprecationWarning")
def test_a_torchrl_collector_may_write_the_buffer_itself(tmp_path):
    pytest.importorskip("torchrl")
    from torchrl import collectors, envs

    def build(**settings):
        given, buffer = parts(), small_buffer(prb=True)
        given["collector"] = collectors.Collector(
            envs.GymEnv("CartPole-v1", categorical_action_encoding=True),
            frames_per_batch=20,
            total_frames=60,
            replay_buffer=buffer,
        )
        cfg = {**QUICK, "save_trainer_file": tmp_path, **settings}
        return make_trainer(**given, cfg=cfg), buffer, given["policy_exploration"][1]

    first, buffer, _ = build()
    first.register_op("post_steps", first.request_stop)
    first.train()
    assert (first.collected_frames, first.optim_steps, len(buffer)) == (20, 2, 20)
    second, buffer, explore = build()
    second.load_from_file(tmp_path).train()
    assert (second.collected_frames, second.optim_steps, len(buffer)) == (60, 6, 60)
    assert explore.eps == pytest.approx(0.4)
    with pytest.raises(ValueError, match="needs the rewards"):
        build(normalize_rewards_online=True)


def test_any_iterable_and_any_loss_module_serve():
    class Loss(nn.Linear):
        def forward(self, batch):
            return TensorDict(loss=super().forward(batch["next", "reward"]).sum())

    batches = [TensorDict({("next", "reward"): torch.ones(10, 1)}, [10])] * 5
    trainer = make_trainer(
        batches, Loss(1, 1), cfg={**QUICK, "total_frames": 30, "frames_per_batch": 10}
    )
    trainer.train()
    assert (trainer.optim_steps, trainer.optimizer.param_groups[0]["lr"]) == (6, 0)


def test_a_checkpoint_holds_the_state_of_every_hook(tmp_path):
    def build():
        given = parts()
        cfg = {**QUICK, "normalize_rewards_online": True, "save_trainer_file": tmp_path / "saved"}
        updater = training.HardUpdate(given["loss_module"], value_network_update_interval=3)
        buffer = small_buffer(prb=True)
        trainer = make_trainer(
            **given,
            recorder=gym.make("CartPole-v1"),
            target_net_updater=updater,
            replay_buffer=buffer,
            cfg=cfg,
        )
        return trainer, buffer, given["policy_exploration"][1]

    first, *_ = build()
    first.register_op("post_steps", first.request_stop)
    first.train()
    second, buffer, explore = build()
    second.load_from_file(tmp_path / "saved").train()
    state = second.state_dict()
    assert (second.optim_steps, len(buffer), explore.eps) == (6, 60, pytest.approx(0.4))
    assert second.optimizer.param_groups[0]["lr"] == 0
    assert state["count_frames_log"] == {"frame_count": 60}
    assert state["target_net_updater"] == {"steps": 6}
    assert state["recorder"] == state["recorder_2"] == state["update_weights"] == {"calls": 3}
    assert state["reward_normalizer"]["weight"] == pytest.approx(60, abs=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamw"}, "unknown optimizer 'adamw'; did you mean"),
        ({"lr_scheduler": "linear"}, "unknown lr_scheduler 'linear'"),
        ({"lr": "fast"}, "lr must be"),
        ({"batch_size": None}, "batch_size must be"),
        ({"total_frames": 0.5}, "total_frames must be"),
        ({"weight_decay": -1}, "weight_decay must be"),
        ({"noisy": "false"}, "noisy must be True or False"),
        ({"noisy": True}, "has a noisy layer"),
        ({"betas": [0.9, 1.0]}, "betas must be"),
        ({"betas": [0.9, 0.9], "optimizer": "sgd"}, "optimizer is sgd"),
        ({"selected_keys": "action"}, "selected_keys must be a list"),
        ({"sub_traj_len": 300}, "at most batch_size"),
    ],
)
def test_a_bad_setting_fails_in_one_line_before_any_work(tmp_path, settings, message):
    given = parts()
    with pytest.raises(ValueError, match=message) as raised:
        make_trainer(**given, logger=training.CSVLogger("run", tmp_path), cfg=settings)
    assert "\n" not in str(raised.value)
    assert given["collector"].collected_frames == 0
    assert not (tmp_path / "run/hparams.json").exists()


def test_parts_that_do_not_fit_together_are_refused():
    given = parts(replay_buffer=small_buffer())
    with pytest.raises(ValueError, match="another buffer"):
        make_trainer(**given, replay_buffer=small_buffer(), cfg={})
    with pytest.raises(ValueError, match="selected_keys cannot apply"):
        make_trainer(**given, cfg={"selected_keys": ["action"]})
    with pytest.raises(ValueError, match="without a buffer"):
        make_trainer(**given, cfg={"sub_traj_len": 2})
    with pytest.raises(ValueError, match="another environment"):
        make_trainer(**given, recorder=given["collector"].env, cfg={})
    with pytest.raises(TypeError, match="mapping or an object"):
        make_trainer(**given, cfg="config.yaml")


def test_a_misspelt_setting_gets_the_nearest():
    with pytest.warns(UserWarning, match="'bufer_size' is not used; did you mean 'buffer_size'"):
        make_replay_buffer("cpu", {"bufer_size": 10})
