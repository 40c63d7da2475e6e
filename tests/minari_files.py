"""Small datasets from Minari's own writer."""

import minari
import numpy as np
from gymnasium import spaces

NAME = "tests/made-v0"
VECTOR = spaces.Box(-1, 1, (3,))
LENGTHS = (4, 1, 6)


def draw(space, count):
    if isinstance(space, spaces.Dict):
        return {key: draw(part, count) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(part, count) for part in space)
    values = [space.sample() for _ in range(count)]
    return values if isinstance(space, spaces.Text) else np.stack(values)


def write(storage, seen=VECTOR, acted=VECTOR, lengths=LENGTHS, infos=None, make=draw):
    """Episodes that terminate, are truncated, and just stop."""
    seen.seed(0)
    acted.seed(1)
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=make(seen, length + 1),
            actions=make(acted, length),
            rewards=[number + step / 3 for step in range(length)],
            terminations=[False] * (length - 1) + [number == 0],
            truncations=[False] * (length - 1) + [number == 1],
            infos=infos(length + 1) if infos else {},
        )
        for number, length in enumerate(lengths)
    ]
    minari.create_dataset_from_buffers(
        NAME, episodes, observation_space=seen, action_space=acted, data_format=storage
    )
    return episodes
