import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from torch import nn

import relive
from relive import training
from relive.training import BatchSubSampler, RewardNormalizer


def numbered(lanes, steps, ends=()):
    ids = torch.arange(lanes * steps).view(lanes, steps)
    done = torch.isin(ids, torch.tensor(ends, dtype=torch.int64)).unsqueeze(-1)
    return TensorDict({"id": ids, "next": {"done": done}}, ids.shape)


def rewards(*values):
    return TensorDict({("next", "reward"): torch.tensor(values).view(-1, 1)}, [len(values)])


def trainer_on(collector):
    weight = nn.Parameter(torch.zeros(()))
    return training.Trainer(
        collector=collector,
        total_frames=30,
        optim_steps_per_batch=2,
        loss_module=lambda batch: TensorDict(loss=weight * 1),
        optimizer=torch.optim.SGD([weight], lr=1.0),
        progress_bar=False,
    )


def cartpole(**options):
    return training.Collector(
        lambda: gym.make("CartPole-v1"), frames_per_batch=10, total_frames=30, **options
    )


@pytest.mark.parametrize("same", [True, False])
def test_each_batch_is_stored_once_whoever_writes_it(same):
    ours, other = (
        relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100)) for _ in range(2)
    )
    trainer = trainer_on(cartpole(replay_buffer=ours if same else other))
    training.ReplayBufferTrainer(ours, 4).register(trainer)
    trainer.train()
    assert len(ours) == 30


def test_minibatches_go_through_the_batch_in_epochs():
    batch, sampler = numbered(3, 4), BatchSubSampler(4)
    epochs = [torch.cat([sampler(batch)["id"] for _ in range(3)]).tolist() for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12))
    assert epochs[0] != epochs[1]
    assert sorted(sampler(numbered(1, 3))["id"].tolist()) == [0, 1, 2]


def test_sub_trajectories_cross_no_episode_lane_or_padding():
    batch = numbered(3, 8, ends=[2])
    batch["collector", "traj_ids"] = (batch["id"] >= 12).long()
    batch["collector", "mask"] = batch["id"] < 20
    sampler = BatchSubSampler(7, sub_traj_len=3)
    runs = torch.cat([sampler(batch)["id"] for _ in range(50)])
    assert sampler(batch).shape == (2, 3)
    assert (runs.diff() == 1).all()
    assert runs[:, 0].unique().tolist() == [0, 3, 4, 5, 8, 9, 12, 13, 16, 17]


def test_sub_trajectories_shrink_to_the_longest_episode_but_not_below_the_minimum():
    batch = numbered(1, 8, ends=[1, 4])[0]
    assert BatchSubSampler(6, 5, min_sub_traj_len=3)(batch).shape == (2, 3)
    with pytest.raises(RuntimeError, match="has 4 steps; the longest has 3"):
        BatchSubSampler(6, 5, min_sub_traj_len=4)(batch)
    with pytest.raises(ValueError, match="at most batch_size"):
        BatchSubSampler(4, 5)


def test_padding_is_not_stored_counted_or_averaged():
    batch = rewards(1.0, 3.0, 2.0, 0.0).view(2, 2).to_tensordict()
    batch["collector", "mask"] = torch.tensor([[True, True], [True, False]])
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(10), batch_size=1)
    training.ReplayBufferTrainer(buffer).extend(batch)
    normalizer = RewardNormalizer()
    normalizer.update_reward_stats(batch)
    assert len(buffer) == training.CountFramesLog()(batch)["n_frames"] == 3
    assert training.LogScalar()(batch)["next_reward"] == normalizer.state_dict()["mean"] == 2


def test_select_keys_takes_nested_keys_and_names_a_missing_one():
    batch = numbered(1, 2)
    assert list(training.SelectKeys([["next", "done"]])(batch).keys(True, True)) == [
        ("next", "done")
    ]
    with pytest.raises(KeyError, match="no 'idd'; their keys are 'id'"):
        training.SelectKeys(["idd"])(batch)
    with pytest.raises(ValueError, match="must be a list"):
        training.SelectKeys("id")


def test_rewards_are_normalized_by_decayed_statistics_in_a_copy():
    normalizer = RewardNormalizer(decay=0.5, scale=3.0)
    normalizer.update_reward_stats(rewards(1e6, 1e6 + 2))
    normalizer.update_reward_stats(rewards(1e6 + 4))
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        normalizer.update_reward_stats(rewards(float("inf")))
    resumed = RewardNormalizer(scale=3.0)
    resumed.load_state_dict(normalizer.state_dict())
    batch = rewards(1e6 + 4)
    # Weights 1/4, 1/4 and 1/2 on 0, 2 and 4: the mean is 2.5 and the variance 2.75.
    normalized = resumed.normalize_reward(batch)["next", "reward"]
    assert normalized.item() == pytest.approx(3 * 1.5 / 2.75**0.5)
    assert batch["next", "reward"].item() == 1e6 + 4


@pytest.mark.parametrize("gamma", [0.0, 0.5, 1.0])
def test_an_n_step_reward_is_the_discounted_sum_of_normalized_ones(gamma):
    steps = rewards(1.0, 5.0, 3.0, 8.0)
    steps["next", "done"] = torch.tensor([[False], [False], [False], [True]])
    normalizer = RewardNormalizer()
    normalizer.update_reward_stats(steps)

    def n_step_sample(data):
        buffer = relive.TensorDictReplayBuffer(
            storage=relive.LazyTensorStorage(4),
            sample_unit=relive.NStep(3, gamma),
            generator=torch.Generator().manual_seed(0),
        )
        buffer.extend(data)
        return buffer.sample(20)

    torch.testing.assert_close(
        normalizer.normalize_reward(n_step_sample(steps))["next", "reward"],
        n_step_sample(normalizer.normalize_reward(steps))["next", "reward"],
    )


@pytest.mark.parametrize(("unit", "updates"), [("batches", 1), ("optim_steps", 3)])
def test_weights_reach_the_collector_at_the_interval(unit, updates):
    source, policy = (training.QValueActor(nn.Linear(4, 2)) for _ in range(2))
    trainer, calls = trainer_on(cartpole(policy=policy)), []
    training.UpdateWeights(
        trainer.collector, 2, lambda: calls.append(1) or source, interval_unit=unit
    ).register(trainer)
    trainer.train()
    assert len(calls) == updates
    assert torch.equal(policy.module.weight, source.module.weight)


def test_the_cuda_cache_is_cleared_at_the_interval(monkeypatch):
    trainer, cleared_at = trainer_on(cartpole()), []
    monkeypatch.setattr(
        torch.cuda, "empty_cache", lambda: cleared_at.append(trainer.collected_frames)
    )
    training.ClearCudaCache(2).register(trainer)
    trainer.train()
    assert cleared_at == [20]


def test_an_evaluation_logs_its_keys_and_resumes_its_interval():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    explore = training.EGreedyModule(env.action_space, 1.0, 1.0)

    def recorder(**options):
        return training.LogValidationReward(
            record_interval=2,
            record_episodes=10,
            record_frames=8,
            frame_skip=2,
            policy_exploration=lambda step: explore(step.set("action", torch.tensor(1))),
            environment=env,
            log_keys=[("next", "reward"), "action"],
            **options,
        )

    greedy = recorder(out_keys={("next", "reward"): "score"})
    assert greedy(None) == {"score": 4, "score_std": 0, "eval_action": 1, "log_pbar": False}
    exploring = recorder(exploration_type=InteractionType.RANDOM, suffix="wild")
    exploring.load_state_dict(greedy.state_dict())
    assert exploring(None) is None
    assert 0.2 < exploring(None)["eval_action_wild"] < 0.8
    with pytest.raises(ValueError, match="not in log_keys"):
        recorder(out_keys={"reward": "score"})
