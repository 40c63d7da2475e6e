"""Seeds for collectors that share a run: side by side, or one after another."""

import secrets

import numpy as np

from relive.training.checks import check_count


def root_seed(seed: int | None) -> int:
    """The user's seed, or else a random one that can be saved."""
    return secrets.randbits(63) if seed is None else check_count("seed", seed, minimum=0)


def derived_seed(root: int, collected_frames: int, worker: int = 0) -> int:
    """A seed unrelated to ``root`` and to that of any other worker or point in the run.

    It has 31 bits, so that with a lane's number added it still suits any environment.
    """
    sequence = np.random.SeedSequence(root, spawn_key=(collected_frames, worker))
    return int(sequence.generate_state(1)[0]) >> 1
