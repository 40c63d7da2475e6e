"""Files of format 2, which every later version must open, and what makes a file one of them.

Each was written by the function of its name. After adding a kind, run this file as a script, with
`tests` on the path; it never replaces a file.
"""

import json
import shutil
import struct
import tempfile
import zlib
from collections import Counter, defaultdict, deque
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import assert_same, episodes, seeded
from tensordict import NonTensorData, TensorDict, lazy_stack
from transitions import KINDS, transitions

import relive
from relive.fields import Images, Json, Ragged
from relive.records.tensordicts import unwrapped

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
SIZE = 12


def storage_in(folder, **options):
    if folder is None:
        return relive.LazyTensorStorage(SIZE, **options)
    return relive.LazyMemmapStorage(SIZE, scratch_dir=folder, **options)


def steps_for(storage, first):
    ids = torch.arange(first, first + 8)
    return transitions(ids if storage.ndim == 1 else torch.stack([ids, ids + 100]))


def with_kinds(kinds, folder=None, ndim=1):
    """A buffer that has wrapped around."""
    storage = storage_in(folder, ndim=ndim, **KINDS[kinds])
    buffer = relive.TensorDictReplayBuffer(storage=storage, batch_size=4)
    for first in (0, 8):
        buffer.extend(steps_for(storage, first))
    return buffer


def none_in_a_pytree(folder=None):
    buffer = relive.ReplayBuffer(storage_in(folder), batch_size=4)
    buffer.extend({"state": (torch.arange(5), None)})
    return buffer


def rollout(n):
    texts = ["", "caf\u00e9 \U0001f916", b"\xff\0", None]
    tokens, meta = torch.arange(n % 5 * 40) + n, {"time": n / 8, "tools": [None, 2**70]}
    return {"n": n, "tokens": tokens, "text": texts[n % 4], "meta": meta}


def variable(folder=None, **options):
    """With `max_bytes` it has evicted, and otherwise wrapped around."""
    storage = storage_in(folder, fields={"tokens": Ragged(), "meta": Json()}, **options)
    buffer = relive.ReplayBuffer(storage, batch_size=4)
    for n in range(16):
        buffer.add(rollout(n))
    return buffer


def agents(folder=None):
    buffer = relive.ReplayBuffer(storage_in(folder), batch_size=4)
    for n in range(5):
        scout = TensorDict(observation=torch.full((3,), n), name=f"scout {n}")
        buffer.add(TensorDict(team=lazy_stack([scout, TensorDict(observation=torch.ones(5))])))
    return buffer


BUFFERS = {kinds.replace(" ", "_"): partial(with_kinds, kinds) for kinds in KINDS}
BUFFERS |= {"lanes": partial(with_kinds, "all", ndim=2), "none_in_a_pytree": none_in_a_pytree}
BUFFERS |= {"variable": variable, "evicting": partial(variable, max_bytes=6144), "agents": agents}


def queue(folder=None):
    """With a rollout that has left, a filled key, a failed try and a cancelled group."""
    options = {"group_size": 2, "max_staleness": 3, "max_tries": 2, "scratch_dir": folder}
    made = relive.RolloutQueue(
        SIZE, ["a", "b"], fields={"tokens": Ragged(), "meta": Json()}, **options
    )
    groups = [0, 0, 1, 1, 2, 3, 4, 4]
    made.put(
        [rollout(n) | {"id": n, "group": g, "policy_version": 1} for n, g in enumerate(groups)]
    )
    made.policy_version = 2
    made.cancel(2)
    with made.take("a", max_rows=4) as job:
        job.fill(reward=torch.arange(4.0))
    made.take("b", max_rows=2).acknowledge()
    made.take("b", max_rows=1).release(failed=True)
    return made


def pictures(n):
    """Whole numbers alone, so that they are the same everywhere."""
    c, y, x = torch.meshgrid(torch.arange(3), torch.arange(33), torch.arange(40), indexing="ij")
    noise = (c + 7 * y + 311 * x + n) ** 3 % 1009 % 5
    rgb = (20 * c + 2 * y + 2 * x + n + noise).byte()
    steps = (x // 9 * 4000 + y * y + n)[0]
    exact = {"rgb": rgb, "last": rgb.movedim(0, -1), "depth": (steps + noise[0]).to(torch.uint16)}
    return (
        exact
        | {"metres": (steps + x * x + noise[1]).float() + 2**23}
        | dict.fromkeys(("jpeg", "h264", "av1"), rgb)
    )


def cameras(folder=None):
    """It has wrapped around, so its oldest frames need packets whose records are gone."""
    kinds = {key: Images(key if key in ("jpeg", "h264", "av1") else "zstd") for key in pictures(0)}
    buffer = relive.ReplayBuffer(storage_in(folder, fields=kinds))
    for n in range(20):
        buffer.add(pictures(n))
    return buffer


def resident():
    """It has wrapped around, and its pool has then evicted."""
    storage = relive.LazyTensorStorage(SIZE, ndim=2, resident=True, share_next=True, max_bytes=20)
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        0.5, 0.5, storage=storage, sample_unit=relive.NStep(2, 0.5), generator=seeded()
    )
    ids = torch.arange(18.0).view(2, 9, 1)
    done = (ids == 4) | (ids == 15)
    following = {"x": (ids + 1 + done).expand(2, 9, 5), "reward": ids, "done": done}
    buffer.extend({"x": ids.expand(2, 9, 5), "td_error": ids, "next": following})
    buffer.sample(3)
    return buffer


def with_parts(folder=None, **parts):
    buffer = relive.TensorDictReplayBuffer(storage=storage_in(folder), batch_size=4, **parts)
    for first in (0, 8):
        data = episodes(3, 5, first=first)
        own = {"reward": data["id"][:, None] * torch.ones(2), "done": data["id"][:, None] % 3 > 1}
        buffer.extend(data.set(("next", "team"), own | {"lost": data["id"] % 7 == 6}))
    return buffer


def window(folder=None):
    unit = relive.Window({"id": [-1, 0, 2], ("next", "team"): range(2)})
    return with_parts(folder, sample_unit=unit)


def n_step_of_agents(folder=None):
    keys = {"reward_keys": [("team", "reward")], "done_keys": [("team", "lost")]}
    return with_parts(folder, sample_unit=relive.NStep(3, 0.5, **keys))


def min_size(folder=None):
    return with_parts(folder, min_size=10, prefetch=1)


def ensemble_with_options():
    members = (with_parts(), with_parts(min_size=5))
    return relive.ReplayBufferEnsemble(*members, batch_size=4, prefetch=1, min_size=20)


def mix_with_own_samplers():
    dataset = with_parts(sampler=relive.SamplerWithoutReplacement())
    online = with_parts(sampler=relive.PrioritizedSampler(SIZE, 0.5, 0.5))
    return relive.OfflineToOnlineReplayBuffer(
        dataset, online_buffer=online, batch_size=8, prefetch=1, min_size=3
    )


# Their recipes have what release 1 did not: a class, an argument or an entry.
RECIPES = {make.__name__: make for make in (window, n_step_of_agents, min_size)}
MIXTURES = {make.__name__: make for make in (ensemble_with_options, mix_with_own_samplers)}


def dataset(folder):
    """A rank's share of some episodes, part of the way through an epoch."""
    steps = np.arange(12, dtype=np.float32)[:, None]
    path = Path(folder) / "steps.npz"
    np.savez(path, observations=steps, actions=-steps, terminals=steps[:, 0] % 3 == 2)
    sampler = relive.SamplerWithoutReplacement(shuffle=False)
    buffer = relive.open_dataset(
        path, episodes=[0, 2, 3], rank=1, world_size=2, sampler=sampler, batch_size=1
    )
    buffer.sample()
    return buffer


def values():
    """One of each tag and form that version 2 added."""
    model = torch.nn.BatchNorm1d(2).state_dict()
    return {
        "ordered_dict": model,
        "counter": Counter(a=2),
        "defaultdict": defaultdict(list, a=[1]),
        "deque": deque([1, 2], 5),
        "device": torch.device("cpu"),
        "stack": lazy_stack([TensorDict(x=1), TensorDict(x=2)]).refine_names("time"),
        "non_tensor": NonTensorData("text", batch_size=[2], names=["time"]),
        "in": [torch.full((1500,), n) for n in (1.0, 2.0, 3.0)],
        "jagged": torch.nested.nested_tensor([torch.ones(2), torch.zeros(1)], layout=torch.jagged),
    }


def group_with_counters():
    member = SimpleNamespace(state_dict=values, load_state_dict=print)
    counters = {"step": 7, "best": -float("inf"), "counts": {"wins": 2, "rate": np.float32(0.5)}}
    return relive.CheckpointGroup({"values": member} | counters)


def unpacked(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", folder)
    return folder


def entries_of(batch):
    """`to_dict`, which fails on text in tensordict 0.8."""
    return {key: unwrapped(value) for key, value in batch.items()}


def listed(batch):
    """Without jagged tensors and lazy stacks, which `assert_same` cannot compare."""
    if "team" in batch:
        return [entries_of(agent) for agent in batch["team"].unbind(1)]
    return batch | {"tokens": batch["tokens"].unbind()} if "tokens" in batch else batch


def assert_alike(opened, made):
    for again in (False, True):
        for buffer in (opened, made):
            buffer.set_rng(seeded())
            if again and isinstance(made, relive.TensorDictReplayBuffer):
                buffer.extend(steps_for(made.storage, 16)[..., :3])
            elif again and "tokens" in made[0]:
                buffer.add(rollout(16))
        assert_same(*([b.write_count, listed(b[:]), listed(b.sample())] for b in (opened, made)))


@pytest.mark.parametrize("name", BUFFERS)
def test_a_checkpoint_opens_whole(name, tmp_path):
    assert_alike(relive.load(unpacked(f"checkpoints/{name}", tmp_path)), BUFFERS[name]())


@pytest.mark.parametrize("name", BUFFERS)
def test_a_disk_backed_buffer_opens_whole(name, tmp_path):
    assert_alike(relive.attach(unpacked(f"files/{name}", tmp_path)), BUFFERS[name]())


@pytest.mark.parametrize("place", ["checkpoints", "files"])
def test_a_queue_opens_whole(place, tmp_path):
    def rest_of(queue):
        names = [(0, 0), (8, 2), (9, 3)]  # a duplicate, a late one, and one that completes a group
        queue.put([rollout(n) | {"id": n, "group": g, "policy_version": 2} for n, g in names])
        jobs = [queue.take("b", whole_groups=True, timeout=0) for _ in range(2)]
        batches = [listed(entries_of(job.batch)) for job in jobs]
        return [batches, queue.stats() | {"heap_bytes": 0}]

    opened = (relive.attach if place == "files" else relive.load)(
        unpacked(f"{place}/queue", tmp_path)
    )
    assert_same(rest_of(opened), rest_of(queue()))


@pytest.mark.parametrize("place", ["checkpoints", "files"])
def test_cameras_open_whole(place, tmp_path):
    pytest.importorskip("av")
    opened = (relive.attach if place == "files" else relive.load)(
        unpacked(f"{place}/cameras", tmp_path)
    )
    video = [zlib.crc32(opened[key].numpy()) for key in ("h264", "av1")]
    assert video == [3390779352, 1304324805]  # since both formats define their decoding exactly
    opened.add(pictures(20))
    for n in range(9, 21):
        for key, image in pictures(n).items():
            error = (opened[n % SIZE][key].double() - image.double()).abs().mean()
            assert error <= (3 if key in ("jpeg", "h264", "av1") else 0)


def test_a_resident_buffer_opens_whole(tmp_path):
    opened, made = relive.load(unpacked("checkpoints/resident", tmp_path)), resident()
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2
    assert opened.storage.resident and opened["td_error"].flatten().tolist() == [
        5,
        6,
        7,
        8,
        14,
        15,
        16,
        17,
    ]
    made.load_state_dict(made.state_dict())  # which closes the gap
    assert_same(opened.sample(20), made.sample(20))


@pytest.mark.parametrize(
    "name", [f"checkpoints/{name}" for name in RECIPES | MIXTURES] + [f"files/{n}" for n in RECIPES]
)
def test_a_buffer_with_newer_parts_or_arguments_opens_whole(name, tmp_path):
    place, maker = name.split("/")
    opened = (relive.attach if place == "files" else relive.load)(unpacked(name, tmp_path))
    made = (RECIPES | MIXTURES)[maker]()
    for buffer in (opened, made):
        buffer.set_rng(seeded())
    assert (type(opened), opened.min_size) == (type(made), made.min_size)
    for _ in range(3):
        assert_same(opened.sample(), made.sample())


def test_a_dataset_goes_on_where_it_was(tmp_path):
    made = dataset(tmp_path)
    saved = unpacked("checkpoints/dataset", tmp_path / "saved")
    opened = relive.load(saved, dataset=tmp_path / "steps.npz")
    assert len(opened) == len(made) < 6
    assert_same(opened.sample(), made.sample())


def test_a_group_with_counters_and_newer_values_opens_whole(tmp_path):
    group = relive.CheckpointGroup({"step": 0, "best": 0.0, "counts": {}})
    group.loads(unpacked("checkpoints/group_with_counters", tmp_path), partial=True)
    assert [group[name] for name in group] == [7, -float("inf"), {"wins": 2, "rate": 0.5}]

    opened, made = relive.load(tmp_path, member="values"), values()
    assert [*map(type, opened.values())] == [*map(type, made.values())]
    assert [row.tolist() for row in opened["jagged"].unbind()] == [[1, 1], [0]]
    assert opened["stack"].names == opened["non_tensor"].names == ["time"]
    assert (opened["stack"]["x"].tolist(), opened["non_tensor"].data) == ([1, 2], "text")
    assert (opened["deque"].maxlen, opened["defaultdict"].default_factory) == (5, list)
    assert opened["ordered_dict"]._metadata == made["ordered_dict"]._metadata
    for key in ("ordered_dict", "in"):
        assert_same(opened[key], made[key])
    for key in ("counter", "defaultdict", "deque", "device"):
        assert opened[key] == made[key]


def test_what_shards_wrote_themselves_opens_whole(tmp_path):
    """`filled(2)` in `distributed/test_shard_checkpoints.py` wrote it."""
    opened = relive.load(unpacked("checkpoints/shards", tmp_path))
    assert sorted(opened["id"].tolist()) == [*range(20)]
    priorities = opened.state_dict()["_sampler"]["arrays"]["priorities"][:20]
    assert priorities.tolist() == (opened["id"] + 1).tolist()


def versions(make, folder):
    """Those of the file, of its checkpoint, and of a group's that holds it."""
    buffer = make(folder / "live")
    buffer.dumps(folder / "alone")
    relive.CheckpointGroup({"buffer": buffer}).dumps(folder / "group")
    with open(folder / "live" / "buffer.relive", "rb") as file:
        found = [struct.unpack("<16sq", file.read(24))[1]]
    manifests = (folder / name / "manifest.json" for name in ("alone", "group"))
    return found + [json.loads(manifest.read_text())["version"] for manifest in manifests]


@pytest.mark.parametrize("name", BUFFERS)
def test_what_format_1_cannot_describe_has_version_2(name, tmp_path):
    assert versions(BUFFERS[name], tmp_path) == [2, 2, 2]


def test_any_queue_has_version_2(tmp_path):
    assert versions(lambda folder: relive.RolloutQueue(4, scratch_dir=folder), tmp_path) == [
        2,
        2,
        2,
    ]


@pytest.mark.parametrize(
    "storage", [relive.LazyMemmapStorage, partial(relive.FrameStorage, frame_key="pixels")]
)
def test_all_else_keeps_version_1(storage, tmp_path):
    def make(folder):
        buffer = relive.ReplayBuffer(storage(SIZE, scratch_dir=folder))
        buffer.extend(transitions(range(5)))
        return buffer

    assert versions(make, tmp_path) == [1, 1, 1]


def test_a_jagged_tensor_needs_no_pickle_and_has_version_2(tmp_path):
    buffer = relive.ReplayBuffer(relive.ListStorage(2))
    buffer.add(torch.nested.nested_tensor([torch.ones(2), torch.zeros(1)], layout=torch.jagged))
    buffer.dumps(tmp_path, allow_pickle=False)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2
    assert [row.tolist() for row in relive.load(tmp_path)[0].unbind()] == [[1, 1], [0]]


@pytest.mark.parametrize(
    "value",
    [
        torch.nn.Linear(2, 1).state_dict(),
        torch.device("cpu"),
        lazy_stack([TensorDict(x=1), TensorDict(x=2)]).refine_names("time"),
        [torch.ones(2000) for _ in range(4)],
    ],
    ids=["ordered_dict", "device", "names", "in"],
)
def test_a_value_that_release_1_cannot_decode_has_version_2(value, tmp_path):
    member = SimpleNamespace(state_dict=lambda: {"value": value}, load_state_dict=print)
    relive.CheckpointGroup({"member": member}).dumps(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2


def test_a_kind_of_a_later_version_is_named():
    buffer = with_kinds("cast")
    state = buffer.state_dict()
    state["_storage"]["kinds"]["fields"][0][1] = "Hologram"
    with pytest.raises(ValueError, match="kind Hologram; a newer Relive"):
        buffer.load_state_dict(state)


if __name__ == "__main__":
    on_disk = BUFFERS | RECIPES | {"queue": queue, "cameras": cameras}
    others = {"resident": resident, "group_with_counters": group_with_counters}
    with tempfile.TemporaryDirectory() as source:
        saved = on_disk | MIXTURES | others | {"dataset": partial(dataset, source)}
        writers = {f"checkpoints/{name}": make().dumps for name, make in saved.items()}
        for name, write in (writers | {f"files/{n}": make for n, make in on_disk.items()}).items():
            if not (FIXTURES / f"{name}.zip").exists():
                with tempfile.TemporaryDirectory() as folder:
                    write(folder)
                    shutil.make_archive(FIXTURES / name, "zip", folder)
