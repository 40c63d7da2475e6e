"""A step that writes, samples and updates is one graph, from the first write on."""

import math
import re
import shutil

import pytest
import torch
from helpers import RESIDENT, assert_same
from resident_cases import (
    SLICE,
    assert_same_state,
    assert_steps_alike,
    chunks,
    make,
    stream,
    twins,
    whole_step,
)

import relive
from relive.runtime.compat import torch_version

DEVICE = torch.device(RESIDENT["device"])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def counted(function, **options):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    return torch.compile(function, fullgraph=True, backend=backend, **options), graphs


@pytest.mark.parametrize(
    ("parts", "ndim", "kinds"),
    [
        ("prioritized n-step", 2, "packed"),
        ("slices that span, in windows", 2, "plain"),
        ("prioritized slices", 1, "plain"),
        ("n-step", 1, "packed"),
    ],
)
def test_a_step_is_one_graph_as_the_buffer_fills_and_wraps(parts, ndim, kinds):
    compiled, graphs = counted(whole_step)
    assert_steps_alike(compiled, *twins(DEVICE, parts, ndim, kinds), DEVICE, ndim)
    assert len(graphs) == 1


def test_schedules_and_loads_need_no_new_graph_and_other_settings_get_one():
    buffer = make("prioritized n-step", batch_size=200, **RESIDENT)
    buffer.append_transform(lambda batch: batch.set("twice", batch["priority_weight"] * 2))
    buffer.append_transform(lambda data: data.set("id", data["id"].add_(1)), invert=True)
    data = stream(8, ends=0).set("td_error", torch.arange(1.0, 9)).to(DEVICE)

    def step():
        buffer.add(data[0])
        buffer.extend(data)
        return buffer.sample(keys=["id"], return_info=True)

    compiled, graphs = counted(step)
    assert compiled()[0]["twice"].min() < 2
    buffer.sampler.beta = 0
    buffer.load_state_dict(buffer.state_dict())
    batch, info = compiled()
    assert (batch["twice"] == 2).all() and (batch["id"] == 2).all()
    assert info["steps_to_next_obs"].max() == 2 and len(graphs) == 1
    buffer.sample_unit.n, buffer.sample_unit.gamma = 3, 0.25
    assert compiled()[0]["gamma"].min() == 0.25**3


def test_plain_data_of_any_length_compiles():
    buffer = relive.PrioritizedReplayBuffer(1, 1, storage=relive.LazyTensorStorage(30, **RESIDENT))

    def step(values):
        index = buffer.extend({"x": values, "pair": (values, values > 2)})
        buffer.update_priority(index, 2.0)
        return buffer.sample(5)

    compiled, graphs = counted(step, dynamic=True)
    for length in (4, 9, 18):
        batch = compiled(torch.arange(length, device=DEVICE))
        assert_same(batch["pair"], (batch["x"], batch["x"] > 2))
    assert buffer.write_count == 31
    assert len(graphs) == 1 or torch_version() < (2, 7)  # which compiles each length anew


def test_only_a_compiler_that_reorders_unsafely_is_warned_of(recwarn):
    buffer = make(**RESIDENT)
    counted(lambda data: buffer.extend(data))[0](stream(2).to(DEVICE))
    assert any("wrong values" in str(w.message) for w in recwarn) == (torch_version() < (2, 7))


def test_a_minimum_size_is_checked_in_the_graph():
    storage = relive.LazyTensorStorage(8, **RESIDENT)
    buffer = relive.ReplayBuffer(storage, min_size=2)
    compiled, graphs = counted(lambda: buffer.sample(3))
    for served in (0, 1):
        buffer.add(torch.ones((), device=DEVICE))
        assert compiled().tolist() == [served] * 3
    assert len(graphs) == 1


def test_a_fault_in_a_graph_is_reported():
    buffer = make("prioritized n-step", batch_size=4, **RESIDENT)
    buffer.extend(stream(8).to(DEVICE))
    compiled, _ = counted(lambda value: buffer.update_priority(buffer.sample()["index"], value))
    compiled(torch.tensor(math.nan, device=DEVICE))
    with pytest.raises(ValueError, match="finite"):
        len(buffer)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_generated_code_gives_the_same_and_copies_no_column():
    from torch._inductor.utils import run_and_get_code

    size = 70_000
    buffer, reference = twins(DEVICE, "prioritized n-step", 2, "plain", size=size)

    def step(buffer, data):
        buffer.extend(data)
        batch = buffer.sample()
        buffer.update_tensordict_priority(batch.set("td_error", batch["next", "reward"]))
        return batch

    options = {"cpp.simdlen": 1}  # whose loops are quick to build, and show an overflow
    compiled, (first, *others) = (
        torch.compile(step, fullgraph=True, options=options),
        chunks(DEVICE, 2, 9, SLICE),
    )
    _, (code,) = run_and_get_code(compiled, buffer, first)
    step(reference, first)
    for data in others:
        got, expected = compiled(buffer, data), step(reference, data)
        torch.testing.assert_close(got.flatten_keys().to_dict(), expected.flatten_keys().to_dict())
    assert_same_state(buffer, reference)
    shapes = re.findall(r"empty_strided_\w+\(\(([\d, ]+)\)", code)
    assert shapes and max(int(shape.split(",")[0]) for shape in shapes) < size / 2
