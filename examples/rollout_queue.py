"""GRPO in three processes that share a `RolloutQueue`, one of which is killed on the way.

A small transformer learns, from random weights and rewards alone, to reverse a word: given "cafe="
it should write "efac.". A generator samples a group of answers to each prompt, a scorer rewards
them and a trainer learns from them. Halfway to the target reward one of the three gets SIGKILL and
is started again. The run goes on, and no group is trained on twice.
"""

import argparse
import json
import multiprocessing
import random
import tempfile
import time
import uuid
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import relive
from relive.fields import Ragged, pad

LETTERS = "abcdefgh"
VOCABULARY = LETTERS + "=."
END = VOCABULARY.index(".")
GROUP_SIZE, PROMPTS_PER_ROUND, TOKENS_PER_STEP = 8, 16, 1536
WINDOW = 10  # how many of the scorer's jobs a reported reward is the mean of


def make_queue():
    return relive.RolloutQueue(
        3 * PROMPTS_PER_ROUND * GROUP_SIZE,  # little room, or the generator would run far ahead
        stages=["reward", "train"],
        group_size=GROUP_SIZE,
        max_staleness=2,
        fields={"tokens": Ragged(), "log_probs": Ragged()},
    )


class Transformer(nn.Module):
    def __init__(self, longest_word, width=64, heads=4, depth=2):
        super().__init__()
        self.tokens = nn.Embedding(len(VOCABULARY), width)
        self.positions = nn.Embedding(2 * (longest_word + 1), width)
        layer = partial(nn.TransformerEncoderLayer, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.ModuleList(layer(width, heads, 2 * width) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(VOCABULARY)))
        self.heads = heads

    def forward(self, tokens, mask, position_ids):
        """The log-probabilities of the next token, at each position of a left-padded batch."""
        itself = torch.eye(tokens.shape[1], dtype=torch.bool)  # all that the padding sees
        unseen = ~(mask[:, None] | itself).tril().repeat_interleave(self.heads, 0)
        states = self.tokens(tokens) + self.positions(position_ids)
        for layer in self.layers:
            states = layer(states, unseen)
        return self.head(states).log_softmax(-1)


@torch.no_grad()
def sample(model, prompts, limit):
    """For each prompt, its tokens with those of an answer, and the answer's log-probabilities."""
    tokens = [[VOCABULARY.index(letter) for letter in prompt] for prompt in prompts]
    log_probs = [[] for _ in prompts]
    rows = range(len(prompts))
    while rows := [row for row in rows if tokens[row][-1] != END and len(log_probs[row]) < limit]:
        batch = torch.nested.nested_tensor([tokens[row] for row in rows], layout=torch.jagged)
        choices = model(*pad(batch, side="left"))[:, -1]
        chosen = choices.exp().multinomial(1)
        drawn = zip(rows, chosen.tolist(), choices.gather(1, chosen).tolist(), strict=True)
        for row, token, log_prob in drawn:
            tokens[row] += token
            log_probs[row] += log_prob
    return tokens, log_probs


def generator(queue, folder, args):
    model = Transformer(args.letters)
    while not (folder / "weights.pt").exists():
        time.sleep(0.05)
    while True:
        version, weights = torch.load(folder / "weights.pt")
        model.load_state_dict(weights)
        prompts, groups = [], []
        for _ in range(PROMPTS_PER_ROUND):
            word = "".join(random.choices(LETTERS, k=random.randint(1, args.letters)))
            prompts += [f"{word}="] * GROUP_SIZE
            groups += [uuid.uuid4().hex] * GROUP_SIZE  # a counter would repeat after a restart
        tokens, log_probs = sample(model, prompts, args.letters + 1)
        rollouts = {
            "id": [f"{group}-{row}" for row, group in enumerate(groups)],
            "group": groups,
            "policy_version": [version] * len(prompts),
            "prompt": prompts,
            "tokens": tokens,
            "log_probs": log_probs,
        }
        try:
            queue.put(rollouts)  # sleeps while the queue is full
        except relive.QueueClosed:
            return


def reward(prompt, tokens):
    """The share of the answer's characters that are right, counting the full stop."""
    answer = "".join(VOCABULARY[token] for token in tokens[len(prompt) :])
    wanted = prompt.removesuffix("=")[::-1] + "."
    return sum(a == b for a, b in zip(answer, wanted, strict=False)) / max(len(answer), len(wanted))


def scorer(queue, folder, args):
    for job in queue.jobs("reward", ["prompt", "tokens"], whole_groups=True):
        try:
            with job:
                tokens = [row.tolist() for row in job.batch["tokens"].unbind()]
                rewards = torch.tensor([*map(reward, job.batch["prompt"], tokens)])
                job.fill(reward=rewards)
                by_group = rewards.view(-1, GROUP_SIZE)
                is_flat = (by_group == by_group[:, :1]).all(1)  # every advantage would be 0
                job.drop(*compress(job.groups, is_flat))
        except relive.LeaseLost:  # the trainer has put the queue back to its checkpoint
            continue
        with open(folder / "rewards.txt", "a") as log:  # here, so that dropped groups count too
            log.write(f"{time.time() - args.began} {rewards.mean():f}\n")


def grpo_loss(model, batch, clip=0.2, beta=0.1):
    rewards = batch["reward"].view(-1, GROUP_SIZE)
    spread, mean = torch.std_mean(rewards, dim=1, keepdim=True)
    advantages = ((rewards - mean) / (spread + 1e-6)).view(-1, 1)
    # With both padded on the left, the answers are in the last columns of the tokens.
    tokens, mask, position_ids = pad(batch["tokens"], side="left")
    old, is_answer, _ = pad(batch["log_probs"], side="left")
    width = old.shape[1]
    choices = model(tokens, mask, position_ids)[:, -width - 1 : -1]
    ratios = (choices.gather(2, tokens[:, -width:, None])[..., 0] - old).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    # The KL term, to a uniform reference. Without it some runs grow sure of wrong answers.
    divergence = (choices.exp() * (choices + np.log(len(VOCABULARY)))).sum(-1)
    return (beta * divergence - gains)[is_answer].mean()


class History(list):
    """The names of the groups in each step that led to the present weights."""

    def state_dict(self):
        return {"steps": json.dumps(self)}

    def load_state_dict(self, state):
        self[:] = json.loads(state["steps"])


def publish(model, version, queue, folder):
    """A rename is atomic, so a kill leaves the old weights or the new, each with its version."""
    torch.save((version, model.state_dict()), folder / "weights.tmp")
    (folder / "weights.tmp").replace(folder / "weights.pt")
    queue.policy_version = version


def trainer(queue, folder, args):
    model, history = Transformer(args.letters), History()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, betas=(0.5, 0.99), fused=True)
    members = {"model": model, "optimizer": optimizer, "queue": queue, "history": history}
    state, checkpoint = relive.CheckpointGroup(members), folder / "checkpoint"
    if (checkpoint / "manifest.json").exists():
        # The queue goes back too, for everyone: what was put since is gone, and what was in it
        # then is served again, to weights that have not learned from it.
        state.loads(checkpoint)
        print(f"the trainer resumes at step {len(history)}", flush=True)
    else:
        state.dumps(checkpoint)
    publish(model, len(history), queue, folder)

    keys = ["tokens", "log_probs", "reward", "policy_version"]  # max_tokens counts the first
    limits = {"min_rows": 8 * GROUP_SIZE, "max_tokens": TOKENS_PER_STEP}
    for job in queue.jobs("train", keys, whole_groups=True, **limits):
        with job:
            if job.batch["policy_version"].max() > len(history):
                job.drop(*job.groups)  # the generator still had weights from after the checkpoint
                continue
            optimizer.zero_grad()
            grpo_loss(model, job.batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            history.append(job.groups)
        publish(model, len(history), queue, folder)
        # Inside the block, a job that the weights have learned from would be saved as untaken.
        if len(history) % args.checkpoint_every == 0:
            state.dumps(checkpoint)
    (folder / "history.json").write_text(json.dumps(history))


ROLES = {role.__name__: role for role in (generator, scorer, trainer)}


def work(role, name, folder, args):
    """All that a process needs is the queue's name and a folder, so any launcher would do."""
    queue = relive.attach(name, create=make_queue)
    seed = f"{args.seed} {role} {queue.policy_version if role == 'generator' else 0}"
    random.seed(seed)  # a generator that is started again goes on to new prompts
    torch.manual_seed(random.getrandbits(63))
    torch.set_num_threads(1)
    ROLES[role](queue, folder, args)


def read_curve(folder):
    """(seconds, reward) pairs: the means of each `WINDOW` lines of the scorer's log."""
    lines = (folder / "rewards.txt").read_text().split("\n")[:-1]
    points = np.array([line.split() for line in lines[: len(lines) // WINDOW * WINDOW]], float)
    return points.reshape(-1, WINDOW, 2).mean(1).tolist()


def supervise(name, folder, args):
    processes, curve, killed_at = {}, [], None

    def start(role):
        context = multiprocessing.get_context("fork")  # saves importing torch again
        process = context.Process(target=work, args=(role, name, folder, args), name=role)
        process.start()
        processes[role] = process

    try:
        (folder / "rewards.txt").touch()
        for role in ROLES:
            start(role)
        queue = relive.attach(name, create=make_queue)
        while set((codes := {role: p.exitcode for role, p in processes.items()}).values()) != {0}:
            if any(codes.values()) or time.time() - args.began > args.timeout:
                raise RuntimeError(f"a process failed or --timeout passed; exit codes: {codes}")
            for seconds, mean in read_curve(folder)[len(curve) :]:
                curve.append((seconds, mean))
                print(f"{seconds:5.1f} s, step {queue.policy_version:3}: reward {mean:.2f}")
                if killed_at is None and mean >= args.target / 2:
                    processes[args.kill].kill()
                    processes[args.kill].join()
                    killed_at, last_step = time.time() - args.began, queue.policy_version
                    print(f"killed the {args.kill} at step {last_step}")
                    start(args.kill)
                # Wait for a new step, since a trainer that has yet to load would reopen the queue.
                elif mean >= args.target and queue.policy_version > last_step:
                    queue.close()  # the generator stops, and the others finish what is left
            time.sleep(0.1)
        return {"curve": curve, "killed_at": killed_at, "stats": queue.stats()}
    finally:
        for process in processes.values():
            process.kill()
            process.join()
        relive.unlink(name)


def plot(results, victim, path):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose(results["curve"]), "o-", markersize=3, label="sampled answers")
    axes.axvline(results["killed_at"], color="C3", linestyle="--", label=f"SIGKILL to the {victim}")
    axes.set(xlabel="seconds", ylabel="mean reward", xlim=(0, None), ylim=(0, 1.05))
    axes.set_title("Reversing words with GRPO, in three processes")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kill", choices=ROLES, default="trainer")
    parser.add_argument("--letters", type=int, default=6, help="in the longest word")
    parser.add_argument("--target", type=float, default=0.9, help="the reward that ends the run")
    parser.add_argument("--checkpoint-every", type=int, default=25, help="steps")
    parser.add_argument("--timeout", type=float, default=300, help="seconds before giving up")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="rollout_queue.png")
    args = parser.parse_args(argv)
    if min(args.letters, args.checkpoint_every) < 1 or not 0.5 <= args.target < 1:
        parser.error(
            "--letters and --checkpoint-every must be at least 1, and --target in [0.5, 1)"
        )
    args.began = time.time()

    with tempfile.TemporaryDirectory() as folder:
        results = supervise(f"shm:grpo-{uuid.uuid4().hex}", Path(folder), args)
        results["history"] = json.loads(Path(folder, "history.json").read_text())
    trained, stats = [group for step in results["history"] for group in step], results["stats"]
    assert len(set(trained)) == len(trained), "a group was trained on twice"
    assert len(trained) * GROUP_SIZE == stats["done"], "the queue and the trainer disagree"
    print(f"{len(results['history'])} steps on {len(trained):,} groups, none of them twice")
    print(", ".join(f"{key} {stats[key]:,}" for key in ("put", "done", "dropped", "stale", "size")))
    plot(results, args.kill, args.out)
    return results


if __name__ == "__main__":
    main()
