"""torch's settings around a call spoil nothing, and no result depends on a thread's timing."""

import subprocess
import sys
import threading
import time

import pytest
import torch
from helpers import assert_same, assert_whole, episodes, seeded, steps

import relive
from relive import LazyTensorStorage, TensorDictReplayBuffer

SETTINGS = {
    "inference": torch.inference_mode,
    "no grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
}
PARTS = {
    "uniform": dict,
    "prefetch": lambda: {"prefetch": 2, "sampler": relive.PrioritizedSampler(20, 1, 1)},
    "shared": lambda: {"shared": True, "sampler": relive.SamplerWithoutReplacement()},
    "slices": lambda: {"sampler": relive.SliceSampler(slice_len=2), "prefetch": 1},
    "n-step": lambda: {"sample_unit": relive.NStep(2, 0.9), "prefetch": 2},
    "consuming": lambda: {"consume_after_n_samples": 9},
}


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_around_calls_leaves_no_trace(setting, parts, any_storage):
    data, more = (each.set("td_error", each["id"] + 1.0) for each in (episodes(4, 4), episodes(3)))
    if any_storage is relive.ListStorage and parts == "shared":
        return pytest.skip("a list is not shared")

    def run(context):
        generator = seeded()
        with context():
            options = PARTS[parts]() | {"generator": generator, "batch_size": 4}
            buffer = TensorDictReplayBuffer(storage=any_storage(20), **options)
            buffer.extend(data)
            buffer.sample()
            buffer.load_state_dict(buffer.state_dict())
            batches = [buffer.sample()]
            buffer.extend(more)
            buffer[1] = buffer[1]
            buffer[:2], buffer["id"], buffer.stats()
        buffer.extend(data)
        return batches + [buffer.sample() for _ in range(4)]

    seen = run(SETTINGS[setting])
    assert_same(seen, run(torch.enable_grad))
    for batch in seen[1:]:
        assert not any(value.is_inference() for value in batch.values(True, True))


def noisy(pause):
    def transform(batch):
        time.sleep(pause)
        noise = torch.rand(2) + torch.randn_like(batch["observation"]).sum(1)
        noise += torch.distributions.Beta(1.0, 2.0).sample() + torch.empty(2).uniform_()
        return batch.set("noise", torch.nn.functional.dropout(noise, 0.1))

    return transform


@pytest.mark.parametrize(
    "sampler", [relive.RandomSampler, lambda: relive.SamplerWithoutReplacement(shuffle=False)]
)
def test_a_random_transform_does_not_depend_on_timing(sampler):
    def run(pause_there, pause_here, seed=0):
        torch.manual_seed(seed)
        buffer = TensorDictReplayBuffer(
            storage=LazyTensorStorage(8), sampler=sampler, transform=noisy(pause_there), prefetch=2
        )
        buffer.extend(steps(8))
        seen = []
        for _ in range(8):
            seen.append((buffer.sample(2), torch.rand(1)))
            time.sleep(pause_here)
        return seen

    first = run(0.01, 0)
    assert_same(first, run(0, 0.01))
    noises = [batch["noise"].sum().item() for batch, _ in first + run(0, 0, seed=1)]
    assert len(set(noises)) == 16


def test_a_transform_ahead_of_time_is_never_under_the_callers_autocast():
    def transform(batch):
        return batch @ torch.ones(3, 3)

    buffer = relive.ReplayBuffer(LazyTensorStorage(4), transform=transform, prefetch=1)
    buffer.extend(torch.ones(4, 3))
    with torch.autocast("cpu"):
        assert {buffer.sample(2).dtype for _ in range(20)} == {torch.float32}


def test_a_change_to_the_chain_applies_to_the_next_batch():
    buffer = relive.ReplayBuffer(LazyTensorStorage(4), prefetch=3)
    buffer.extend(torch.zeros(4))
    buffer.sample(1)
    buffer.synchronize()
    buffer.transform.append(lambda batch: batch + 1)
    assert buffer.sample(1).item() == 1


def test_a_script_that_ends_while_batches_are_being_made_exits_with_zero():
    script = """if True:
        import time, torch, relive
        def slow(batch):
            end = time.monotonic() + 0.5
            while time.monotonic() < end:
                torch.rand(300, 300) @ torch.rand(300, 300)
            print("made", flush=True)
            return batch
        buffer = relive.ReplayBuffer(relive.LazyTensorStorage(9), prefetch=500, transform=slow)
        buffer.extend(torch.ones(9))
        buffer.sample(2)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("made") < 500


@pytest.fixture
def held(tmp_path):
    """A buffer whose lock another thread holds until the test is over."""
    buffer = relive.RateLimitedReplayBuffer(samples_per_insert=9, storage=LazyTensorStorage(9))
    buffer.extend(torch.ones(5))
    ensemble = relive.ReplayBufferEnsemble(buffer)
    inside, release = threading.Event(), threading.Event()
    buffer.register_save_hook(lambda records: (inside.set(), release.wait(), records)[2])
    saving = threading.Thread(target=buffer.dumps, args=(tmp_path,))
    saving.start()
    inside.wait()
    yield buffer, ensemble
    release.set()
    saving.join()
    assert buffer.write_count == 5


def test_limits_cover_the_wait_for_the_lock(held):
    buffer, ensemble = held
    for call in (
        lambda **limit: buffer.sample(2, wait=True, **limit),
        lambda **limit: buffer.sample(2, **limit),
        lambda **limit: buffer.add(torch.ones(()), **limit),
        lambda **limit: ensemble.sample(2, wait=True, **limit),
    ):
        with pytest.raises(TimeoutError, match="lock"):
            call(timeout=0.01)
        threading.Timer(0.03, (cancel := threading.Event()).set).start()
        with pytest.raises(RuntimeError, match="cancelled"):
            call(cancel_event=cancel)
    assert not buffer.wait_until_sampleable(2, timeout=0.01)
    assert not ensemble.wait_until_sampleable(2, timeout=0.01)
    with pytest.raises(TimeoutError, match="lock"):
        buffer.shutdown(timeout=0.01)


def test_a_batch_that_was_not_ready_in_time_is_the_next_one():
    release = threading.Event()
    buffer = relive.ReplayBuffer(
        LazyTensorStorage(6),
        relive.SamplerWithoutReplacement(shuffle=False),
        collate_fn=lambda batch: (release.wait(), batch)[1],
        prefetch=1,
        batch_size=2,
    )
    buffer.extend(torch.arange(6))
    with pytest.raises(TimeoutError, match="prefetched batch"):
        buffer.sample(wait=True, timeout=0.01)
    release.set()
    assert torch.cat(list(buffer)).tolist() == [0, 1, 2, 3, 4, 5]
    assert buffer.stats()["samples_returned"] == 6


@pytest.mark.filterwarnings("error:.*(how to trace|unsupported builtin)")
def test_every_call_works_inside_torch_compile():
    writer = relive.TensorDictRoundRobinWriter(track_generations=True)
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(50), writer=writer
    )
    ensemble, data, graphs = relive.ReplayBufferEnsemble(buffer), steps(4), []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def step(scale):
        buffer.extend(data)
        buffer.add(data[0])
        buffer[0] = data[1]
        buffer["id"][0] = 1
        batch = buffer.sample(3, timeout=60.0)
        generation = buffer.writer.generations_of([1])
        buffer.update_if_present(index=[1], generation=generation, patch={"id": [1]})
        errors = batch["observation"].sum(1) * scale
        buffer.update_tensordict_priority(batch.set("td_error", errors))
        buffer.sampler.beta = buffer.sampler.beta / 2
        read = buffer["id"].sum() + buffer[:2]["id"].sum() + buffer.storage[0]["id"]
        return batch, errors, read, len(buffer), buffer.write_count, ensemble.sample(2)

    for turn in (1, 2, 3):
        batch, errors, read, length, written, mixed = step(torch.tensor(2.0))
        assert_whole(batch)
        assert_whole(mixed)
        assert torch.equal(errors, 2 * batch["observation"].sum(1))
        assert (read, length, written) == (6 * turn + 4, 5 * turn, 5 * turn)
    assert graphs
    assert buffer.sampler.beta == 1 / 8


def test_a_transform_that_replays_the_global_generator_still_does():
    def twice(batch):
        state = torch.get_rng_state()
        first = torch.rand(3)
        torch.set_rng_state(state)
        return first, torch.rand(3), torch.poisson(batch, seeded())

    buffer = relive.ReplayBuffer(LazyTensorStorage(4), transform=twice, prefetch=1)
    buffer.extend(torch.ones(4))
    with pytest.warns(UserWarning, match="twice seeds torch's global generator"):
        buffer.sample(1)
        buffer.synchronize()
    assert torch.equal(*buffer.sample(1)[:2])


def test_a_transform_may_sample_its_own_buffer():
    inside = threading.local()

    def mix_up(batch):
        if vars(inside).setdefault("now", False) or calls.pop() == 0:
            return batch
        inside.now = True
        return batch + buffer.sample(2)

    calls = [0] * 9 + [1]
    buffer = relive.ReplayBuffer(LazyTensorStorage(4), transform=mix_up, prefetch=1)
    buffer.extend(torch.ones(4))
    assert buffer.sample(2).tolist() == [2, 2]


def test_a_sampler_that_runs_dry_raises_in_its_turn():
    class Five(relive.Sampler):
        def __init__(self):
            self.left = [4, 3, 2, 1, 0]

        def sample(self, storage, batch_size):
            return torch.tensor([self.left.pop()]), {}

    buffer = relive.ReplayBuffer(LazyTensorStorage(5), Five(), prefetch=2, batch_size=1)
    buffer.extend(torch.arange(5))
    assert [buffer.sample().item() for _ in range(5)] == [0, 1, 2, 3, 4]
    with pytest.raises(IndexError):
        buffer.sample()
