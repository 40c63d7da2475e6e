"""Every scenario runs on a simulated accelerator, in a process of its own, and on a GPU if any."""

import tempfile
from functools import partial

import pytest
import torch
from helpers import assert_same, assert_whole, episodes, priorities_of, seeded, steps

import relive
from accelerators.on_device import never_waiting
from relive import LazyTensorStorage, TensorDictPrioritizedReplayBuffer, TensorDictReplayBuffer
from relive.fields import Cast

pytestmark = pytest.mark.xdist_group("accelerators")

SIZE = 30
PARTS = {
    "uniform": dict,
    "prioritized": lambda: {"sampler": relive.PrioritizedSampler(SIZE, 0.6, 0.4)},
    "epochs": lambda: {"sampler": relive.SamplerWithoutReplacement()},
    "slices": lambda: {"sampler": relive.SliceSampler(slice_len=4)},
    "prioritized slices": lambda: {
        "sampler": relive.PrioritizedSliceSampler(SIZE, 0.6, 0.4, slice_len=4)
    },
    "n-step": lambda: {"sample_unit": relive.NStep(3, 0.5)},
    "windows": lambda: {"sample_unit": relive.Window({"observation": [-1, 0, 2]})},
    "sequences": lambda: {"sample_unit": relive.Sequence(3)},
}


def filled(parts="uniform", device="cpu", ndim=1, **options):
    """A buffer that has wrapped around."""
    storage = LazyTensorStorage(SIZE, device=device, ndim=ndim)
    buffer = TensorDictReplayBuffer(
        storage=storage, batch_size=8, generator=seeded(), **PARTS[parts](), **options
    )
    for first in range(0, 48, 12):
        data = episodes(6, 6, first=first)
        buffer.extend((data.view(2, 6) if ndim == 2 else data).to(device))
    return buffer


def assert_on(device, batch):
    assert batch.device == device
    assert {tensor.device for tensor in batch.values(True, True)} == {device}


def a_wait_is_noticed(device):
    values = torch.ones(3, device=device)
    for wait in (values.cpu, values.sum().item, partial(torch.ones(3).to, device)):
        with pytest.raises((AssertionError, RuntimeError)), never_waiting(device):
            wait()
    with pytest.raises(RuntimeError):
        values + torch.ones(3)


def test_a_wait_is_noticed(run):
    run(a_wait_is_noticed)


def batches_stay_on_the_device(device, parts, ndim):
    buffer, reference = filled(parts, device, ndim), filled(parts, "cpu", ndim)
    for _ in range(3):
        with never_waiting(device):
            batch, info = buffer.sample(return_info=True)
        assert_on(device, batch)
        index = info["index"]
        assert (index[0] if isinstance(index, tuple) else index).device == device
        assert_same(batch.cpu(), expected := reference.sample())
        for each, sampled in ((buffer, batch), (reference, expected)):
            each.update_tensordict_priority(sampled.set("td_error", sampled["id"] + 1.0))
    assert_same(buffer[:].cpu(), reference[:])


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("parts", PARTS)
def test_batches_stay_on_the_device_and_equal_the_hosts(run, parts, ndim):
    run(batches_stay_on_the_device, parts, ndim)


def writes_do_not_wait(device):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(9, device="auto"))
    data = steps(20).to(device)
    buffer.extend(data[:2])
    with never_waiting(device):
        buffer.extend(data[2:7])
        buffer.add(data[7])
        buffer.extend(data[8:12])
    buffer.add(steps(1, 12)[0])
    assert buffer["id"].tolist() == [9, 10, 11, 12, 4, 5, 6, 7, 8]
    buffer[torch.tensor([4, 4], device=device)] = data[18:]
    buffer.update_priority(torch.tensor([1], device=device), torch.tensor([3.0], device=device))
    assert (buffer["id"][4], priorities_of(buffer)[1]) == (19, 3)
    assert_whole(buffer[:].cpu())


def test_writes_from_the_device_do_not_wait(run):
    run(writes_do_not_wait)


def batches_are_delivered(device, parts, prefetch):
    buffer = filled(parts, output_device=device, prefetch=prefetch)
    reference = filled(parts, prefetch=prefetch)
    for _ in range(5):
        with never_waiting(device):
            batch, info = buffer.sample(return_info=True)
        assert_on(device, batch)
        assert {v.device for v in info.values() if isinstance(v, torch.Tensor)} == {device}
        assert_same(batch.cpu(), reference.sample())
    assert buffer[:].device == torch.device("cpu")


@pytest.mark.parametrize("prefetch", [None, 3])
@pytest.mark.parametrize("parts", ["prioritized", "slices", "n-step"])
def test_a_host_buffer_delivers_without_waiting(run, parts, prefetch):
    run(batches_are_delivered, parts, prefetch)


def batches_are_pinned(device):
    for prefetch in (None, 2):
        batch = filled("prioritized", pin_memory=True, prefetch=prefetch).sample()
        assert all(tensor.is_pinned() for tensor in batch.values(True, True))
    plain = relive.ReplayBuffer(storage=LazyTensorStorage(5), output_device=device)
    plain.extend((torch.arange(5), {"twice": 2 * torch.arange(5)}))
    once, rest = plain.sample(4)
    assert (once.device, rest["twice"].tolist()) == (device, (2 * once).tolist())


def test_batches_are_pinned_and_any_structure_is_delivered(run):
    run(batches_are_pinned)


def prefetch_follows_the_callers_stream(device):
    module, seen = torch.get_device_module(device), []

    def note_stream(batch):
        seen.append(module.current_stream())
        return batch

    buffer = filled(device=device, prefetch=2, transform=note_stream)
    with module.stream(stream := module.Stream(device)):
        for _ in range(20):
            buffer.sample()
    assert len(seen) >= 20 and all(each == stream for each in seen)


def test_prefetch_follows_the_callers_stream(run):
    run(prefetch_follows_the_callers_stream)


def ensembles_stay_on_the_device(device):
    ensemble, reference = (
        relive.ReplayBufferEnsemble(
            filled(device=place), filled(device=place), sample_from_all=True, batch_size=8
        )
        for place in (device, "cpu")
    )
    with never_waiting(device):
        batch = ensemble.sample()
    assert_on(device, batch)
    assert_same(batch.cpu(), reference.sample())


@pytest.mark.filterwarnings("ignore:sampling 4 records")
def test_ensembles_stay_on_the_device(run):
    run(ensembles_stay_on_the_device)


def checkpoints_move_between_devices(device, option):
    options = {option: device, "prefetch": 2}
    buffer, on_host = filled("prioritized", **options), filled("prioritized", prefetch=2)
    restored = filled("prioritized", **options)
    buffer.extend(episodes(5, first=100))
    buffer.sample()
    with tempfile.TemporaryDirectory() as folder:
        buffer.dumps(folder)
        restored.loads(folder)
        on_host.loads(folder)
    for _ in range(4):
        assert_on(device, batch := restored.sample())
        assert_same(batch.cpu(), expected := buffer.sample().cpu())
        assert_same(on_host.sample(), expected)


@pytest.mark.parametrize("option", ["device", "output_device"])
def test_checkpoints_move_between_devices(run, option):
    run(checkpoints_move_between_devices, option)


def sharing_is_refused(device):
    with pytest.raises(ValueError, match=f"records are on {device}"):
        filled(device=device).share()


def test_sharing_is_refused(run):
    run(sharing_is_refused)


def save_a_learner(device, folder):
    parts = {"model": torch.nn.Linear(2, 1, device="meta"), "buffer": filled(device=device)}
    parts["model"].load_state_dict(
        {"weight": torch.ones(1, 2).to(device), "bias": torch.ones(1).to(device)}, assign=True
    )
    relive.CheckpointGroup(parts).dumps(folder)


def test_a_checkpoint_loads_on_a_machine_without_the_device(run, tmp_path):
    run(save_a_learner, tmp_path)
    model, buffer = torch.nn.Linear(2, 1), filled()
    buffer.empty()
    relive.CheckpointGroup({"model": model, "buffer": buffer}).loads(tmp_path)
    assert model.weight.tolist() == [[1, 1]]
    assert_same(buffer[:], filled()[:])


def casts_stay_on_the_device(device):
    fields = {"observation": Cast(torch.bfloat16), "reward": Cast(torch.float16)}
    buffer, reference = (
        TensorDictReplayBuffer(
            storage=LazyTensorStorage(SIZE, device=place, fields=fields), generator=seeded()
        )
        for place in (device, "cpu")
    )
    for first in (990, 5):
        buffer.extend(steps(20, first).to(device))
        reference.extend(steps(20, first))
    with never_waiting(device):
        batch = buffer.sample(8)
    assert_on(device, batch)
    assert_same(batch.cpu(), reference.sample(8))
    assert buffer.stats()["bytes_held"] < buffer.stats()["bytes_plain"]
    with pytest.raises(ValueError, match="cannot represent"):
        buffer.extend(steps(1).set(("next", "reward"), torch.full((1, 1), 1e6)).to(device))
    reference.load_state_dict(buffer.state_dict())
    assert_same(buffer[:].cpu(), reference[:])

    storage = LazyTensorStorage(SIZE, device=device, fields={"observation": Cast(torch.bfloat16)})
    buffer, data = TensorDictReplayBuffer(storage=storage), steps(20).to(device)
    buffer.extend(data)
    with never_waiting(device):
        buffer.extend(data)
    with pytest.raises(ValueError, match="need a storage on the CPU"):
        LazyTensorStorage(SIZE, device=device, share_next=True)


def test_casts_stay_on_the_device(run):
    run(casts_stay_on_the_device)
