"""Gymnasium's vector environments, as far as the installed version has them."""

import gymnasium as gym
import pytest

VERSION = tuple(map(int, gym.__version__.split(".")[:2]))
# Before 1.1 there is no choice of how they reset.
DEFAULT_MODE = "SameStep" if VERSION < (1, 0) else "NextStep"
MODES = ["NextStep", "SameStep", "Disabled"] if VERSION >= (1, 1) else [DEFAULT_MODE]

VectorWrapper = (
    gym.experimental.vector.VectorWrapper if VERSION < (1, 0) else gym.vector.VectorWrapper
)
# Those that `make_vec` makes. 0.29 has another family in `gym.vector`.
family = gym.experimental.vector if VERSION < (1, 0) else gym.vector

needs_masked_resets = pytest.mark.skipif(VERSION < (1, 1), reason="came with Gymnasium 1.1")
needs_same_step = pytest.mark.skipif("SameStep" not in MODES, reason="not in Gymnasium 1.0")
needs_next_step = pytest.mark.skipif("NextStep" not in MODES, reason="not in Gymnasium 0.29")
only_before_1_0 = pytest.mark.skipif(VERSION >= (1, 0), reason="went with Gymnasium 1.0")


def in_mode(mode):
    """The options that make a vector environment reset so."""
    assert mode in MODES
    return {"autoreset_mode": gym.vector.AutoresetMode(mode)} if VERSION >= (1, 1) else {}
