"""Camera frames in a live buffer: lossless, as JPEG and as video."""

import multiprocessing
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from cameras import assert_footage, episode, footage, psnr
from helpers import killed_at, seeded
from interrupting import sweep

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, TensorDictReplayBuffer, Window
from relive.fields import Images
from relive.heap import copies
from relive.heap.frames import LosslessCodec
from relive.media import video

pytest.importorskip("av")
pytest.importorskip("simplejpeg")

VIDEO = "h264", "av1"
LOSSY = "jpeg", *VIDEO
PIXELS = "pixels", ("next", "pixels")


def camera(codec="h264", size=200, storage=None, **options):
    fields = {"pixels": Images(codec)}
    made = LazyTensorStorage(size, fields=fields, **(storage or {}))
    return TensorDictReplayBuffer(storage=made, **options)


def round_trip(images, kind):
    storage = LazyTensorStorage(len(images), fields={"pixels": kind})
    storage.set(range(len(images)), {"pixels": images})
    return storage.get(slice(None))["pixels"], relive.ReplayBuffer(storage).stats()["heap_bytes"]


def alone(number, codec="h264"):
    """An episode's frames as they read from a buffer that holds nothing else."""
    (buffer := camera(codec)).extend(episode(number))
    return buffer[:].select(*PIXELS)


def assert_same_frames(found, expected):
    for key in PIXELS:
        assert torch.equal(found[key], expected[key])


@pytest.mark.parametrize("layout", ["first", "last", "grey"])
def test_noisy_footage_shrinks_without_loss(layout):
    film = footage(range(0, 3200, 100), (96, 97))
    film = {"first": film, "last": film.movedim(1, -1), "grey": film[:, 0]}[layout]
    found, held = round_trip(film, Images())
    assert torch.equal(found, film) and film.nbytes / held > 1.9


@pytest.mark.parametrize("dtype", [torch.uint16, torch.float32])
def test_depth_shrinks_without_loss(dtype):
    y, x = torch.meshgrid(*[torch.arange(120.0)] * 2, indexing="ij")
    planes = 900 + 13.1 * x + 7.3 * y + 400 * torch.rand(16, 1, 1, generator=seeded())
    film = (planes + 2 * torch.randn(16, 120, 120, generator=seeded())).round().to(dtype)
    found, held = round_trip(film, Images())
    assert torch.equal(found, film) and film.nbytes / held > 3


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "shape", [(1,), (300,), (1, 300), (300, 1), (2, 150), (5, 9, 7), (9, 8, 4)]
)
def test_any_bits_survive_prediction(dtype, shape):
    # Ramps that wrap around, so that they are predicted, and pass through every sort of float.
    bits = 8 * dtype.itemsize
    steps = torch.randint(3, (4, *shape), generator=seeded()) + torch.tensor([1, 2**bits // 41])[
        :, None
    ].repeat(2, 1).view(4, *[1] * len(shape))
    ramps = (steps.flatten(1).cumsum(1) % 2**bits).view(4, *shape, 1)
    film = ramps.view(torch.uint8)[..., : dtype.itemsize].contiguous().view(dtype).view(4, *shape)
    found, _ = round_trip(film, Images())
    assert torch.equal(found.view(torch.uint8), film.view(torch.uint8))


def test_a_frame_storage_keeps_only_what_release_1_can_decode():
    film, storage = footage(range(4)), relive.FrameStorage(4, stack_dim=None)
    storage.set(range(4), {"observation": film})
    (lines,) = storage.state_dict()["pools"][0]["tables"][0]
    for reference in storage.state_dict()["fields"][0].flatten().tolist():
        assert bytes(lines.flatten()[reference >> 24 :][:4].tolist()) == b"\x28\xb5\x2f\xfd"  # zstd


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize("layout", ["first", "last", "grey", "grey first", "grey last"])
@pytest.mark.parametrize("size", [(48, 64), (33, 71), (5, 2)])
def test_lossy_images_keep_their_shape(codec, layout, size):
    film = footage(range(3), size)
    film = film[:, :1] if "grey" in layout else film
    film = film.movedim(1, -1) if "last" in layout else film[:, 0] if layout == "grey" else film
    found, _ = round_trip(film, Images(codec))
    assert (found.shape, found.dtype) == (film.shape, film.dtype) and found.is_contiguous()
    assert psnr(found, film) > (36 if size[0] > 5 else 32)


@pytest.mark.parametrize("codec", LOSSY)
def test_colours_keep_their_values(codec):
    colours = torch.tensor(
        [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255] * 3, [1] * 3, [200, 90, 40]]
    )
    film = colours.byte()[..., None, None].expand(-1, -1, 64, 64)
    assert (round_trip(film, Images(codec, quality=100))[0].int() - film).abs().max() <= 2


@pytest.mark.parametrize("codec", LOSSY)
def test_quality_buys_fidelity_with_room(codec):
    film = footage(range(8), (96, 96))
    (low, small), (high, large) = (round_trip(film, Images(codec, quality=q)) for q in (1, 100))
    assert small < large / 3 and psnr(low, film) < psnr(high, film) - 3


@pytest.mark.parametrize("codec", VIDEO)
def test_steps_that_come_one_at_a_time_are_final_at_once(codec, tmp_path):
    buffer, steps, newest = camera(codec), episode(0, 64, (128, 128)), []
    for step in steps:
        newest.append(buffer[buffer.add(step)])
    assert_same_frames(stored := buffer[:], torch.stack(newest))
    assert_footage(stored)
    assert torch.equal(stored["pixels"][1:], stored["next", "pixels"][:-1])
    buffer.dumps(tmp_path)
    assert_same_frames(relive.load(tmp_path)[:], stored)
    saved = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert steps["pixels"].nbytes / max(saved, buffer.stats()["bytes_held"]) > 60


@pytest.mark.parametrize("signs", ["flags", "next.truncated", "ids", "next frames"])
def test_chunks_never_join_episodes(signs):
    buffer, steps = camera(), torch.cat([episode(0), episode(1)])
    if signs == "next.truncated":
        steps[signs] = steps["next", "done"]
    if signs in ("flags", "next.truncated"):
        steps["next", "pixels"][19] = steps["pixels"][20]
    if signs != "flags":
        del steps["next", "done"]
    if signs == "ids":
        steps["episode_index"] = steps["id"] // 100
    for part in steps.split(7):
        buffer.extend(part)
    assert_same_frames(buffer[20:], alone(1))


@pytest.mark.parametrize("layout", ["lanes", "rows", "rows with ids"])
def test_chunks_never_join_environments(layout):
    buffer = camera(storage={"ndim": 1 + (layout == "lanes")})
    steps = torch.stack([episode(n) for n in range(3)], 1)
    if layout == "rows with ids":
        steps["collector", "traj_ids"] = steps["id"] // 100
    for step in steps:
        buffer.add(step) if layout == "lanes" else buffer.extend(step)
    stored = buffer[:].reshape(-1)
    for number in range(3):
        assert_same_frames(stored[stored["id"] // 100 == number], alone(number))


def test_chunks_never_join_writers():
    buffer, steps = camera(), [episode(n).select("id", "pixels") for n in range(2)]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for one, other in zip(*steps, strict=True):
            first.submit(buffer.add, one).result()
            second.submit(buffer.add, other).result()
    for number in range(2):
        assert torch.equal(buffer[number::2]["pixels"], alone(number)["pixels"])


@pytest.mark.parametrize("stack_dim", [0, -1])
def test_a_stack_encodes_each_frame_once(stack_dim):
    film = torch.cat([torch.zeros(2, 48, 64, dtype=torch.uint8), footage(range(30))[:, 0]])
    stacks = film.unfold(0, 3, 1).movedim(-1, 1 if stack_dim == 0 else -1)
    found, held = round_trip(stacks, Images("h264", stack_dim=stack_dim))
    found = found.movedim(1 if stack_dim == 0 else -1, 0)
    assert torch.equal(found[0, 1:], found[1, :-1]) and not found[:2, 0].any()
    single, single_held = round_trip(film[2:], Images("h264"))
    assert torch.equal(found[2], single) and held == single_held


def test_cameras_in_one_tensor_are_separate_videos():
    film = footage(torch.arange(20)[:, None] + torch.tensor([0, 300]))
    found, _ = round_trip(film, Images("h264", stack_dim=0))
    assert torch.equal(found[:, 1], alone(3)["pixels"])


def test_cameras_of_different_sizes_and_codecs(tmp_path):
    kinds = {"top": Images("h264"), "wrist": Images("av1"), "side": Images("jpeg"), "z": Images()}
    sizes = (48, 64), (31, 45), (20, 21), (9, 9)
    data = {key: footage(range(20), size) for key, size in zip(kinds, sizes, strict=True)}
    buffer = TensorDictReplayBuffer(
        storage=LazyMemmapStorage(20, scratch_dir=tmp_path, fields=kinds)
    )
    buffer.extend(data)
    batch = relive.attach(tmp_path).sample(32)
    assert torch.equal(batch["z"], data["z"][batch["index"]])
    for key in "top", "wrist", "side":
        assert torch.equal(batch[key], buffer[batch["index"]][key])
        assert psnr(batch[key], data[key][batch["index"]]) > 36


@pytest.mark.parametrize("options", [{"size": 30}, {"storage": {"max_bytes": 8192}}])
def test_eviction_frees_chunks_and_changes_no_frame(options):
    buffer, expected = camera(**options), torch.cat([alone(n) for n in range(12)])
    for number in range(12):
        for step in episode(number):
            buffer.add(step)
        stored = buffer[:]
        assert_same_frames(stored, expected[stored["id"] // 100 * 20 + stored["id"] % 100])
        assert buffer.stats()["heap_bytes"] <= 8192
    assert 20 <= len(buffer) < 120
    buffer.extend(episode(0, 99).apply(torch.zeros_like).repeat(3))
    assert buffer.stats()["heap_bytes"] == 0


@pytest.mark.parametrize("event", ["empty", "load", "refusal", "other writer"])
def test_an_episode_goes_on_when_its_first_frames_are_gone(event):
    buffer, steps = camera(size=20), episode(0)
    buffer.extend(steps[:5])
    if event == "empty":
        buffer.empty()
    elif event == "load":
        (other := camera(size=20)).extend(episode(2))
        buffer.load_state_dict(other.state_dict())
    elif event == "refusal":
        with pytest.raises(IndexError):
            buffer.storage.set([19], steps[5:6])
    else:
        for number in range(1, 5):
            buffer.extend(episode(number))
    assert_footage(buffer[buffer.extend(steps[5:])])
    assert_footage(buffer[:])


@pytest.mark.parametrize("codec", LOSSY)
def test_a_frame_that_is_written_back_is_not_encoded_again(codec):
    (buffer := camera(codec)).extend(episode(0))
    before, held = buffer[:], buffer.stats()["heap_bytes"]
    buffer[:] = buffer[:].exclude("index")
    buffer.storage.set([7, 3, 7], buffer[[7, 3, 7]])
    assert_same_frames(buffer[:], before)
    assert buffer.stats()["heap_bytes"] <= held + 512  # a line at each end
    edited = buffer[[4, 5]].select("pixels")
    edited["pixels"][1] = footage(300)
    buffer[[4, 5]] = edited
    assert psnr(buffer[5]["pixels"], footage(300)) > 36
    assert_same_frames(buffer[others := [*range(5), *range(6, 20)]], before[others])


def test_records_that_are_written_back_take_no_more_room():
    (buffer := camera(storage={"max_bytes": 4096})).extend(episode(0))
    before, held = buffer[:].exclude("index"), buffer.stats()["bytes_held"]
    buffer[:] = before[torch.arange(19, -1, -1)]
    assert_same_frames(buffer[torch.arange(19, -1, -1)], before)
    assert buffer.stats()["bytes_held"] == held


def test_records_that_hold_trajectories_are_separate_videos():
    (buffer := camera()).extend(torch.stack([episode(0), episode(1)]))
    assert_same_frames(buffer[1], alone(1))
    rollouts = torch.stack([episode(n)["pixels"] for n in range(2)])
    assert torch.equal(round_trip(rollouts, Images("h264", stack_dim=0))[0][1], alone(1)["pixels"])


@pytest.fixture
def encoders(monkeypatch):
    """All that were made, weakly, and how many frames they were given."""

    class Counted(video.Encoder):
        alive, frames = weakref.WeakSet(), 0

        def encode(self, image):
            Counted.alive.add(self)
            Counted.frames += 1
            return super().encode(image)

    monkeypatch.setattr(video, "Encoder", Counted)
    return Counted


def test_a_routed_write_encodes_each_frame_once(encoders):
    ensemble = relive.ReplayBufferEnsemble(member := camera(), camera(), routing_key="member")
    for step in episode(0):
        ensemble.add(step.set("member", torch.tensor(0)))
    assert encoders.frames == 21
    assert_same_frames(member[:], alone(0))


def test_episodes_that_end_only_with_a_new_id_let_their_encoders_go(encoders):
    buffer, film = camera(), footage(range(4))
    for n in range(160):
        buffer.add({"pixels": film[n % 4], "episode_index": n // 4})
    assert len(encoders.alive) <= 5


def test_many_environments_that_take_turns_keep_their_encoders(encoders):
    buffer, film = camera(size=400), footage(range(10))
    for n in range(400):
        buffer.add({"pixels": film[n // 40], "episode_index": n % 40})
    assert len(encoders.alive) == 40


def test_depth_is_decoded_without_the_lock(monkeypatch):
    storage = LazyTensorStorage(4, fields={"pixels": Images("jpeg"), "depth": Images()})
    buffer, film = TensorDictReplayBuffer(storage=storage), footage(range(4))
    buffer.extend({"pixels": film, "depth": film[:, 0].float()})
    monkeypatch.setattr(
        LosslessCodec, "decode", unlocked(LosslessCodec.decode, buffer, calls := [])
    )
    batch = buffer.sample(8)
    assert torch.equal(batch["depth"], film[batch["index"], 0].float()) and calls == [4]


def unlocked(function, buffer, lengths):
    """`function`, but first another thread takes the buffer's length."""

    def watched(*arguments):
        (other := threading.Thread(target=lambda: lengths.append(len(buffer)), daemon=True)).start()
        other.join(10)
        assert not other.is_alive()
        return function(*arguments)

    return watched


@pytest.mark.parametrize(
    "read",
    [
        lambda buffer: buffer.sample(),
        lambda buffer: buffer[:],
        lambda buffer: buffer["pixels"],
        lambda buffer: buffer.storage.as_dataset().__getitems__(range(20)),
    ],
)
def test_each_chunk_is_decoded_once_and_without_the_lock(read, monkeypatch):
    unit, sampler = Window({"pixels": [-1, 0]}), relive.SamplerWithoutReplacement()
    buffer = camera(sample_unit=unit, sampler=sampler, batch_size=20)
    buffer.extend(episode(0))
    monkeypatch.setattr(
        copies, "decode_chunk", unlocked(copies.decode_chunk, buffer, lengths := [])
    )
    assert buffer.sample(keys=["id"])["id"].unique().numel() == 20 and len(buffer["id"]) == 20
    assert not lengths
    read(buffer)
    assert lengths == [20, 20]


def write_episodes(buffer, numbers):
    for number in numbers:
        for step in episode(number):
            buffer.add(step)


@pytest.mark.parametrize("codec", LOSSY)
def test_batches_are_whole_while_other_processes_write(codec):
    buffer = camera(codec, size=24, shared=True, batch_size=4, prefetch=2)
    buffer.extend(episode(0)[:5])  # whose encoder is open at the fork
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=write_episodes, args=(buffer, [n, n + 1])) for n in (1, 3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert_footage(buffer.sample())
    assert [writer.exitcode for writer in writers] == [0, 0] and buffer.write_count == 85
    assert_footage(buffer[buffer.extend(episode(0)[5:])])


def trial(shared):
    steps, expected = episode(0), alone(0)

    def make():
        (buffer := camera(size=12, shared=shared)).extend(steps[:14])
        return buffer

    def check(buffer):
        count, stored = buffer.write_count, buffer[:]
        assert count in (14, 18) and sorted(stored["id"].tolist()) == [*range(count)][-12:]
        assert_footage(stored)
        earlier = stored[stored["id"] < 14]
        assert_same_frames(earlier, expected[earlier["id"]])
        buffer.extend(steps[count:])
        buffer.extend(episode(1, 3))  # over any packet that was freed too soon
        assert_footage(buffer[:])
        buffer.extend(steps.apply(torch.zeros_like))
        assert buffer.stats()["heap_bytes"] == 0

    return make, lambda buffer: buffer.extend(steps[14:18]), check


@pytest.mark.parametrize("shared", [False, True])
def test_an_exception_at_any_point(shared):
    sweep(*trial(shared), sample=12)


def test_a_kill_loses_no_acknowledged_frame():
    (make, write, check), line, killed = trial(shared=True), 0, True
    files = "video.py", "refcounts.py", "transaction.py"
    while killed:
        killed = killed_at(line, partial(write, buffer := make()), files)
        check(buffer)
        line += 29
    assert line > 200


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(3, 8, 8), "keeps uint8, but key 'pixels' is float32"),
        (torch.zeros(8, 8, dtype=torch.uint16), "keep depth with the lossless"),
        (torch.zeros(8, 8, 4, dtype=torch.uint8), "C of 1 or 3"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.uint8), "give stack_dim"),
        (torch.zeros(2, 9000, dtype=torch.uint8), "sides of up to 8192"),
    ],
)
@pytest.mark.parametrize("codec", ["jpeg", "h264"])
def test_what_a_lossy_codec_cannot_keep_is_refused(codec, images, message):
    with pytest.raises(ValueError, match=message):
        (buffer := camera(codec)).add({"pixels": images})
    buffer.add({"pixels": footage(0)})
    assert len(buffer) == 1


@pytest.mark.parametrize("quality", [0, 101, 0.9, "high"])
def test_quality_is_from_1_to_100(quality):
    with pytest.raises((ValueError, TypeError), match="quality"):
        Images("jpeg", quality=quality)


@pytest.mark.parametrize("codec", ["zstd", *LOSSY])
def test_damaged_bytes_raise_or_decode_but_never_crash(codec):
    (buffer := camera(codec)).extend(episode(0, 4))
    generator, refused = seeded(), 0
    for _ in range(40):
        state = buffer.storage.state_dict()
        stored = state["pools"][0]["tables"][0][0].view(-1)
        places = torch.randint(len(stored), (len(stored) // 100,), generator=generator)
        stored[places] = torch.randint(256, places.shape, generator=generator, dtype=torch.uint8)
        try:
            (storage := camera(codec).storage).load_state_dict(state)
            assert storage[:]["pixels"].shape == (4, 3, 48, 64)
        except ValueError as error:
            assert "damaged" in str(error) or "not stored" in str(error)
            refused += 1
    assert refused
