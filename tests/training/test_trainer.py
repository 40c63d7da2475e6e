import csv

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, set_interaction_type
from torch import nn

import relive
from relive.training import (
    Collector,
    CountFramesLog,
    CSVLogger,
    DQNLoss,
    EGreedyModule,
    LogScalar,
    LogValidationReward,
    ReplayBufferTrainer,
    Trainer,
    evaluate,
)


def make_trainer(loss=lambda weight: {"loss": weight.sum()}, init_random_frames=0, **options):
    """Three batches of ten frames, and two weights that start at zero."""
    weight = nn.Parameter(torch.zeros(2))
    collector = Collector(
        lambda: gym.make("CartPole-v1"),
        frames_per_batch=10,
        total_frames=-1,
        init_random_frames=init_random_frames,
        seed=0,
    )
    defaults = {
        "total_frames": 30,
        "optim_steps_per_batch": 1,
        "loss_module": lambda batch: TensorDict(loss(weight)),
        "optimizer": torch.optim.SGD([weight], lr=1.0),
        "progress_bar": False,
    }
    return Trainer(collector=collector, **{**defaults, **options}), weight


def read_rows(logger):
    with logger.path.open(newline="") as file:
        return list(csv.DictReader(file))


def push_left(step):
    return step.set("action", torch.tensor(0))


def test_stages_run_in_order_with_their_arguments():
    trainer, _ = make_trainer(total_frames=10, optim_steps_per_batch=2)
    before = [("batch_process", 1), ("pre_steps_log", 1), ("pre_optim_steps", 0)]
    each_step = [("process_optim_batch", 1), ("post_loss", 1), ("post_optim", 0)]
    after = [("post_steps", 0), ("post_steps_log", 1)]
    calls = []
    for stage, _ in after + each_step + before:
        trainer.register_op(stage, lambda *args, name: calls.append((name, len(args))), name=stage)
    trainer.train()
    assert calls == before + each_step * 2 + after


def test_an_op_may_replace_the_batch():
    trainer, _ = make_trainer(total_frames=10, optim_steps_per_batch=2)
    sizes = []
    trainer.register_op("batch_process", lambda batch: batch[:8])
    trainer.register_op("process_optim_batch", lambda batch: batch[1:])
    trainer.register_op("post_loss", lambda batch: sizes.append(len(batch)))
    trainer.train()
    assert sizes == [7, 7]


def test_a_bad_op_is_refused():
    trainer, _ = make_trainer()
    with pytest.raises(ValueError, match="did you mean 'post_optim'"):
        trainer.register_op("post_optm", print)
    with pytest.raises(TypeError, match="must be callable"):
        trainer.register_op("post_optim", 3)


def test_loss_keys_are_summed_once_the_random_frames_are_in():
    def loss(weight):
        return {"loss_a": weight[0], "loss_b": 2 * weight[1], "entropy": weight.sum()}

    trainer, weight = make_trainer(loss, init_random_frames=20)
    trainer.train()
    assert (trainer.collected_frames, trainer.optim_steps) == (30, 2)
    assert weight.tolist() == [-2, -4]


@pytest.mark.parametrize(("by_norm", "expected"), [(True, [-0.6, -0.8]), (False, [-1, -1])])
def test_gradients_are_clipped(by_norm, expected):
    trainer, weight = make_trainer(
        lambda weight: {"loss": 3 * weight[0] + 4 * weight[1]},
        total_frames=10,
        clip_norm=1.0,
        clip_grad_norm=by_norm,
    )
    trainer.train()
    assert weight.tolist() == pytest.approx(expected)


def test_a_nan_loss_stops_training_before_it_reaches_the_weights():
    trainer, weight = make_trainer(lambda weight: {"loss": (weight + 0.25).sqrt().sum()})
    with pytest.raises(FloatingPointError, match="'loss' is nan at frame 20"):
        trainer.train()
    assert weight.tolist() == [-1, -1]


def test_a_loss_module_without_a_loss_is_refused():
    trainer, _ = make_trainer(lambda weight: {"error": weight.sum()})
    with pytest.raises(ValueError, match="starting with 'loss'"):
        trainer.train()


def test_metrics_are_logged_at_each_interval_and_at_the_end(tmp_path):
    logger = CSVLogger("run", tmp_path)
    trainer, _ = make_trainer(logger=logger, log_interval=20)
    CountFramesLog().register(trainer)
    LogScalar(logname="reward", reduction="sum", include_std=False).register(trainer)
    LogValidationReward(
        record_interval=3,
        record_episodes=2,
        record_frames=4,
        policy_exploration=push_left,
        environment=gym.make("CartPole-v1"),
    ).register(trainer)
    trainer.train()
    columns = ("frames", "n_frames", "reward", "loss", "eval_return")
    assert [[row[column] for column in columns] for row in read_rows(logger)] == [
        ["20", "20", "10.0", "-2.0", "4.0"],
        ["30", "30", "10.0", "-4.0", ""],
    ]


def test_the_csv_file_takes_late_columns_and_is_never_replaced(tmp_path):
    logger = CSVLogger("run", tmp_path)
    logger.log_scalar("a", 123456.5, step=1)
    logger.log_scalar("a", 1, step=1)
    logger.log_scalar("b, late", 2, step=5)
    logger.log_scalar("c", torch.tensor(0.5))
    with pytest.raises(FileExistsError):
        CSVLogger("run", tmp_path)
    assert logger.path.read_text() == 'frames,a,"b, late",c\n1,1,,\n5,,2,0.5\n'


def test_errors_become_priorities_and_weights():
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        alpha=1.0, beta=1.0, storage=relive.LazyTensorStorage(10)
    )
    network = nn.Linear(4, 2)
    loss = DQNLoss(network)
    trainer, _ = make_trainer(
        total_frames=10, loss_module=loss, optimizer=torch.optim.SGD(network.parameters(), lr=0.0)
    )
    ReplayBufferTrainer(buffer, batch_size=500).register(trainer)
    trainer.train()
    sample = buffer.sample(500)
    loss(sample)
    expected = sample["td_error"].min() / sample["td_error"]
    assert expected.min() < 0.99
    torch.testing.assert_close(sample["priority_weight"], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_uniform_buffer_trains_without_warnings():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100), batch_size=4)
    trainer, _ = make_trainer()
    ReplayBufferTrainer(buffer).register(trainer)
    trainer.train()
    assert (len(buffer), trainer.optim_steps) == (30, 3)


@pytest.mark.parametrize("batched", [True, False])
def test_epsilon_greedy_explores_at_its_annealed_rate(batched):
    torch.manual_seed(0)
    explore = EGreedyModule(gym.spaces.Discrete(4), 1.0, 0.2, annealing_num_steps=100)
    explore.step(50)
    steps = TensorDict(action=torch.zeros(4000, dtype=torch.int64), batch_size=[4000])
    with set_interaction_type(InteractionType.RANDOM):
        steps = explore(steps) if batched else torch.stack([explore(step) for step in steps])
    shares = steps["action"].bincount() / 4000
    assert shares.tolist() == pytest.approx([0.55, 0.15, 0.15, 0.15], abs=0.03)
    explore.step(1000)
    assert explore.eps == 0.2


def test_a_collector_explores_and_an_evaluation_does_not():
    torch.manual_seed(0)
    env = gym.make("CartPole-v1")
    explore = EGreedyModule(env.action_space, 1.0, 1.0)

    def policy(step):
        return explore(push_left(step))

    (batch,) = Collector(lambda: env, policy, frames_per_batch=30, total_frames=30)
    assert batch["action"].any()
    returns = evaluate(policy, env, episodes=10, seed=0)
    assert torch.equal(returns, evaluate(push_left, env, episodes=10, seed=0))
    assert len(returns.unique()) > 1


def test_saves_follow_a_state_that_is_loaded_back(tmp_path):
    trainer, _ = make_trainer(save_trainer_file=tmp_path, save_trainer_interval=10)
    trainer.collector = [TensorDict(batch_size=[10])] * 3
    start, saved = trainer.state_dict(), []
    trainer.train()
    trainer.load_state_dict(start)
    manifest = tmp_path / "manifest.json"
    trainer.register_op("post_steps", lambda: saved.append(manifest.read_bytes()))
    trainer.train()
    assert len(set(saved)) == 3
