"""TD3 in the style of FastTD3 (Seo et al. 2025) swings up a batch of pendulums.

Many environments step at once, each with its own amount of noise. Each step is followed by a few
updates on large batches of 3-step returns, with two critics that predict distributions. The
environments, the buffer and the networks share one device, and only the reports wait for it.
"""

import argparse
import copy
import math

import torch
from tensordict import TensorDict
from torch import nn

import relive

HORIZON = 200
GAMMA = 0.97
ATOMS = 51
UPDATES = 2  # of the critics, for each step and each update of the actor
WARMUP = 10
EVALUATIONS = 10


class Pendulums:
    """The motor is too weak to lift a pendulum without swinging, and breaks if it spins too fast.

    A step pays from 0 at the bottom to 1 at the top. Episodes start at rest, at any angle.
    """

    def __init__(self, count, device):
        self.angle = torch.zeros(count, 1, device=device)  # from upright
        self.speed = torch.zeros_like(self.angle)
        self.age = torch.zeros_like(self.angle, dtype=torch.long)
        self.observation = self.observe()
        self.reset(self.age == 0)

    def reset(self, which):
        self.angle = torch.where(which, math.tau * torch.rand_like(self.angle), self.angle)
        self.speed = torch.where(which, 0, self.speed)
        self.age = torch.where(which, 0, self.age)
        # `share_next` needs the same bits, and compiled code may round a second cosine otherwise.
        self.observation = torch.where(which, self.observe(), self.observation)

    def observe(self):
        return torch.cat([self.angle.cos(), self.angle.sin(), self.speed / 4], -1)

    def step(self, action):
        """Return what the action led to, then reset the episodes that it ended."""
        self.speed = self.speed + 0.05 * (15 * self.angle.sin() + 6 * action)
        self.angle = self.angle + 0.05 * self.speed
        self.age = self.age + 1
        self.observation = self.observe()
        terminated = self.speed.abs() > 10
        outcome = {
            "observation": self.observation,
            "reward": (1 + self.angle.cos()) / 2,
            "terminated": terminated,
            "done": terminated | (self.age == HORIZON),
        }
        self.reset(outcome["done"])
        return outcome


def mlp(inputs, width, outputs):
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Critics(nn.Module):
    """Two networks, each of which spreads the return over the same evenly spaced atoms (C51)."""

    def __init__(self, width):
        super().__init__()
        self.twins = nn.ModuleList(mlp(4, width, ATOMS) for _ in range(2))
        self.spacing = 1 / (1 - GAMMA) / (ATOMS - 1)
        self.register_buffer("atoms", self.spacing * torch.arange(ATOMS))

    def forward(self, observation, action):
        both = torch.cat([observation, action], -1)
        return torch.stack([twin(both) for twin in self.twins])

    def lower(self, observation, action):
        """Clipped double Q: of the two distributions, the one with the lower mean."""
        first, second = self(observation, action).softmax(-1)
        return torch.where((first @ self.atoms < second @ self.atoms)[:, None], first, second)

    def project(self, returns, probabilities):
        """Split each return's probability between the atoms on either side of it."""
        position = (returns / self.spacing).clamp(0, ATOMS - 1)
        below = position.long().clamp(max=ATOMS - 2)
        upward = probabilities * (position - below)
        projected = torch.zeros_like(probabilities).scatter_add(1, below, probabilities - upward)
        return projected.scatter_add(1, below + 1, upward)


def jitter(action, scale):
    return (action + scale * torch.randn_like(action)).clamp(-1, 1)


def critic_loss(actor, critics, targets, batch):
    with torch.no_grad():
        after = batch["next"]
        future = targets.lower(after["observation"], jitter(actor(after["observation"]), 0.05))
        # "gamma" allows for how many steps were summed. A time limit does not end the return.
        discount = batch["gamma"][:, None] * ~after["terminated"]
        wanted = targets.project(after["reward"] + discount * targets.atoms, future)
    predicted = critics(batch["observation"], batch["action"]).log_softmax(-1)
    return -(wanted * predicted).sum(-1).mean()


def actor_loss(actor, critics, observation):
    raw = actor[0](observation)
    value = critics.lower(observation, raw.tanh()) @ critics.atoms
    return 0.01 * raw.square().mean() - value.mean()  # A saturated tanh would stop learning.


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


@torch.no_grad()
def evaluate(actor, device):
    """The mean return of 256 episodes without noise."""
    env = Pendulums(256, device)
    total, playing = 0, True
    for _ in range(HORIZON):
        outcome = env.step(actor(env.observation))
        total += playing * outcome["reward"]
        playing &= ~outcome["done"]
    return total.mean().item()


def train(device, envs, steps, batch_size, width, compiled):
    """Return the mean returns of evenly spaced evaluations, the first before any training."""
    env = Pendulums(envs, device)
    noise = torch.linspace(0.05, 0.8, envs, device=device)[:, None]
    actor = nn.Sequential(mlp(3, width, 1), nn.Tanh()).to(device)
    critics = Critics(width).to(device)
    targets = copy.deepcopy(critics).requires_grad_(False)
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr=3e-3, fused=True)
    critic_optimizer = torch.optim.Adam(critics.parameters(), lr=3e-3, fused=True)
    storage = relive.LazyTensorStorage(
        envs * 1024, device=device, ndim=2, resident=True, share_next=True
    )
    buffer = relive.TensorDictReplayBuffer(
        storage=storage, sample_unit=relive.NStep(3, GAMMA), batch_size=batch_size
    )

    @torch.no_grad()
    def collect():
        action = jitter(actor(env.observation), noise)
        step = {"observation": env.observation, "action": action}
        buffer.add(TensorDict({**step, "next": env.step(action)}, [envs]))

    def collect_and_sample():
        collect()
        return [buffer.sample() for _ in range(UPDATES)]

    def report(step):
        curve.append(evaluate(actor, device))
        print(f"step {step:5}: mean return {curve[-1]:5.1f}, {len(buffer):,} rows", flush=True)

    advance, critic_error, actor_error = (
        torch.compile(part, fullgraph=True) if compiled else part
        for part in (collect_and_sample, critic_loss, actor_loss)
    )
    curve = []
    report(0)
    for _ in range(WARMUP):  # so that the first batches have steps to sum
        collect()
    for step in range(1, steps + 1):
        for batch in advance():
            descend(critic_optimizer, critic_error(actor, critics, targets, batch))
            for target, online in zip(targets.parameters(), critics.parameters(), strict=True):
                target.lerp_(online.detach(), 0.1)
        descend(actor_optimizer, actor_error(actor, critics, batch["observation"]))
        if step * EVALUATIONS >= len(curve) * steps:
            report(step)
    return curve


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--envs", type=int, default=128, help="parallel environments")
    parser.add_argument("--steps", type=int, default=1200, help="steps of each environment")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--width", type=int, default=64, help="units in a hidden layer")
    args = parser.parse_args(argv)
    if min(args.envs, args.steps, args.batch_size, args.width) < 1:
        parser.error("--envs, --steps, --batch-size and --width must be at least 1")
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    return train(args.device, args.envs, args.steps, args.batch_size, args.width, args.compile)


if __name__ == "__main__":
    main()
