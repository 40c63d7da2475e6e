"""What the tests of the page share."""

import base64
import io
import json
import re

import numpy as np
import torch
from PIL import Image
from tensordict import TensorDict

from relive.cli import main


def robot_steps(*lengths, height=33, width=47):
    """Step `n` has the action `[n, -n]` and the reward `n`; its pictures get lighter with `n`."""
    n = torch.arange(sum(lengths))
    episode = torch.repeat_interleave(torch.tensor(lengths))
    shade = shade_of(n).to(torch.uint8)
    done = torch.zeros(len(n), 1, dtype=torch.bool)
    done[torch.tensor(lengths).cumsum(0) - 1] = True
    steps = {
        "camera": shade.view(-1, 1, 1, 1).expand(-1, 3, height, width).clone(),
        "action": torch.stack([n, -n], 1).float(),
        "next": {"reward": n[:, None].float(), "done": done},
    }
    return TensorDict(steps, [len(n)]).set("episode", episode)


def shade_of(step):
    return 20 + step * 7 % 210


def page_of(path, page, *words):
    assert main(["inspect", str(path), "--html", str(page), *words]) == 0
    return page.read_text()


def clips_in(page):
    """By their names, of the one player."""
    (data,) = re.findall(r'<script type="application/json">(.*?)</script>', page)
    return {clip["name"]: clip for clip in json.loads(data, parse_constant=int)["clips"]}


def pictures_of(camera):
    files = (io.BytesIO(base64.b64decode(frame)) for frame in camera["frames"])
    return np.stack([np.asarray(Image.open(file)) for file in files])
