import copy
import pickle
import threading

import numpy as np
import pytest
import torch
from helpers import run_in_process, start_process
from interrupting import in_another_thread
from tensordict import TensorDict
from transitions import KINDS, Zlib, assert_same_bits, assert_transitions, transitions

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer
from relive.fields import Cast, Codec, Images


def buffer_of(size=20, **options):
    return TensorDictReplayBuffer(storage=LazyTensorStorage(size, **options))


@pytest.mark.parametrize("written", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("kept", [torch.bfloat16, torch.float16, torch.float8_e5m2, torch.float32])
@pytest.mark.parametrize("share_next", [False, True])
def test_a_cast_reads_the_written_dtype_rounded(written, kept, share_next):
    values = (100 * torch.randn(8, 37)).to(written)
    buffer = ReplayBuffer(LazyTensorStorage(9, fields={"x": Cast(kept)}, share_next=share_next))
    buffer.extend({"x": values[:-1], "y": values[:-1], "next": {"x": values[1:]}})
    read, rounded = buffer[:], values.to(kept).to(written)
    assert read["x"].dtype == read["next"]["x"].dtype == written
    assert torch.equal(read["x"], rounded[:-1]) and torch.equal(read["next"]["x"], rounded[1:])
    assert torch.equal(read["y"], values[:-1])


@pytest.mark.parametrize("key", ["observation", ("next", "observation")])
@pytest.mark.parametrize("beside", [0, float("nan"), float("inf")])
def test_a_value_that_overflows_is_refused(key, beside):
    buffer = buffer_of(fields={"observation": Cast(torch.float16)})
    buffer.extend(transitions(range(3)))
    data = transitions(range(3, 6))
    data[key][1, :2] = torch.tensor([beside, -1e5])
    for write in (buffer.extend, lambda data: buffer.__setitem__(slice(3), data)):
        with pytest.raises(
            ValueError, match=r"observation'\)? holds float16, which cannot .* -100000"
        ):
            write(data)
    assert len(buffer) == 3
    assert_transitions(buffer[:])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.float32])
@pytest.mark.parametrize("codec", ["zstd", None, Zlib()])
@pytest.mark.parametrize(
    ("shape", "stack_dim"), [((3, 9, 7), None), ((9, 7, 3), -1), ((9, 2, 7), 1)]
)
def test_images_read_back_exactly(dtype, codec, shape, stack_dim):
    images = (torch.randint(3, (6, *shape)) * torch.arange(6).view(6, 1, 1, 1) * 20).to(dtype)
    storage = LazyTensorStorage(6, fields={"x": Images(codec, stack_dim=stack_dim)})
    (buffer := ReplayBuffer(storage)).extend({"x": images[:4].numpy()})
    for image in images[4:]:
        buffer.add({"x": image})
    for index in (slice(None), 3, torch.tensor([[5, 0], [5, 2]]), slice(0)):
        np.testing.assert_array_equal(buffer[index]["x"], images.numpy()[index], strict=True)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Cast(torch.int8), ValueError, "floating dtype"),
        (lambda: Cast("bfloat16"), TypeError, "torch dtype"),
        (lambda: Images("png"), ValueError, "codec must be"),
        (lambda: Images(Zlib), ValueError, "an instance of"),
        (lambda: Images(quality=90), ValueError, "no quality"),
        (lambda: buffer_of(fields=["x"]), TypeError, "dict from keys to kinds"),
        (lambda: buffer_of(fields={"x": Images}), TypeError, "must be a kind"),
        (lambda: buffer_of(fields={3: Images()}), TypeError, "a key is a string"),
        (lambda: buffer_of(fields={"x": Images(), ("x",): Images(None)}), ValueError, "two kinds"),
        (
            lambda: buffer_of(fields={"x": Images(), ("next", "x"): Images(None)}),
            ValueError,
            "twin",
        ),
        (lambda: buffer_of(share_next="observation"), TypeError, "True or False"),
        (lambda: buffer_of(max_bytes=0), ValueError, "max_bytes"),
    ],
)
def test_bad_options_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": Images()}, "fields names key 'image', but the data has 'observation', 'pixels'"),
        ({"arm": Cast(torch.float16)}, r"fields names key 'arm', .* \('arm', 'depth'\)"),
        ({"pixels": Cast(torch.float16)}, "Cast keeps floats, but key 'pixels' is uint8"),
        ({"id": Images()}, "Images keeps uint8, uint16 or floats, but key 'id' is int64"),
    ],
)
def test_data_that_does_not_fit_the_kinds_is_refused(fields, message):
    buffer = buffer_of(fields=fields)
    with pytest.raises(ValueError, match=message):
        buffer.extend(transitions(range(3)))
    assert (len(buffer), buffer.storage.initialized) == (0, False)


class Watching(Zlib):
    """Uses the buffer from another thread while it encodes."""

    def __init__(self):
        super().__init__()
        self.buffer, self.lengths = None, []

    def encode(self, image):
        self.lengths.append(in_another_thread(lambda: len(self.buffer), seconds=10))
        return super().encode(image)


@pytest.mark.parametrize(
    "kind",
    [
        TensorDictReplayBuffer,
        lambda storage: TensorDictReplayBuffer(storage=storage, shared=True),
        lambda storage: relive.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=storage),
        lambda storage: relive.RateLimitedReplayBuffer(storage=storage, samples_per_insert=1),
        lambda storage: TensorDictReplayBuffer(storage=storage, consume_after_n_samples=1),
        lambda storage: TensorDictReplayBuffer(
            storage=storage, writer=relive.TensorDictMaxValueWriter("id")
        ),
    ],
)
def test_others_use_the_buffer_while_a_codec_encodes(kind):
    codec = Watching()
    codec.buffer = buffer = kind(storage=LazyTensorStorage(9, fields={"pixels": Images(codec)}))
    buffer.extend(transitions(range(2)).set("td_error", torch.ones(2)))
    buffer.add(transitions(2).set("td_error", 1.0))
    assert codec.lengths == [0, 0, 0, 2, 2]
    assert_transitions(buffer[:])


def test_others_use_the_buffer_while_an_edit_is_encoded():
    codec = Watching()
    codec.buffer = buffer = buffer_of(fields={"pixels": Images(codec)})
    buffer.extend(transitions(range(3)))
    pixels = transitions([7, 8, 9])["pixels"]
    codec.lengths.clear()
    buffer[0] = {"pixels": pixels[0]}
    buffer.set_at_("pixels", pixels[1:], slice(1, 3))
    assert codec.lengths == [3, 3, 3] and torch.equal(buffer["pixels"], pixels)


def test_an_edit_covers_the_records_that_came_while_it_was_encoded():
    class Writing(Zlib):
        pending = ()

        def encode(self, image):
            pending, self.pending = self.pending, ()
            for data in pending:
                in_another_thread(lambda data=data: buffer.extend(data), seconds=10)
            return super().encode(image)

    buffer = buffer_of(fields={"pixels": Images(codec := Writing())})
    buffer.extend(transitions(range(3)))
    codec.pending, image = [transitions([3, 4])], transitions(9)["pixels"]
    buffer["pixels"] = image
    assert torch.equal(buffer["pixels"], image.expand(5, *image.shape))


def test_images_that_are_not_asked_for_are_not_decoded():
    codec = type("WriteOnly", (Zlib,), {"decode": lambda *_: pytest.fail("decoded")})()
    buffer = buffer_of(fields={"pixels": Images(codec)}, share_next=True)
    buffer.extend(transitions(range(9)))
    batch = buffer.sample(30, keys=["id", ("next", "observation")])
    expected = transitions(batch["id"]).select("id", ("next", "observation"))
    assert_same_bits(batch.exclude("index"), expected)


@pytest.mark.parametrize(
    "setting", [torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")]
)
def test_torchs_settings_spoil_nothing(setting):
    buffer, parts = buffer_of(6, **KINDS["all"]), transitions(range(12)).split(4)
    with setting():
        buffer.extend(parts[0])
        buffer.load_state_dict(buffer.state_dict())
        buffer.extend(parts[1])
        batch = buffer.sample(8)
    assert_transitions(batch)
    buffer[:4] = parts[2]
    assert_transitions(buffer[:])


def test_a_first_write_that_another_overtakes_is_encoded_again():
    class Overtaken(Zlib):
        def encode(self, image):
            if waiting:
                buffer.extend(waiting.pop())
            return super().encode(image)

    first = transitions(range(3))
    waiting = [reordered := first.select(*reversed([*first.keys()]))]
    assert [*reordered.keys()] != [*first.keys()]
    buffer = buffer_of(fields={"observation": Images(), "pixels": Images(Overtaken())})
    buffer.extend(transitions(range(3, 6)))
    assert buffer["id"].tolist() == [*range(6)]
    assert_transitions(buffer[:])


def test_frames_that_lost_the_race_to_be_the_dictionary_read_back():
    class Overtaken(Zlib):
        def encode(self, image):
            if waiting:
                buffer.extend(waiting.pop())
            return super().encode(image)

    waiting, blank = [], transitions([-5])
    buffer = buffer_of(fields={"pixels": Images(), "state": Images(Overtaken())})
    buffer.extend(blank.set("state", torch.ones(1, 4)))
    waiting.append(transitions([40]).set("state", torch.ones(1, 4)))
    buffer.extend(transitions([5, 6]).set("state", torch.ones(2, 4)))
    assert buffer["id"].tolist() == [-5, 40, 5, 6]
    assert_transitions(buffer[:])


@pytest.mark.parametrize(
    ("method", "result", "error", "message"),
    [
        ("encode", "text", TypeError, "must return bytes"),
        ("encode", b"", ValueError, "from 1 to"),
        ("decode", torch.zeros(3), ValueError, r"must return torch.uint8 \[2, 16, 16\]"),
    ],
)
def test_a_codec_that_returns_something_else_is_named(method, result, error, message):
    codec = type("Broken", (Zlib,), {method: lambda *_: result})()
    buffer = buffer_of(fields={"pixels": Images(codec)})
    with pytest.raises(error, match=f"Broken.*{message}"):
        buffer.extend(transitions(range(3)))
        buffer.sample(2)


@pytest.mark.parametrize("kinds", KINDS)
def test_only_plain_keys_are_views(kinds):
    buffer = buffer_of(**KINDS[kinds])
    buffer.extend(transitions(range(9)))
    for key in ("pixels",) if kinds == "images" else ("observation",):
        for values in (
            buffer[key],
            buffer["next", key],
            buffer[:][key],
            buffer.storage._storage[2][key],
        ):
            values.zero_()
    assert_transitions(buffer[:])
    buffer["id"][0] = -1
    assert buffer[0]["id"] == -1


def wide_steps(rows, lanes, done_rate):
    observations = torch.randn(lanes, rows + 1, 150)
    done = torch.rand(lanes, rows, 1) < done_rate
    following = {
        "observation": observations[:, 1:] + done,
        "reward": torch.zeros(lanes, rows, 1),
        "done": done,
        "terminated": done,
    }
    action = torch.randn(lanes, rows, 20)
    return {"observation": observations[:, :-1], "action": action, "next": following}


@pytest.mark.parametrize(("cast", "share"), [(False, 0.55), (True, 0.30)])
def test_a_wide_step_takes_about_half_its_bytes_lap_after_lap(cast, share):
    fields = dict.fromkeys(["observation", "action"] if cast else [], Cast(torch.bfloat16))
    storage = LazyTensorStorage(8 * 250, ndim=2, fields=fields, share_next=True)
    buffer = ReplayBuffer(storage)
    data = TensorDict(wide_steps(1000, 8, 0.002), [8, 1000])
    for step in data.unbind(1):
        buffer.add(step)
    stats = buffer.stats()
    assert stats["bytes_plain"] == 2000 * 1286
    assert stats["bytes_held"] < share * stats["bytes_plain"]


def test_values_that_differ_only_in_their_bits_are_not_shared():
    words = torch.tensor([0x7FC00000, 0x7FC00001, 0, -(2**31)], dtype=torch.int32)
    now, following = (words[torch.randint(4, (60, 1))].repeat(1, 3) for _ in range(2))
    buffer = ReplayBuffer(LazyTensorStorage(60, share_next=True))
    buffer.extend({"x": now.view(torch.float32), "next": {"x": following.view(torch.float32)}})
    assert torch.equal(buffer[:]["next"]["x"].view(torch.int32), following)


def test_an_edit_that_is_undone_gives_its_room_back():
    buffer = buffer_of(share_next=True, max_bytes=25 * 24)
    data = transitions(range(20), length=100).select("observation", ("next", "observation"))
    buffer.extend(data)
    for _ in range(5):
        buffer.set_("observation", -1 - torch.rand(20, 6))
        buffer.set_("observation", data["observation"])
    assert_same_bits(buffer[:].exclude("index"), data)


def test_running_out_of_room_for_next_values_changes_nothing():
    buffer = buffer_of(share_next=True, max_bytes=5 * 24)
    data = transitions(range(60), length=100).select("observation", ("next", "observation"))
    for part in data.split(6):
        buffer.extend(part)
    before = buffer[:]
    for write in (
        lambda: buffer.extend(data[::3]),
        lambda: buffer.set_("observation", torch.ones(20, 6)),
    ):
        with pytest.raises(MemoryError, match="max_bytes"):
            write()
        assert_same_bits(buffer[:], before)


def write_many(buffer, first):
    for start in range(first, first + 300, 5):
        buffer.extend(transitions(range(start, start + 5)))


@pytest.mark.parametrize("kinds", ["shared cast", "all"])
def test_processes_write_while_another_reads(kinds):
    storage = LazyTensorStorage(200, **KINDS[kinds])
    buffer = TensorDictReplayBuffer(storage=storage, batch_size=16, shared=True)
    writers = [start_process(write_many, buffer, first) for first in (0, 5000)]
    while any(writer.is_alive() for writer in writers):
        assert_transitions(buffer.sample(wait=True, timeout=60))
    assert buffer.write_count == 600
    assert_transitions(buffer[:])


def test_a_large_batch_of_the_newest_steps_is_whole_while_a_thread_writes():
    class Newest(relive.Sampler):
        def sample(self, storage, batch_size):
            return torch.full((batch_size,), len(storage) - 1), {}

        def _empty(self):
            pass

    def step(number):
        values = torch.full((2, 4096), float(number)) + torch.arange(2)[:, None]
        return {"x": values[0], "next": {"x": values[1]}}

    buffer = ReplayBuffer(LazyTensorStorage(1500, share_next=True), Newest())
    buffer.add(step(1))
    writer = threading.Thread(target=lambda: [buffer.add(step(n)) for n in range(2, 1500)])
    writer.start()
    while writer.is_alive():
        batch = buffer.sample(400)
        assert torch.equal(batch["next"]["x"], batch["x"] + 1)


@pytest.mark.parametrize("kinds", KINDS)
def test_copies_and_files_keep_the_kinds(kinds, tmp_path):
    storage = LazyMemmapStorage(40, scratch_dir=tmp_path / "live", **KINDS[kinds])
    buffer = TensorDictReplayBuffer(storage=storage)
    buffer.extend(transitions(range(9)))
    if kinds == "all":
        run_in_process(write_many, buffer, 0, method="forkserver")
    buffer.dumps(tmp_path / "saved", allow_pickle=False)
    others = [pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)]
    others += [relive.load(tmp_path / "saved"), relive.attach(tmp_path / "live")]
    for other in others:
        assert_same_bits(other[:], buffer[:])
        other.extend(transitions(range(100, 135)))
        assert_transitions(other[:])
        assert "saving" in other.stats()


def test_a_checkpoint_loads_only_into_the_same_kinds(tmp_path):
    options = [{}, *KINDS.values(), {"fields": {"observation": Cast(torch.float16)}}]
    buffers = [buffer_of(**each) for each in options]
    for number, buffer in enumerate(buffers):
        buffer.extend(transitions(range(number, number + 5)))
    for saved in buffers:
        saved.dumps(tmp_path)
        for other in (buffer for buffer in buffers if buffer is not saved):
            with pytest.raises(
                relive.CheckpointError, match=r"the saved storage holds .*, and this one"
            ):
                other.loads(tmp_path)
    assert [buffer[0]["id"] for buffer in buffers] == [*range(len(buffers))]


def test_a_frame_storage_and_its_fields_exchange_checkpoints():
    preset = TensorDictReplayBuffer(storage=relive.FrameStorage(20, frame_key="pixels"))
    general = buffer_of(fields={"pixels": Images(stack_dim=0)}, max_bytes=1 << 20)
    for source, target, first in ((preset, general, 0), (general, preset, 9)):
        source.extend(transitions(range(first, first + 9)))
        target.load_state_dict(source.state_dict())
        assert_same_bits(target[:], source[:])


def test_a_codec_that_cannot_be_made_again_says_so(tmp_path):
    class Secret(Codec):
        encode, decode, level = Zlib.encode, Zlib.decode, 1

        def __init__(self, table):
            pass

    def make():
        return LazyTensorStorage(20, fields={"pixels": Images(Secret([1, 2]))})

    (buffer := TensorDictReplayBuffer(storage=make())).extend(transitions(range(5)))
    buffer.dumps(tmp_path, allow_pickle=False)
    with pytest.raises(LookupError, match="Secret, whose arguments are not stored"):
        relive.load(tmp_path).sample(2)
    assert_transitions(relive.load(tmp_path, storage=make())[:])


def test_a_later_save_writes_little(tmp_path):
    buffer = ReplayBuffer(LazyTensorStorage(8 * 2000, ndim=2, share_next=True))
    data = TensorDict(wide_steps(2010, 8, 0.002), [8, 2010])
    buffer.extend(data[:, :2000])
    buffer.dumps(tmp_path)
    before = {file: file.stat().st_size for file in tmp_path.iterdir()}
    buffer.extend(data[:, 2000:])
    buffer.dumps(tmp_path)
    added = sum(file.stat().st_size for file in tmp_path.iterdir() if file not in before)
    assert added < sum(before.values()) / 10
    assert_same_bits(relive.load(tmp_path)[:], buffer[:])


def test_hooks_are_refused():
    with pytest.raises(TypeError, match="share_next=True, takes no hooks"):
        LazyTensorStorage(9, share_next=True).register_save_hook(lambda data: data)
