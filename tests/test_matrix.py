"""Every sampler, storage and sample unit together: private, shared and checkpointed.

A cell gives the batches of the plainest storage, or is refused when it is made.
"""

import itertools
from functools import partial

import pytest
from helpers import assert_same, episodes, run_in_process, seeded

import relive

SIZE = 24
SAMPLERS = {
    "random": relive.RandomSampler,
    "epochs": relive.SamplerWithoutReplacement,
    "consuming": partial(relive.ConsumingSampler, 2),
    "prioritized": partial(relive.PrioritizedSampler, SIZE, 0.5, 0.5),
    "staleness": relive.StalenessAwareSampler,
    "groups": partial(relive.PromptGroupSampler, num_groups=2),
    "slices": partial(relive.SliceSampler, slice_len=2),
    "fragmented slices": partial(relive.SliceSampler, slice_len=2, fragmented=True),
    "epochs of slices": partial(relive.SliceSamplerWithoutReplacement, slice_len=2),
    "prioritized slices": partial(relive.PrioritizedSliceSampler, SIZE, 0.5, 0.5, slice_len=2),
    "streaming slices": partial(relive.StreamingSliceSampler, slice_len=2),
}
UNITS = {
    "transition": relive.Transition,
    "n-step": partial(relive.NStep, 2, 0.5),
    "sequence": partial(relive.Sequence, 3),
    "window": partial(relive.Window, {"pixels": [-1, 0], ("next", "reward"): range(3)}),
    "subgoals": relive.SubgoalTriplet,
}
STORAGES = {
    "tensors": partial(relive.LazyTensorStorage, SIZE),
    "lanes": partial(relive.LazyTensorStorage, SIZE, ndim=2),
    "file": partial(relive.LazyMemmapStorage, SIZE),
    "wrapped": lambda: relive.TensorStorage(rollouts(0, SIZE // 4).contiguous()),
    "frames": partial(relive.FrameStorage, SIZE, frame_key="pixels", stack_dim=None),
    "list": partial(relive.ListStorage, SIZE),
    "ragged": partial(relive.LazyStackStorage, SIZE),
    "compressed": partial(relive.CompressedListStorage, SIZE),
}


def rollouts(first, count=4):
    data = episodes(*[4] * count, first=first)
    labels = {"episode": data["id"] // 4, "step_count": data["id"] % 4, "query": data["id"] // 4}
    return data.update(labels).set("policy_version", data["id"] * 0)


def refusal(sampler, storage, unit, mode):
    """The reason that the cell must give, if it cannot work."""
    if "slices" in sampler and unit not in ("transition", "window"):
        return "already gives consecutive steps"
    if sampler == "consuming" and (unit != "transition" or storage == "lanes"):
        return "a consuming buffer cannot have"
    if storage in ("list", "ragged", "compressed") and mode == "shared":
        return "cannot share"
    return None


def make(sampler, storage, unit, mode):
    buffer = relive.TensorDictReplayBuffer(
        storage=STORAGES[storage],
        sampler=SAMPLERS[sampler],
        sample_unit=UNITS[unit],
        batch_size=4,
        generator=seeded(),
        shared=mode == "shared",
    )
    buffer.empty()
    return buffer


def write(buffer):
    for first in (0, 16):
        buffer.extend(rollouts(first)[None] if buffer.storage.ndim == 2 else rollouts(first))


def batches(buffer):
    served = [buffer.sample() for _ in range(3)]
    return [
        batch.exclude("index", "anchor_index", "index_generation", "anchor_generation")
        .contiguous()
        .to_dict()
        for batch in served
    ]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_cell(sampler, unit, tmp_path, subtests):
    expected = None
    for storage, mode in itertools.product(STORAGES, ("private", "shared", "checkpointed")):
        with subtests.test(storage=storage, mode=mode):
            if reason := refusal(sampler, storage, unit, mode):
                with pytest.raises(ValueError, match=reason):
                    make(sampler, storage, unit, mode)
                continue
            buffer = make(sampler, storage, unit, mode)
            run_in_process(write, buffer) if mode == "shared" else write(buffer)
            if mode == "checkpointed":
                buffer.dumps(tmp_path / storage, allow_pickle=False)
                buffer = relive.load(tmp_path / storage)
            served = batches(buffer)
            expected = expected or served
            assert_same(served, expected)
