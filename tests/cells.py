"""The samplers, sample units and storages that the matrix tests combine, and their records."""

from functools import partial

import torch
from helpers import episodes, steps_of
from tensordict import NonTensorStack

import relive
from relive.fields import Cast, Images, Ragged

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
    "subgoals": relive.SubgoalTriplet,
    "window": partial(relive.Window, {"pixels": [-1, 0], ("next", "observation"): range(3)}),
}
KINDS = {"observation": Cast(torch.float16), "pixels": Images()}  # which keep these values exactly
STORAGES = {
    "tensors": partial(relive.LazyTensorStorage, SIZE),
    "lanes": partial(relive.LazyTensorStorage, SIZE, ndim=2),
    "file": partial(relive.LazyMemmapStorage, SIZE),
    "wrapped": lambda: relive.TensorStorage(rollouts(0, SIZE // 4).contiguous()),
    "frames": partial(relive.FrameStorage, SIZE, frame_key="pixels", stack_dim=None),
    "kinds": partial(relive.LazyTensorStorage, SIZE, fields=KINDS),
    "shared next": partial(relive.LazyTensorStorage, SIZE, share_next=True),
    "all in a file": partial(relive.LazyMemmapStorage, SIZE, ndim=2, fields=KINDS, share_next=True),
    "list": partial(relive.ListStorage, SIZE),
    "ragged": partial(relive.LazyStackStorage, SIZE),
    "compressed": partial(relive.CompressedListStorage, SIZE),
}

# Its records also get text and a ragged key, which `batches` checks and leaves out.
VARIABLE = partial(relive.LazyMemmapStorage, SIZE, fields={"tokens": Ragged()})


def rollouts(first, count=4):
    data = episodes(*[4] * count, first=first)
    labels = {"episode": data["id"] // 4, "step_count": data["id"] % 4, "query": data["id"] // 4}
    final = data["next", "done"][:, 0]  # whose observations no step repeats
    data["next"].update(steps_of(data["id"] + 1 + 100 * final).select("observation", "pixels"))
    return data.update(labels).set("policy_version", data["id"] * 0)


def refusal(sampler, unit, storage="tensors", mode="private"):
    """The reason that the cell must give, if it cannot work."""
    if "slices" in sampler and unit not in ("transition", "window"):
        return "already gives consecutive steps"
    if sampler == "consuming" and (unit != "transition" or storage in ("lanes", "all in a file")):
        return "a consuming buffer cannot have"
    if storage in ("list", "ragged", "compressed") and mode == "shared":
        return "cannot share"
    return None


def write(buffer, variable=False):
    for data in map(rollouts, (0, 16)):
        if variable:
            ids = data["id"].tolist()
            data["tokens"] = torch.nested.nested_tensor([*map(tokens, ids)], layout=torch.jagged)
            data["text"] = NonTensorStack(*map(str, ids))
        buffer.extend(data[None] if buffer.storage.ndim == 2 else data)


def tokens(number):
    return torch.full((number % 3,), number)


def without_variable(batch):
    ids = batch["id"].tolist()
    assert batch.pop("text").tolist() == [*map(str, ids)]
    ragged, expected = batch.pop("tokens"), [*map(tokens, ids)]
    assert ragged.offsets().diff().tolist() == [*map(len, expected)]
    assert torch.equal(ragged.values(), torch.cat(expected))
    return batch


def batches(buffer, variable=False):
    """Three whole ones, and one of some keys."""
    served = [buffer.sample() for _ in range(3)]
    served = [*map(without_variable, served)] if variable else served
    served.append(buffer.sample(keys=["id", ("next", "observation")]))
    assert "pixels" not in served[-1]
    return [
        batch.exclude("index", "anchor_index", "index_generation", "anchor_generation")
        .contiguous()
        .to_dict()
        for batch in served
    ]
