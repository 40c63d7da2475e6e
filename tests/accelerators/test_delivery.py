"""A host buffer's batches on their way to the device: pinned memory, and the side stream."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import assert_same, episodes, seeded
from interrupting import sweep
from tensordict import tensorclass
from torch import Tensor

import relive
from accelerators.on_device import never_waiting
from relive import LazyTensorStorage, TensorDictReplayBuffer
from relive.fields import Cast, Images, Ragged
from relive.runtime import devices

pytestmark = pytest.mark.xdist_group("accelerators")

SIZE, BATCH = 24, 8


def with_frames(data, side=16):
    return data.set("frame", data["pixels"][:, None, :1, :1].repeat(1, 3, side, side))


def with_tokens(data):
    rows = [torch.arange(number % 4 + 1) + number for number in data["id"].tolist()]
    return data.set("tokens", torch.nested.nested_tensor(rows, layout=torch.jagged))


def with_next(data):
    return data.set(("next", "observation"), data["observation"] + 1)


# The options of the storage and of the buffer, and what is added to the records.
CASES = {
    "uniform": lambda: ({}, {}, None),
    "prioritized": lambda: ({}, {"sampler": relive.PrioritizedSampler(SIZE, 0.6, 0.4)}, None),
    "epochs": lambda: ({}, {"sampler": relive.SamplerWithoutReplacement()}, None),
    "n-step": lambda: ({}, {"sample_unit": relive.NStep(3, 0.5)}, None),
    "windows": lambda: ({}, {"sample_unit": relive.Window({"observation": [-1, 0]})}, None),
    "large": lambda: ({}, {}, lambda data: with_frames(data, 300)),
    "bfloat16": lambda: ({"fields": {"observation": Cast(torch.bfloat16)}}, {}, None),
    "float8": lambda: ({"fields": {"observation": Cast(torch.float8_e5m2)}}, {}, None),
    "share_next": lambda: ({"share_next": True}, {}, with_next),
    "images": lambda: ({"fields": {"frame": Images()}}, {}, with_frames),
    "jpeg": lambda: ({"fields": {"frame": Images("jpeg")}}, {}, with_frames),
    "ragged": lambda: ({"fields": {"tokens": Ragged()}}, {}, with_tokens),
}


def filled(case="uniform", **options):
    of_storage, of_buffer, add = CASES[case]()
    storage = LazyTensorStorage(SIZE, **of_storage)
    buffer = TensorDictReplayBuffer(
        storage=storage, batch_size=BATCH, generator=seeded(), **of_buffer, **options
    )
    data = episodes(12, 12)
    buffer.extend(data if add is None else add(data))
    return buffer


def on_host(batch):
    return {
        key: (value.values() if value.is_nested else value).cpu()
        for key, value in batch.items(True, True)
    }


@contextmanager
def watched(device):
    """What any thread copies into pinned memory, and from where and on which stream it sends."""
    seen = SimpleNamespace(copied=[], addresses=set(), streams=set())
    pin, to = Tensor.pin_memory, Tensor.to

    def watched_pin(tensor):
        if not tensor.is_pinned():
            seen.copied.append(tensor)
        return pin(tensor)

    def watched_to(tensor, *arguments, **options):
        if options.get("non_blocking") and tensor.is_cpu:
            seen.addresses.add((tensor.values() if tensor.is_nested else tensor).data_ptr())
            seen.streams.add(torch.get_device_module(device).current_stream())
        return to(tensor, *arguments, **options)

    with mock.patch.multiple(Tensor, pin_memory=watched_pin, to=watched_to):
        yield seen


def records_are_copied_once(device, case):
    for options in ({"output_device": device}, {"pin_memory": True, "prefetch": 2}):
        buffer, reference = filled(case, **options), filled(case, prefetch=options.get("prefetch"))
        with watched(device) as seen, never_waiting(device):
            batches = [buffer.sample() for _ in range(3)]  # the third may be fused
            buffer.synchronize()
        # Only what the selection made: a number or two for each record.
        assert all(tensor.numel() <= 2 * BATCH for tensor in seen.copied)
        for batch in batches:
            assert_same(on_host(batch), on_host(reference.sample()))


@pytest.mark.parametrize("case", CASES)
def test_records_are_gathered_straight_into_pinned_memory(run, case):
    run(records_are_copied_once, case)


def fused_batches_are_not_copied(device):
    for case in ("uniform", "prioritized", "n-step"):
        buffer = filled(case, pin_memory=True)
        buffer.sample(), buffer.sample()
        with watched(device) as seen:
            batch = buffer.sample()
        assert not seen.copied
        assert all(tensor.is_pinned() for tensor in batch.values(True, True))
        assert not buffer[torch.tensor([0, 1])]["id"].is_pinned()


def test_nothing_of_a_fused_batch_is_copied_on_the_host(run):
    run(fused_batches_are_not_copied)


def a_write_gathers_into_pinned_memory(device):
    buffer, reference = filled(output_device=device, prefetch=3), filled(prefetch=3)
    # Threads that do no work leave the gathers to the write.
    with watched(device) as seen, mock.patch.object(threading.Thread, "start"):
        for first in (100, 200):
            assert_same(buffer.sample().cpu(), reference.sample())
            for each in (buffer, reference):
                each.extend(episodes(SIZE, first=first))
    assert all(tensor.numel() <= BATCH for tensor in seen.copied)


def test_a_write_gathers_waiting_batches_into_pinned_memory(run):
    run(a_write_gathers_into_pinned_memory)


def memory_is_reused(device):
    buffer, rounds = filled(output_device=device), 20
    with watched(device) as seen:
        for _ in range(rounds):
            tensors = len(on_host(buffer.sample()))
    assert tensors <= len(seen.addresses) <= 3 * tensors


def test_pinned_memory_is_reused(run):
    run(memory_is_reused)


def batches_are_not_overwritten(device, prefetch):
    for options in ({"pin_memory": True}, {"output_device": device}):
        buffer, reference = filled(prefetch=prefetch, **options), filled(prefetch=prefetch)
        held = [buffer.sample()["pixels"][1:] for _ in range(8)]  # none is read until all are made
        for pixels in held:
            assert_same(pixels.cpu(), reference.sample()["pixels"][1:])


@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_batch_that_is_held_or_on_its_way_is_not_overwritten(run, prefetch):
    run(batches_are_not_overwritten, prefetch)


def datasets_are_not_overwritten(device, path):
    buffer, reference = (
        relive.open_dataset(path, batch_size=BATCH, generator=seeded(), output_device=place)
        for place in (device, None)
    )
    for batch in [buffer.sample() for _ in range(4)]:
        assert_same(on_host(batch), on_host(reference.sample()))


def test_a_datasets_frames_are_not_overwritten_on_their_way(run, tmp_path):
    data = with_frames(episodes(12, 12), 64)
    np.savez(
        path := tmp_path / "visual.npz",
        observations=data["frame"].movedim(1, -1).numpy(),
        actions=data["observation"].numpy(),
        terminals=data["next", "done"][:, 0].numpy(),
    )
    run(datasets_are_not_overwritten, path)


def copies_go_aside(device, prefetch):
    module = torch.get_device_module(device)
    buffer, reference = filled(output_device=device, prefetch=prefetch), filled(prefetch=prefetch)
    own = [module.current_stream(), module.Stream(device)]
    with watched(device) as seen:
        for stream in own * 2:  # a batch may be prefetched under one, and used on the other
            with module.stream(stream):
                with never_waiting(device):
                    batch = buffer.sample()
                assert module.current_stream() == stream
                assert_same(batch.cpu(), reference.sample())
        buffer.synchronize()
    assert len(seen.streams) == 1 and seen.streams.isdisjoint(own)


@pytest.mark.parametrize("prefetch", [None, 2])
def test_copies_go_on_a_side_stream_for_which_the_callers_waits(run, prefetch):
    run(copies_go_aside, prefetch)


def two_threads_make_the_side_stream(device):
    module, buffer = torch.get_device_module(device), filled(output_device=device)
    late = threading.Thread(target=filled(output_device=device).sample)
    is_making, has_sent = threading.Event(), threading.Event()
    new_stream, to = module.Stream, Tensor.to

    def slow_stream(*arguments, **options):
        if threading.current_thread() is late and arguments == (device,):
            is_making.set()
            has_sent.wait()
        return new_stream(*arguments, **options)

    def to_and_switch(tensor, *arguments, **options):
        sent = to(tensor, *arguments, **options)
        if not has_sent.is_set():
            has_sent.set()
            late.join()
        return sent

    devices._side_stream.cache_clear()
    with mock.patch.object(module, "Stream", slow_stream):
        late.start()
        is_making.wait()
    with mock.patch.object(Tensor, "to", to_and_switch):
        batch = buffer.sample()
    assert_same(batch.cpu(), filled().sample())


def test_a_batch_arrives_though_two_threads_make_the_first_copy_at_once(run):
    run(two_threads_make_the_side_stream)


def jagged_views_go_aside(device):
    def transposed(batch):
        return batch["tokens"].unsqueeze(-1).transpose(1, 2)

    buffer = filled("ragged", output_device=device, transform=transposed)
    with watched(device) as seen:
        values = buffer.sample().values()
    assert_same(values.cpu(), transposed(filled("ragged").sample()).values())
    assert seen.streams and torch.get_device_module(device).current_stream() not in seen.streams


def test_a_jagged_tensor_that_torch_has_to_move_goes_on_the_side_stream_too(run):
    run(jagged_views_go_aside)


def restored_batches_are_saved(device):
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(SIZE, device=device),
        batch_size=BATCH,
        prefetch=2,
        transform=relive.Compose(),
    )
    buffer.extend(episodes(SIZE).to(device))
    buffer.sample()
    buffer.load_state_dict(buffer.state_dict())
    buffer.synchronize()  # the batches are on their way back
    buffer.transform.append(lambda batch: batch)
    buffer.load_state_dict(buffer.state_dict())
    assert buffer.sample().device == device


def test_restored_batches_are_saved_after_a_transform_is_added(run):
    run(restored_batches_are_saved)


@tensorclass
class Doubled:
    once: Tensor
    twice: Tensor | None = None

    def __post_init__(self):
        self.twice = 2 * self.once


def users_code_reads_what_has_arrived(device):
    def doubled(batch):
        assert not batch["id"].is_pinned()
        return Doubled(batch["id"], batch_size=[BATCH])

    for prefetch in (None, 2):
        buffer = filled(output_device=device, prefetch=prefetch, transform=doubled)
        assert_same(buffer.sample().twice.cpu(), 2 * filled().sample()["id"])


def test_a_class_that_reads_its_tensors_when_rebuilt_gets_their_values(run):
    run(users_code_reads_what_has_arrived)


def interrupts_leave_no_mode_on(device):
    module = torch.get_device_module(device)
    own, plain = module.current_stream(), filled()
    buffer = filled(output_device=device)

    def sample(buffer):
        try:
            buffer.sample()
        finally:
            seen.append((module.current_stream(), plain.sample()["id"].is_pinned()))

    seen = []
    sweep(lambda: buffer, sample, lambda buffer: None)
    assert set(seen) == {(own, False)}


def test_an_interrupt_leaves_the_stream_and_the_memory_as_they_were(run):
    run(interrupts_leave_no_mode_on)
