"""PushT: a camera policy learns action chunks from a LeRobot dataset, and then goes on online.

A round pusher must slide a T onto its outline. Here the T starts behind the goal, so that steering
it by its bar is enough. Without `--dataset`, a scripted pusher records the demonstrations. Online,
the policy starts each episode and that pusher finishes it, which shows how to mend its mistakes.
Needs `pip install "relive[robots]" gym-pusht "pymunk<7"`.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torch import nn

import relive
from relive.fields import Images

CAMERA, STATE, ACTION = "observation.image", "observation.state", "action"
CHUNK, EXECUTED = 8, 4  # actions that the policy predicts, and those taken before it looks again
STEPS, BATCH = 60, 64
GOAL, GOAL_ANGLE = np.array([256, 256]), np.pi / 4
CENTRE = np.array([0, 45])  # of the T's mass, from the middle of its bar's outer edge
ONLINE_SEEDS, HELD_OUT_SEEDS = 10**6, 2 * 10**6  # the demonstrations' are from 0


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def start(seed):
    """The pusher's position and the T's pose."""
    low, high = [-30, -150, -0.5, -60, -60], [30, -110, 0.5, 60, -25]
    aside, along, turn, *pusher = np.random.default_rng(seed).uniform(low, high)
    centre = GOAL + rotation(GOAL_ANGLE) @ (CENTRE + np.array([aside, along]))
    angle = GOAL_ANGLE + turn
    return [*(centre + rotation(angle) @ (pusher - CENTRE)), *(centre - CENTRE), angle]


def scripted_action(info):
    """Steers the T onto the goal's axis by pushing its bar off centre. It knows the true pose."""
    position, angle = info["block_pose"][:2], info["block_pose"][2]
    aside, along = rotation(-GOAL_ANGLE) @ (position + rotation(angle) @ CENTRE - GOAL) - CENTRE
    contact = np.clip(200 * (np.clip(0.03 * aside, -0.8, 0.8) + GOAL_ANGLE - angle), -45, 45)
    miss = (rotation(-angle) @ (info["pos_agent"] - position))[0] - contact
    depth = np.clip(-along / 2, 0, 15) * np.exp(-((miss / 30) ** 2))
    return torch.tensor(position + rotation(angle) @ [contact, depth - 15], dtype=torch.float32)


def run_episode(env, seed, policy=None, handover=0):
    """The last coverage, and the steps of the scripted pusher, which takes over at `handover`."""
    seen, info = env.reset(options={"reset_to_state": start(seed)})
    steps = []
    for time in range(STEPS):
        step = {
            CAMERA: torch.tensor(seen["pixels"]).permute(2, 0, 1),
            STATE: torch.tensor(seen["agent_pos"], dtype=torch.float32),
        }
        if time < handover and time % EXECUTED == 0:
            with torch.no_grad():
                (chunk,) = policy(step[CAMERA][None], step[STATE][None])
        action = chunk[time % EXECUTED] if time < handover else scripted_action(info)
        seen, reward, solved, _, info = env.step(action.numpy())
        if time >= handover:
            outcome = {ACTION: action, "next.reward": torch.tensor(reward, dtype=torch.float32)}
            steps.append(TensorDict(step | outcome | {"episode_index": seed}))
        if solved:
            break
    return info["coverage"], steps


def record(env, episodes, path):
    buffer = relive.TensorDictReplayBuffer(storage=camera_storage(episodes, "zstd"))
    for seed in range(episodes):
        buffer.extend(torch.stack(run_episode(env, seed)[1]))
    task = "Push the T onto its outline."
    relive.export_dataset(buffer, path, format="lerobot", codec="av1", fps=10, task=task)


def camera_storage(episodes, codec):
    return relive.LazyTensorStorage(episodes * STEPS, fields={CAMERA: Images(codec)})


class Policy(nn.Module):
    """The next `CHUNK` targets of the pusher, from one picture and its position."""

    def __init__(self, statistics):
        super().__init__()
        self.camera, self.state = statistics[CAMERA], statistics[STATE]
        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 5 * 5, 128), nn.LayerNorm(128)),
        )
        self.head = nn.Sequential(
            *(nn.Linear(128 + 2, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()),
            *(nn.Linear(256, CHUNK * 2), nn.Unflatten(1, (CHUNK, 2))),
        )

    def forward(self, image, state):
        features = self.encoder((image - self.camera["mean"]) / self.camera["std"])
        position = (state - self.state["mean"]) / self.state["std"]
        return state[:, None] + self.state["std"] * self.head(torch.cat([features, position], 1))


def train(policy, optimizer, buffer, updates):
    for _ in range(updates):
        batch = buffer.sample(BATCH, keys=[CAMERA, STATE, ACTION])
        errors = (policy(batch[CAMERA], batch[STATE]) - batch[ACTION]).abs()
        optimizer.zero_grad()
        errors[~batch["is_pad", ACTION]].mean().backward()  # a chunk may pass its episode's end
        optimizer.step()


def learn(env, path, args):
    results = {}

    def evaluate(name, policy):
        seeds = range(HELD_OUT_SEEDS, HELD_OUT_SEEDS + args.evaluations)
        coverage = [run_episode(env, seed, policy, STEPS if policy else 0)[0] for seed in seeds]
        results[name], solved = np.mean(coverage), np.mean(np.greater(coverage, 0.95))
        print(f"{name:9} covers {results[name]:.2f} of the goal, solves {solved:.0%}", flush=True)

    demonstrations = relive.open_dataset(path, sample_unit=relive.Window({ACTION: range(CHUNK)}))
    policy = Policy(demonstrations.statistics([CAMERA, STATE]))
    optimizer = torch.optim.AdamW(policy.parameters(), 1e-3)
    # The rate falls to zero in each phase, so that both end with a settled policy.
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, args.rounds)
    evaluate("scripted", None)
    evaluate("untrained", policy)

    for _ in range(args.rounds):
        train(policy, optimizer, demonstrations, args.updates)
        schedule.step()
    evaluate("offline", policy)

    online = camera_storage(max(args.rounds * args.corrections, 1), "jpeg")
    mix = relive.OfflineToOnlineReplayBuffer(
        demonstrations, online_storage=online, offline_fraction=0.5
    )
    for seeds in np.arange(args.rounds * args.corrections).reshape(args.rounds, -1) + ONLINE_SEEDS:
        for seed in seeds.tolist():
            if steps := run_episode(env, seed, policy, handover=np.random.randint(5, 30))[1]:
                mix.extend(torch.stack(steps))
        train(policy, optimizer, mix, args.updates)
        schedule.step()
    evaluate("online", policy)
    return results


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, help="recorded there first, if it does not exist")
    parser.add_argument("--demonstrations", type=int, default=40, help="episodes to record")
    parser.add_argument("--rounds", type=int, default=10, help="offline, and as many online")
    parser.add_argument("--updates", type=int, default=100, help="in a round")
    parser.add_argument("--corrections", type=int, default=5, help="episodes in an online round")
    parser.add_argument("--evaluations", type=int, default=50, help="held-out episodes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if min(args.demonstrations, args.rounds, args.evaluations, args.corrections + 1) < 1:
        parser.error("counts must be at least 1, and --corrections at least 0")
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    np.random.seed(args.seed)

    env = gym.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")
    with env, tempfile.TemporaryDirectory() as scratch:
        path = args.dataset or Path(scratch, "pusht")
        if not path.exists():
            record(env, args.demonstrations, path)
        return learn(env, path, args)


if __name__ == "__main__":
    main()
