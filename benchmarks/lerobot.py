"""LeRobot's datasets, against `LeRobotDataset` with torchcodec.

It needs an environment with lerobot-requirements.txt. LeRobot's writer makes the datasets once, in
RELIVE_DATASETS or build/datasets.
"""

from __future__ import annotations

import ctypes
import gc
import os
import random
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ |= {"HF_HUB_OFFLINE": "1", "SVT_LOG": "1"}

import av
import gymnasium
import numpy as np
import pyarrow.parquet
import simplejpeg
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, RandomSampler, default_collate

import relive
from benchmarks import footage
from benchmarks.race import FLOOR, OURS, Race, Share
from relive.runtime.scheduling import kept_scheduling

PEER = "LeRobotDataset"
FOLDER = Path(os.environ.get("RELIVE_DATASETS", "build/datasets"))
CAMERAS = "observation.images.top", "observation.images.wrist"
PASS, LONG_PASS, COPIES = 8, 40, 20  # batches of a DataLoader; datasets that are open at once
SCALING = 1.5  # of two workers over one, on two cores that the main process needs too

Call = Callable[[], object]


class Work(NamedTuple):
    name: str
    root: Path
    fps: int
    batch: int
    window: dict[str, range]

    def ours(self, root: Path | None = None) -> relive.DatasetBuffer:
        unit = relive.Window(self.window)
        return relive.open_dataset(root or self.root, sample_unit=unit, batch_size=self.batch)

    def theirs(self) -> LeRobotDataset:
        deltas = {key: [step / self.fps for step in steps] for key, steps in self.window.items()}
        options = {"delta_timestamps": deltas, "video_backend": "torchcodec", "return_uint8": True}
        return LeRobotDataset("local/benchmark", self.root, **options)


def races(_settings: object) -> Iterator[Race | Share]:
    window = {"observation.image": range(-1, 1), "observation.state": range(-1, 1)}
    window["action"] = range(16)
    small = Work("96x96", cached("pusht", record_pusht), 10, 64, window)
    large = Work("2 x 640x480", cached("cameras", record_cameras), 30, 8, {"action": range(100)})
    convert = partial(relive.export_dataset, large.ours(), format="lerobot", codec="jpeg")
    converted = cached("cameras-jpeg", convert)
    for work in small, large:
        yield Race(f"{work.name}: open", {OURS: work.ours, PEER: work.theirs})
        for name, make in (OURS, work.ours), (PEER, work.theirs):
            yield Share(f"{work.name}: resident kB to open, {name}", resident(make), style=",.0f")
    for work in small, large:  # LeRobot's workers fail once their parent has decoded
        yield from with_workers(work)
    trials = [
        (small, small.root, "AV1", 15, video_floor(small)),
        (large, large.root, "AV1", 2.5, video_floor(large)),
        (large, converted, "JPEG", 6, jpeg_floor(converted, large.batch)),
    ]
    cores = sorted(os.sched_getaffinity(0))
    for threads in 2, 1:
        os.sched_setaffinity(0, cores[:threads])  # LeRobotDataset may start threads of its own
        torch.set_num_threads(threads)
        for work, root, codec, target, floor in trials:
            contenders = {OURS: work.ours(root).sample, PEER: partial(draw, work.theirs(), work)}
            contenders |= {FLOOR: floor} if threads == 1 else {}
            yield Race(f"{work.name} {codec}, threads: {threads}", contenders, {PEER: target})
    os.sched_setaffinity(0, cores)


def draw(dataset: LeRobotDataset, work: Work) -> object:
    return default_collate([dataset[random.randrange(len(dataset))] for _ in range(work.batch)])


def with_workers(work: Work) -> Iterator[Race]:
    """Each call is a whole pass, so that no worker gets ahead while the others are timed."""

    def passes(dataset: object, workers: int, **options: object) -> Call:
        loader = DataLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **options)
        return lambda: sum(1 for _ in loader)

    def ours(batches: int, workers: int) -> Call:
        dataset = work.ours().as_dataset(num_batches=batches)
        return passes(dataset, workers, batch_size=None, collate_fn=relive.tensordict_collate)

    contenders = {OURS: ours(LONG_PASS, 2), "1 worker": ours(LONG_PASS, 1)}
    contenders["no workers"] = ours(LONG_PASS, 0)
    name = f"{work.name}: {LONG_PASS} batches, 2 workers"
    yield Race(name, contenders, {"1 worker": SCALING}, tidy=lambda: None)
    theirs = work.theirs()
    sampler = RandomSampler(theirs, True, PASS * work.batch)
    contenders = {OURS: ours(PASS, 2)}
    contenders[PEER] = passes(theirs, 2, batch_size=work.batch, sampler=sampler)
    yield Race(f"{work.name}: {PASS} batches, 2 workers each", contenders, tidy=lambda: None)


def resident(make: Call) -> float:
    def resident_bytes() -> int:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_bytes()
    copies = [make() for _ in range(COPIES)]
    return (resident_bytes() - before) / len(copies) / 1000


def video_floor(work: Work) -> Call:
    """dav1d alone, on the packets that a batch needs, in memory. It converts no colours."""
    cameras = []
    for file in work.root.glob("videos/*/chunk-000/file-000.mp4"):
        with av.open(file) as video:
            packets = [packet for packet in video.demux() if packet.size]
        decoder = av.CodecContext.create("libdav1d", "r")
        decoder.thread_count, decoder.options = 1, {"max_frame_delay": "1"}
        cameras.append((decoder, packets, len(work.window.get(file.parts[-3], [0]))))

    def decode() -> None:
        for decoder, packets, frames in cameras:
            for end in random.choices(range(frames, len(packets) + 1), k=work.batch):
                start = next(n for n in range(end - frames, -1, -1) if packets[n].is_keyframe)
                for packet in packets[start:end]:
                    decoder.decode(packet)

    return decode


def jpeg_floor(root: Path, batch: int) -> Call:
    table = pyarrow.parquet.read_table(root / "data/chunk-000/file-000.parquet")
    cameras = [[cell["bytes"] for cell in table[key].to_pylist()] for key in CAMERAS]
    image = np.empty((480, 640, 3), np.uint8)
    return lambda: [
        simplejpeg.decode_jpeg(cell, buffer=image)
        for cells in cameras
        for cell in random.choices(cells, k=batch)
    ]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    if not (root := FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(unfinished := FOLDER / f"{name}.unfinished", ignore_errors=True)
        with kept_scheduling():  # or LeRobot's AV1 encoder leaves the races at real-time priority
            make(unfinished)
        unfinished.rename(root)
    return root


def record(root: Path, fps: int, episodes: Iterator[dict[str, np.ndarray]]) -> None:
    """With LeRobot's default encoding: AV1, with a keyframe every 2 frames."""
    dataset = None
    for episode in episodes:
        features = {
            key: {
                "dtype": "video" if v.ndim == 4 else "float32",
                "shape": v.shape[1:],
                "names": None,
            }
            for key, v in episode.items()
        }
        dataset = dataset or LeRobotDataset.create("local/benchmark", fps, features, root)
        for values in zip(*episode.values(), strict=True):
            dataset.add_frame(dict(zip(episode, values, strict=True), task="move the block"))
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def record_pusht(root: Path) -> None:
    env = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")

    def play(seed: int) -> dict[str, np.ndarray]:
        (seen, info), noise, steps = env.reset(seed=seed), np.random.default_rng(seed), []
        for _ in range(125):
            aim = 0.8 * seen["agent_pos"] + 0.2 * info["block_pose"][:2] + noise.normal(0, 20, 2)
            action = aim.clip(0, 512).astype(np.float32)
            steps.append((seen["pixels"], seen["agent_pos"].astype(np.float32), action))
            seen, *_, info = env.step(action)
        keys = "observation.image", "observation.state", "action"
        return dict(zip(keys, map(np.stack, zip(*steps, strict=True)), strict=True))

    record(root, 10, map(play, range(50)))


def record_cameras(root: Path) -> None:
    def film(seed: int, steps: int = 150) -> dict[str, np.ndarray]:
        clips = zip(CAMERAS, footage.clips(), strict=False)
        state, action = np.random.default_rng(seed).random((2, steps, 14), np.float32)
        films = {key: footage.frames(steps, 480, 640, clip, seed) for key, clip in clips}
        return films | {"observation.state": state, "action": action}

    record(root, 30, map(film, range(3)))
