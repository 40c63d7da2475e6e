"""An exception at any line of the Stable-Baselines3 adapter leaves a call whole or undone."""

import numpy as np
import pytest
from gymnasium import spaces
from interrupting import sweep

from relive.sb3 import ReplayBuffer


def add(buffer, number):
    state = np.full((1, 2), number, np.float32)
    buffer.add(state, state + 1, np.zeros(1, int), np.full(1, number), np.zeros(1), [{}])


def make():
    buffer = ReplayBuffer(4, spaces.Box(0, 99, (2,)), spaces.Discrete(2), "cpu")
    for number in range(3):
        add(buffer, number)
    assert not buffer.dones.any()
    return buffer


def rewind(buffer):
    buffer.pos = 1
    buffer.sample(1)


@pytest.mark.parametrize(
    ("act", "after"),
    [(lambda buffer: add(buffer, 3), 4), (rewind, 1), (ReplayBuffer.reset, 0)],
    ids=["add", "rewind", "reset"],
)
def test_the_position_always_matches_the_steps(act, after):
    def check(buffer):
        size = buffer.size()
        assert size in (3, after)
        assert (buffer.pos, buffer.full, len(buffer.buffer)) == (size % 4, size == 4, size)
        add(buffer, 9)
        batch = buffer.sample(200)
        assert set(batch.rewards.flatten().tolist()) == {*range(size == 4, size), 9}
        assert (batch.next_observations == batch.rewards + 1).all()

    sweep(make, act, check)
