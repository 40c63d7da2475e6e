"""The Blind Cliffwalk (Schaul et al. 2015): prioritized replay needs far fewer updates.

A chain has n states. In each, one action moves on and the other ends the episode; only the last
move pays. The memory holds the steps of all 2**n action sequences, so just one of its rows has a
reward. Tabular Q-learning replays one row at a time until its values are right.
"""

import argparse
import itertools

import numpy as np
import torch
from matplotlib.figure import Figure

import relive

STEP_SIZE = 0.25
TOLERANCE = 1e-3  # on the mean squared error of the values


def all_steps(n):
    """Rows of (state, action, reward, ended). The action that moves on is `state % 2`."""
    rows = []
    for actions in itertools.product((0, 1), repeat=n):
        for state, action in enumerate(actions):
            fell, last = action != state % 2, state == n - 1
            rows.append((state, action, last and not fell, last or fell))
            if fell:
                break
    return torch.tensor(rows)


def updates_to_learn(n, prioritized, seed):
    torch.manual_seed(seed)
    steps = all_steps(n)
    storage = relive.LazyTensorStorage(len(steps))
    if prioritized:
        # The task is deterministic, so skewed sampling biases nothing and needs no weights.
        buffer = relive.PrioritizedReplayBuffer(alpha=1.0, beta=0.0, eps=1e-4, storage=storage)
    else:
        buffer = relive.ReplayBuffer(storage=storage)
    buffer.extend(steps)

    gamma, states = 1 - 1 / n, np.arange(n)
    true_values = np.zeros((n, 2))
    true_values[states, states % 2] = gamma ** (n - 1 - states)
    values = 0.1 * torch.randn(n, 2).double().numpy()

    for updates in itertools.count(1):
        row, info = buffer.sample(1, return_info=True)
        ((state, action, reward, ended),) = row.tolist()
        target = reward if ended else reward + gamma * values[state + 1].max()
        error = target - values[state, action]
        values[state, action] += STEP_SIZE * error
        if prioritized:
            buffer.update_priority(info["index"], abs(error))
        if np.square(values - true_values).mean() < TOLERANCE:
            return updates


def plot(sizes, results, path):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    rows = [len(all_steps(n)) for n in sizes]
    for name, counts in results.items():
        axes.loglog(rows, np.median(counts, axis=1), "o-", label=name)
        axes.fill_between(rows, np.min(counts, axis=1), np.max(counts, axis=1), alpha=0.2)
    axes.set(xlabel="rows in the memory", ylabel="updates to learn the values")
    axes.set_title("Blind Cliffwalk: median and range over seeds")
    axes.legend()
    figure.savefig(path, dpi=100)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 4, 6, 8, 10, 12])
    parser.add_argument("--seeds", type=int, default=10, help="how many runs of each size")
    parser.add_argument("--out", default="blind_cliffwalk.png")
    args = parser.parse_args(argv)
    if min(args.sizes) < 1 or args.seeds < 1:
        parser.error("--sizes and --seeds must be at least 1")
    torch.set_num_threads(1)

    results = {"uniform": [], "prioritized": []}
    for n in args.sizes:
        for name, counts in results.items():
            runs = [updates_to_learn(n, name == "prioritized", seed) for seed in range(args.seeds)]
            counts.append(runs)
            print(f"{n:2} states, {name:11}: median of {np.median(runs):,.0f} updates", flush=True)
    plot(args.sizes, results, args.out)
    return results


if __name__ == "__main__":
    main()
