"""Frames and tokens on their way between a handle and its shards, against a local buffer."""

import copy
import sys
import threading
import zlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import ray_stand_in
import torch
from cameras import episode
from films import assert_films, film
from helpers import assert_same, priorities_of, seeded
from ray_cluster import on_the_cluster
from tensordict import NonTensorData, TensorDict, lazy_stack, tensorclass

import relive
from relive import LazyTensorStorage, RayReplayBuffer, TensorDictReplayBuffer
from relive.distributed.transport import encoded
from relive.distributed.transport.wire import bytes_in, pack, unpack
from relive.fields import Codec, Images, Json, Ragged
from relive.heap.copies import LosslessCopies, StillCopies, VideoCopies
from relive.heap.frames import LosslessCodec
from relive.heap.stills import Jpeg, UsersCodec
from relive.media import video

pytest.importorskip("av")
pytest.importorskip("simplejpeg")

PIXELS = "pixels", ("next", "pixels")


class Coarse(Codec):
    """It loses a little more each time, so a frame that was encoded twice shows."""

    def __init__(self, step=16):
        self.step = step

    def encode(self, image):
        if image.dtype is not torch.uint8:
            raise OSError("only bytes")
        return zlib.compress((image // self.step).numpy(), 1)

    def decode(self, data, shape, dtype):
        coarse = torch.frombuffer(bytearray(zlib.decompress(data)), dtype=dtype)
        return coarse.view(shape) * (self.step - 1)


# The least that each shrinks a write of an episode, and a batch.
SAVINGS = {
    "zstd": (3, 2),
    None: (1.8, 1.2),
    "jpeg": (15, 12),
    "h264": (40, 30),
    "av1": (40, 30),
    Coarse(): (5, 3),
}
every_codec = pytest.mark.parametrize("codec", SAVINGS, ids=lambda each: str(each)[:20])
one_or_two = pytest.mark.parametrize("shards", [1, 2])


class Traffic:
    """What the stand-in carried, and the encoding and decoding that was done in its actors."""

    def __init__(self, monkeypatch):
        self.sent, self.received, self.work, self.actors = [], [], [], set()
        self._actor = threading.local()
        answer = ray_stand_in.Actor._answer

        def noted(actor, name, arguments):
            self._actor.is_one = True
            self.actors.add(actor)
            reply = answer(actor, name, arguments)
            if name == "call":
                self.sent.append(arguments[0])
                self.received.append(reply)
            return reply

        monkeypatch.setattr(ray_stand_in.Actor, "_answer", noted)
        for kind in (Jpeg, UsersCodec, video.Encoder):
            self._watch(monkeypatch, kind, "encode")
        for kind in (StillCopies, VideoCopies):
            self._watch(monkeypatch, kind, "__call__")
        for name in ("compress", "decode"):
            self._watch(monkeypatch, LosslessCodec, name)

    def _watch(self, monkeypatch, kind, name):
        method = getattr(kind, name)

        def watched(*arguments):
            if hasattr(self._actor, "is_one"):
                self.work.append(f"{kind.__name__}.{name}")
            return method(*arguments)

        monkeypatch.setattr(kind, name, watched)

    def take(self):
        """The bytes to the shards and from them, since this was last called."""
        sizes = [sum(map(bytes_in, each)) for each in (self.sent, self.received)]
        self.sent, self.received = [], []
        return SimpleNamespace(sent=sizes[0], received=sizes[1])


@pytest.fixture(autouse=True)
def traffic(monkeypatch):
    ray_stand_in.StandIn().install(monkeypatch)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that a shard's work is on its own thread
    yield Traffic(monkeypatch)
    torch.set_num_threads(threads)


def cameras(codec="jpeg", size=200, **options):
    return partial(LazyTensorStorage, size, fields={"pixels": Images(codec)}, **options)


def pair(storage, shards=1, kind=TensorDictReplayBuffer, **options):
    """A local buffer, and a remote one that is made alike."""
    local = kind(storage=storage(), **copy.deepcopy(options))
    remote = RayReplayBuffer(
        replay_buffer_cls=kind, storage=storage, num_shards=shards, **copy.deepcopy(options)
    )
    return local, remote


def frame_bytes(batch, keys=PIXELS):
    return sum(batch[key].nbytes for key in keys)


def by_id(buffer):
    stored = buffer[:].exclude("index")
    return stored[stored["id"].argsort()]


def assert_frames_of(batch, local):
    """Each record has the frames of the local one with its id."""
    stored = by_id(local)
    expected = stored[torch.searchsorted(stored["id"], batch["id"])]
    for key in PIXELS:
        assert_same(batch[key], expected[key])


def assert_same_room(remote, local):
    for name in ("heap_bytes", "bytes_held"):
        assert remote.stats()[name] == pytest.approx(local.stats()[name], rel=0.02)


@every_codec
@one_or_two
def test_frames_travel_as_they_are_stored(codec, shards, traffic):
    local, remote = pair(cameras(codec), shards)
    written = [episode(number) for number in range(4)]
    traffic.take()
    for buffer in (local, remote):
        for steps in written:
            buffer.extend(steps)
    assert traffic.take().sent < sum(map(frame_bytes, written)) / SAVINGS[codec][0]
    batch = remote.sample(120 if codec is None else 32)  # raw frames must repeat
    assert traffic.take().received < frame_bytes(batch) / SAVINGS[codec][1]
    assert_frames_of(batch, local)
    assert_same(by_id(remote), by_id(local))
    room = pytest.approx(local.stats()["heap_bytes"], rel=0.02, abs=256)  # each heap's last line
    assert remote.stats()["heap_bytes"] == room
    assert codec is None or not traffic.work
    batch["pixels"].zero_()
    assert_frames_of(remote.sample(32), local)


def as_numpy(steps):
    return {"id": steps["id"].numpy(), "pixels": steps["pixels"].numpy()} | {
        "next": {key: value.numpy() for key, value in steps["next"].items()}
    }


FORMS = {
    "one by one": lambda buffer, steps: [buffer.add(step) for step in steps],
    "in short writes": lambda buffer, steps: [buffer.extend(part) for part in steps.split(3)],
    "a dict": lambda buffer, steps: buffer.extend(steps.to_dict()),
    "arrays": lambda buffer, steps: buffer.extend(as_numpy(steps)),
    "a list": lambda buffer, steps: buffer.extend([*steps]),
    "a list of dicts": lambda buffer, steps: buffer.extend([step.to_dict() for step in steps]),
    "a lazy stack": lambda buffer, steps: buffer.extend(lazy_stack([*steps])),
}


@pytest.mark.parametrize("codec", ["zstd", "jpeg", "h264"])
@pytest.mark.parametrize("form", FORMS)
def test_writes_of_any_form_share_frames_as_local_ones_do(codec, form, traffic):
    local, remote = pair(cameras(codec, size=30))
    for number in range(2):
        steps = episode(number)
        for buffer in (local, remote):
            FORMS[form](buffer, steps)
        assert_same(steps, episode(number))
        sent, work, traffic.work = traffic.take().sent, traffic.work, []
    assert sent < frame_bytes(steps) / {"zstd": 1.5}.get(codec, 6) and not work
    assert_same(remote[:], local[:])
    assert_same_room(remote, local)


@pytest.mark.parametrize("codec", ["zstd", None])
@pytest.mark.parametrize("each", [1, 50])
def test_stacked_frames_travel_once(codec, each, traffic):
    local, remote = pair(partial(relive.FrameStorage, 200, codec=codec), generator=seeded())
    steps = film(range(100), side=84)
    traffic.take()
    for buffer in (local, remote):
        for part in steps.split(each):
            buffer.extend(part)
    plain = frame_bytes(steps, keys := ("observation", ("next", "observation")))
    assert (
        traffic.take().sent < plain / ({1: 1.5, 50: 7} if codec is None else {1: 5, 50: 25})[each]
    )
    assert codec is None or not traffic.work
    assert_same_room(remote, local)
    assert_same(batch := remote.sample(32), local.sample(32))
    assert traffic.take().received < frame_bytes(batch, keys) / (2 if codec is None else 8)
    assert_films(batch, side=84)


def test_a_cameras_frames_travel_without_the_zstd_dictionary(traffic):
    local, remote = pair(cameras("zstd"))
    for step in episode(0, 3, size=(240, 320)):
        traffic.take()
        traffic.work.clear()  # the first write is compressed again, for the shard to have one
        for buffer in (local, remote):
            buffer.add(step)
    assert_same(remote[2], local[2])
    assert max(vars(traffic.take()).values()) < 0.6 * frame_bytes(step) and not traffic.work
    assert_same(remote[:], local[:])


def with_rewards(steps):
    return (
        steps.set(("next", "reward"), steps["id"][:, None].float())
        .set("state", torch.stack([steps["id"].float()] * 4, 1))
        .set(("next", "state"), torch.stack([steps["id"].float() + 1] * 4, 1))
    )


DRAWS = {
    "n steps": {"sample_unit": relive.NStep(3, gamma=0.9)},
    "a window": {"sample_unit": relive.Window({"pixels": [-1, 0, 2]})},
    "sequences": {"sample_unit": relive.Sequence(4)},
    "slices": {"sampler": relive.SliceSampler(slice_len=4)},
    "priorities": {"sampler": relive.PrioritizedSampler(200, 0.6, 0.4)},
    "epochs": {"sampler": relive.SamplerWithoutReplacement()},
    "prefetch": {"prefetch": 3},
}


@pytest.mark.parametrize("codec", ["zstd", "h264"])
@pytest.mark.parametrize("draw", DRAWS)
def test_a_batch_is_that_of_a_local_buffer(codec, draw, traffic):
    options = DRAWS[draw] | {"batch_size": 16, "generator": seeded()}
    local, remote = pair(cameras(codec, share_next=True), **options)
    for buffer in (local, remote):
        buffer.extend(with_rewards(torch.cat([episode(0), episode(1)])))
    traffic.work.clear()
    for keys in [None, None] if draw == "prefetch" else [None, ["pixels"], ["next"], ["id"]]:
        found, expected = (each.sample(return_info=True, keys=keys) for each in (remote, local))
        assert_same(found[0], expected[0])
        assert_same(found[1], expected[1])
        assert found[0].names == expected[0].names
    assert not traffic.work


@pytest.mark.parametrize("draw", ["n steps", "a window", "sequences", "slices", "prefetch"])
def test_the_parts_from_two_shards_are_joined(draw, traffic):
    local, remote = pair(cameras("h264"), 2, **DRAWS[draw], batch_size=16, generator=seeded())
    for buffer in (local, remote):
        buffer.extend(with_rewards(torch.cat([episode(number, 10) for number in range(4)])))
    assert all(map(len, remote.shards))
    expected = torch.cat([local.sample().reshape(-1) for _ in range(32)])
    rows = {int(number): row for row, number in enumerate(expected["id"])}
    for _ in range(3):
        batch = remote.sample().reshape(-1)
        for key in PIXELS:
            assert_same(batch[key], expected[key][[rows[int(each)] for each in batch["id"]]])
    assert not traffic.work


@pytest.mark.parametrize("codec", ["zstd", "jpeg"])
@pytest.mark.parametrize("kind", [relive.ReplayBuffer, TensorDictReplayBuffer])
def test_an_index_gives_what_it_does_locally(codec, kind):
    local, remote = pair(cameras(codec), kind=kind)
    for buffer in (local, remote):
        buffer.extend({"pixels": episode(0)["pixels"], "next": {"pixels": episode(1)["pixels"]}})
    square = torch.tensor([[1, 2], [2, 5]])
    indices = [3, slice(2, 9), slice(0), square, "pixels", ("next", "pixels"), "next"]
    for index in indices + [(slice(4), 1)] * (kind is relive.ReplayBuffer):
        assert_same(remote[index], local[index])


def test_agents_that_stop_early_get_their_own_frames():
    storage = partial(LazyTensorStorage, 50, fields={("agents", "pixels"): Images(stack_dim=0)})
    reward, done = (("next", "agents", name) for name in ("reward", "done"))
    unit = relive.NStep(3, gamma=0.9, reward_keys=[reward], done_key=done)
    local, remote = pair(storage, sample_unit=unit, generator=seeded())
    pixels = torch.randint(256, (11, 2, 8, 8), dtype=torch.uint8, generator=seeded())
    done = torch.arange(10)[:, None, None] >= torch.tensor([[4], [9]])
    following = {"pixels": pixels[1:], "done": done, "reward": torch.ones(10, 2, 1)}
    for buffer in (local, remote):
        buffer.extend({"agents": {"pixels": pixels[:-1]}, "next": {"agents": following}})
    assert_same(batch := remote.sample(64), local.sample(64))
    assert torch.equal(batch[batch["index"] == 3]["next", "agents", "pixels"][0, 0], pixels[5, 0])


@pytest.mark.parametrize("codec", ["zstd", "h264"])
@pytest.mark.parametrize("dim_extend", [0, 1])
def test_lanes(codec, dim_extend, traffic):
    local, remote = pair(cameras(codec, ndim=2), dim_extend=dim_extend)
    steps = torch.stack([episode(number, 9) for number in range(3)], 1)
    for buffer in (local, remote):
        buffer.extend(steps[:4].transpose(0, dim_extend))
        traffic.work.clear()
        buffer.add(steps[4])
        buffer.extend(steps[5:].transpose(0, dim_extend))
    assert_same(remote[:], local[:])
    assert_same_room(remote, local)
    assert not traffic.work


@tensorclass
class Shot:
    pixels: torch.Tensor
    distance: torch.Tensor


def test_several_keys_of_a_tensorclass(traffic):
    fields = {"pixels": Images("jpeg"), "distance": Images()}
    local, remote = pair(partial(LazyTensorStorage, 50, fields=fields), kind=relive.ReplayBuffer)
    distance = torch.arange(20).bfloat16()[:, None, None].repeat(1, 48, 64)
    for buffer in (local, remote):
        buffer.extend(Shot(episode(0)["pixels"], distance, batch_size=[20]))
    assert_same(remote[:], local[:])
    assert not traffic.work


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": relive.PrioritizedSampler(200, 0.6, 0.4)},
        {"sampler": relive.ConsumingSampler()},
        {"kind": relive.RateLimitedReplayBuffer, "samples_per_insert": 1.0},
    ],
)
def test_other_ways_to_write(options, traffic):
    local, remote = pair(cameras(), **options)
    for buffer in (local, remote):
        buffer.extend(episode(0).set("td_error", torch.arange(20.0)))
        buffer.extend(episode(1).set("td_error", torch.arange(20.0)).to_dict())
    assert_same(remote[:], local[:])
    assert not traffic.work
    if isinstance(local.sampler, relive.PrioritizedSampler):
        assert priorities_of(remote) == priorities_of(local)


def changed(key, value):
    steps = episode(1, 8).to_dict()
    return steps | {key: value(steps["pixels"])}


def with_both(change):
    steps = episode(1, 8)
    return steps.update({key: change(steps[key]) for key in PIXELS})


BAD = {
    "another size": lambda: episode(1, 8, size=(32, 32)),
    "unlike twins": lambda: changed("pixels", lambda pixels: pixels[..., :32]),
    "fractions": lambda: with_both(lambda pixels: pixels / 255),
    "too few frames": lambda: changed("pixels", lambda pixels: pixels[:5]),
    "text": lambda: changed("pixels", lambda _: "none"),
    "no frames": lambda: episode(1, 8).exclude("pixels"),
    "no id": lambda: episode(1, 8).exclude("id"),
    "a wide id": lambda: changed("id", lambda _: torch.zeros(8, 2)),
    "a bad priority": lambda: episode(1, 8).set("td_error", torch.full((8,), torch.nan)),
    "a stray record": lambda: [*episode(1, 7), episode(2, 1, size=(32, 32))[0]],
}


@pytest.mark.parametrize("codec", ["zstd", "h264", Coarse()], ids=["zstd", "h264", "own"])
def test_bad_data_gets_a_local_buffers_error_and_changes_nothing(codec):
    local, remote = pair(cameras(codec), sampler=relive.PrioritizedSampler(200, 0.6, 0.4))
    for buffer in (local, remote):
        buffer.extend(episode(0))
    for make in BAD.values():
        with pytest.raises((ValueError, TypeError)) as expected:
            local.extend(make())
        with pytest.raises(expected.type) as found:
            remote.extend(make())
        assert str(found.value) == str(expected.value)
    for buffer in (local, remote):
        buffer.extend(with_both(lambda pixels: pixels.float()))  # whose values are whole
    assert_same(remote[:], local[:])
    assert_same_room(remote, local)


class Halves(Codec):
    """It knows nothing of any dtype but float32."""

    def encode(self, image):
        return image.numpy().view(np.uint16)[..., 1::2].tobytes()

    def decode(self, data, shape, dtype):
        return torch.frombuffer(bytearray(data), dtype=torch.bfloat16).view(shape).float()


def test_a_users_codec_gets_frames_in_the_storages_dtype(traffic):
    local, remote = pair(cameras(Halves()))
    for dtype in (torch.float32, torch.float64, torch.float32):
        traffic.work.clear()
        for buffer in (local, remote):
            buffer.extend({"pixels": torch.rand(3, 4, 4, generator=seeded()).to(dtype)})
    assert not traffic.work
    assert_same(remote[:], local[:])


def test_a_write_that_one_shard_refuses_reaches_neither():
    _, remote = pair(cameras("h264"), 2, sampler=relive.PrioritizedSampler(200, 0.6, 0.4))
    steps = torch.cat([episode(number, 3) for number in range(4)]).set("td_error", torch.ones(12))
    steps["td_error"][-1] = torch.nan
    with pytest.raises(ValueError, match="td_error"):
        remote.extend(steps)
    assert len(remote) == 0 and not remote.stats().get("heap_bytes")


@one_or_two
def test_pipelined_writes_of_video(shards, traffic):
    local, remote = pair(cameras("h264"), shards)
    steps = torch.cat([episode(0), episode(1)])
    local.extend(steps)
    with remote.pipelined() as writer:
        for step in steps:
            writer.add(step)
    assert_same(by_id(remote), by_id(local))
    assert remote.stats()["heap_bytes"] == pytest.approx(local.stats()["heap_bytes"], rel=0.1)
    assert not traffic.work


def halved(batch):
    return batch.set("pixels", batch["pixels"] // 2)


class Halving(TensorDictReplayBuffer):
    def extend(self, data, **options):
        return super().extend(halved(data.copy()), **options)

    def sample(self, *arguments, **options):
        batch = super().sample(*arguments, **options)
        assert type(batch["pixels"]) is torch.Tensor
        return halved(batch)


class HalvingStorage(LazyTensorStorage):
    def set(self, index, data, **options):
        super().set(index, halved(data.copy()), **options)

    def get(self, index):
        return halved(super().get(index))


class Locked(Coarse):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def brightness(records):
    return records["pixels"].float().mean((1, 2, 3))[:, None]


USERS_CODE = {
    "a transform": lambda: pair(cameras(), transform=halved, generator=seeded()),
    "a transform on write": lambda: [
        buffer.append_transform(halved, invert=True)
        for buffer in pair(cameras(), generator=seeded())
    ],
    "a late transform": lambda: pair(
        cameras(), transform_factory=lambda: halved, generator=seeded()
    ),
    "a collate_fn": lambda: pair(cameras(), collate_fn=halved, generator=seeded()),
    "a subclass": lambda: pair(cameras(), kind=Halving, generator=seeded()),
    "a storage": lambda: pair(
        partial(HalvingStorage, 50, fields={"pixels": Images("jpeg")}), generator=seeded()
    ),
    "a codec that cannot be pickled": lambda: pair(lambda: cameras(Locked())(), generator=seeded()),
    "a ranking writer": lambda: pair(
        cameras(), writer=relive.TensorDictMaxValueWriter(rank_key="id"), generator=seeded()
    ),
    "a reward_fn": lambda: pair(
        cameras(),
        kind=relive.HERReplayBuffer,
        reward_fn=brightness,
        goal_key="state",
        achieved_goal_key="state",
        generator=seeded(),
    ),
}


@pytest.mark.parametrize("code", USERS_CODE)
def test_users_code_in_the_shard_gets_pixels(code, traffic):
    local, remote = USERS_CODE[code]()
    for buffer in (local, remote):
        buffer.extend(with_rewards(episode(0)))
    assert_same(remote.sample(16), local.sample(16))
    assert_same(remote[2:5], local[2:5])
    assert traffic.work


@pytest.mark.parametrize("codec", ["zstd", "h264", Coarse()], ids=["zstd", "h264", "own"])
def test_a_writer_goes_on_after_a_restart(codec, tmp_path, traffic):
    fields = {"pixels": Images(codec)}
    local = TensorDictReplayBuffer(storage=cameras(codec)())
    remote = RayReplayBuffer(
        replay_buffer_cls=TensorDictReplayBuffer,
        storage=partial(relive.LazyMemmapStorage, 200, scratch_dir=tmp_path, fields=fields),
    )
    for part in episode(0).split(7):
        traffic.work.clear()
        for buffer in (local, remote):
            buffer.extend(part)
        next(iter(traffic.actors)).restart()
    assert_same(remote[:], local[:])
    assert not traffic.work


class Unreadable(Coarse):
    def decode(self, data, shape, dtype):
        raise OSError("no licence")


@one_or_two
def test_a_frame_that_cannot_be_decoded_raises_in_the_caller(shards):
    _, remote = pair(cameras(Unreadable()), shards)
    remote.extend(episode(0))
    with pytest.raises(ValueError, match=r"cannot decode a stored frame.*no licence"):
        remote.sample(4)
    assert len(remote.sample(4, keys=["id"])) == 4


def test_a_handle_follows_a_change_of_codec():
    local, remote = pair(cameras(Coarse(4)))
    other = copy.copy(remote)
    other.extend(episode(0))
    for buffer in (local, remote):
        buffer.set_storage(cameras(Coarse(32)))
    for buffer in (local, other):
        buffer.extend(episode(1))
    assert_same(remote[:], local[:])


def test_a_shard_that_was_set_up_apart_gets_pixels():
    _, remote = pair(cameras("zstd"), 2)
    remote.shards[1].append_transform(halved, invert=True)
    remote.extend(steps := torch.cat([episode(number, 2) for number in range(4)]))
    for shard, divisor in zip(remote.shards, (1, 2), strict=True):
        stored = shard[:]
        assert len(stored)
        written = steps[torch.searchsorted(steps["id"], stored["id"])]
        assert torch.equal(stored["pixels"], written["pixels"] // divisor)


def message(shard, steps, memory, ask=None):
    return pack(encoded.encode_write(encoded.encodings_of(shard), steps, 0, memory, ask))


@pytest.mark.parametrize("codec", ["zstd", "h264"])
def test_each_message_stands_alone(codec):
    local, shard = (TensorDictReplayBuffer(storage=cameras(codec)()) for _ in range(2))
    steps, memory = torch.cat([episode(0), episode(1)]), {}
    for part in steps.split(5):
        local.extend(part)
    messages = [message(shard, part, memory) for part in steps.split(5)]
    for number in (6, 2, 2, 5, None, 7, 3, 1):
        shard.empty() if number is None else shard.extend(unpack(messages[number]))
        assert number is None or assert_frames_of(shard[:], local) is None


@pytest.mark.parametrize("codec", ["zstd", "jpeg", Coarse(4)], ids=["zstd", "jpeg", "own"])
def test_frames_of_another_codec_are_not_stored_as_they_come(codec):
    former, shard = (TensorDictReplayBuffer(storage=cameras(c)()) for c in (codec, Coarse(32)))
    local = TensorDictReplayBuffer(storage=cameras(Coarse(32))())
    former.extend(episode(0))
    local.extend(former[:])
    shard.extend(unpack(message(former, episode(0), {})))
    assert_same(shard[:], local[:])


@pytest.mark.parametrize("can_ask", [False, True])
def test_a_second_writer_of_zstd_frames(can_ask, monkeypatch):
    local, shard = (TensorDictReplayBuffer(storage=relive.FrameStorage(200)) for _ in range(2))
    asked, decoded, memories = [], [], ({}, {})

    def ask(function):
        asked.append(function)
        return unpack(pack(function(SimpleNamespace(buffer=shard))))

    decode = LosslessCopies.__call__
    monkeypatch.setattr(LosslessCopies, "__call__", lambda own: decoded.append(1) or decode(own))
    for number in range(12):
        steps = film(1001 * (number % 2) + 5 * (number // 2) + torch.arange(5), side=84)
        local.extend(steps)
        shard.extend(unpack(message(shard, steps, memories[number % 2], ask if can_ask else None)))
    assert (len(asked), len(decoded)) == ((3, 0) if can_ask else (0, 6))
    assert_same(shard[:], local[:])
    assert_same_room(shard, local)


def test_frames_travel_plain_for_a_caller_without_the_library(monkeypatch):
    shard = TensorDictReplayBuffer(storage=cameras()())
    shard.extend(steps := episode(0))
    assert encoded.can_decode(encoded.encodings_of(shard))
    answer = pack(encoded.with_plain_frames(encoded.read_encoded, shard, lambda: shard[:]))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "simplejpeg", None)
        assert not encoded.can_decode(encoded.encodings_of(shard))
        batch, written = unpack(answer), message(shard, steps, {})
    assert_same(batch, shard[:])
    assert_same(unpack(written), steps)


@one_or_two
def test_no_shard_compresses_for_a_second_writer(shards, traffic):
    _, remote = pair(partial(relive.FrameStorage, 200), shards)
    for number in range(4):
        writer = threading.Thread(target=remote.extend, args=[film(100 * number + torch.arange(9))])
        writer.start()
        writer.join()
    assert len(remote) == 36 and not traffic.work
    assert_films(remote[:])


def test_a_handle_without_the_library_gets_pixels(traffic, monkeypatch):
    monkeypatch.setattr(
        encoded, "jpeg", SimpleNamespace(simplejpeg=partial(__import__, "none.such"))
    )
    local, remote = pair(cameras(), generator=seeded())
    for buffer in (local, remote):
        buffer.extend(episode(0))
    assert_same(remote.sample(8), local.sample(8))
    assert {*traffic.work} == {"Jpeg.encode", "StillCopies.__call__"}


def rollouts(count=200):
    lengths = torch.randint(50, 400, (count,), generator=seeded()).tolist()
    return [
        {
            "id": torch.tensor(number),
            "prompt": f"question {number // 8}",
            "answer": {"tokens": torch.arange(length) + number, "log_prob": torch.ones(length)},
            "next": {"done": torch.tensor([number % 8 == 7])},
        }
        for number, length in enumerate(lengths)
    ]


TOKENS = ("answer", "tokens"), ("answer", "log_prob")
tokens = partial(LazyTensorStorage, 400, fields=dict.fromkeys(TOKENS, Ragged()) | {"meta": Json()})
LISTS = {
    "dicts": lambda records: [record | {"meta": {"n": 1}} for record in records],
    "arrays": lambda records: [
        record | {"meta": None, "answer": {k: v.numpy() for k, v in record["answer"].items()}}
        for record in records
    ],
    "TensorDicts": lambda records: [
        TensorDict(record | {"meta": NonTensorData({"n": 1})}) for record in records
    ],
    "a lazy stack": lambda records: lazy_stack(LISTS["TensorDicts"](records)),
}


def assert_few_large_arrays(messages, most):
    """Nearly all their bytes are in at most so many arrays, which Ray does not parse."""
    arrays = [array for each in messages if not isinstance(each, bytes) for array in each[1]]
    assert 0 < len(arrays) <= most
    assert sum(array.nbytes for array in arrays) > 0.9 * sum(map(bytes_in, messages))


def assert_same_rollouts(found, expected):
    assert found["prompt"] == expected["prompt"] and found["meta"] == expected["meta"]
    for key in TOKENS:
        assert_same(found[key].values(), expected[key].values())
        assert_same(found[key].offsets(), expected[key].offsets())


@pytest.mark.parametrize("form", LISTS)
def test_ragged_values_travel_packed(form, traffic):
    local, remote = pair(tokens, generator=seeded())
    records = LISTS[form](rollouts())
    traffic.take()
    for buffer in (local, remote):
        buffer.extend(records)
    assert_few_large_arrays(traffic.sent, 2)
    traffic.take()
    assert_same_rollouts(batch := remote.sample(128), local.sample(128))
    assert_few_large_arrays(traffic.received, 2)
    assert batch[TOKENS[0]].offsets() is batch[TOKENS[1]].offsets()


def test_packed_parts_of_two_shards_are_joined(traffic):
    local, remote = pair(tokens, 2)
    for buffer in (local, remote):
        buffer.extend(LISTS["dicts"](rollouts()))
    traffic.take()
    batch = remote.sample(512)
    assert_few_large_arrays(traffic.received, 4)
    assert_same_rollouts(batch, local[batch["id"]])


@pytest.mark.parametrize("kind", [relive.ReplayBuffer, TensorDictReplayBuffer])
def test_slices_of_ragged_values_travel_packed(kind, traffic):
    sampler = relive.SliceSampler(slice_len=4, output_layout="batch_time")
    local, remote = pair(tokens, kind=kind, sampler=sampler, generator=seeded())
    for buffer in (local, remote):
        buffer.extend(LISTS["dicts"](rollouts()))
    traffic.take()
    found, expected = remote.sample(128, return_info=True)[0], local.sample(128)
    assert_few_large_arrays(traffic.received, 2)
    assert found["prompt"] == expected["prompt"]
    assert getattr(found, "names", None) == getattr(expected, "names", None)
    for key in ("tokens", "log_prob"):
        assert_same(*([[*rows] for rows in each["answer"][key]] for each in (found, expected)))


@pytest.mark.parametrize(
    "odd",
    [torch.zeros(3, 2), torch.full((3,), 0.5), np.array(["a"]), "text", {"a": 1}, torch.tensor(1)],
)
def test_an_odd_record_gets_a_local_buffers_error(odd):
    local, remote = pair(tokens)
    records = LISTS["dicts"](rollouts(5))
    for buffer in (local, remote):
        buffer.extend(records)
    records[3]["answer"]["tokens"] = odd
    with pytest.raises((ValueError, TypeError)) as expected:
        local.extend(records)
    with pytest.raises(expected.type) as found:
        remote.extend(records)
    assert str(found.value) == str(expected.value) and len(remote) == 5


class TestOnRay:
    pytestmark = on_the_cluster

    @pytest.fixture
    def traffic(self):
        """In place of the one that brings the stand-in."""

    def test_frames_and_tokens_pass_through_the_object_store(self):
        fields = {"pixels": Images("h264"), "wrist": Images(), "tokens": Ragged()}
        local, remote = pair(partial(LazyTensorStorage, 50, fields=fields), generator=seeded())
        records = [
            step.to_dict() | {"wrist": step["pixels"], "tokens": torch.arange(1000 + number)}
            for number, step in enumerate(episode(0))
        ]
        for buffer in (local, remote):
            buffer.extend(records)
        found, expected = remote.sample(32), local.sample(32)
        remote.close()
        assert_same(found.pop("tokens").values(), expected.pop("tokens").values())
        assert_same(found, expected)
