"""A resident buffer never waits for its device. On a GPU it is also compiled to a CUDA graph."""

import itertools
import math
import pickle

import pytest
import resident_cases as cases
import torch
from helpers import assert_same, run_in_process

import relive
from accelerators.on_device import never_waiting

pytestmark = pytest.mark.xdist_group("accelerators")
SHAPES = [(1, "plain"), (2, "packed")]


@pytest.mark.parametrize(("parts", "shape"), [*zip(cases.PARTS, itertools.cycle(SHAPES))])
def test_it_follows_an_ordinary_buffer_without_waiting(run, parts, shape):
    run(cases.follows_an_ordinary_buffer, parts, *shape, never_waiting)


def faults_and_host_data_do_not_wait(device):
    buffer = cases.make("prioritized n-step", 2, device=device, resident=True)
    data, nan = cases.stream(6, 2), torch.tensor(math.nan, device=device)
    with never_waiting(device):
        index = buffer.extend(data)
        buffer.add(data[:, 0].numpy())
        buffer.update_priority(([0], [1]), [2.0])
        buffer.sampler.beta = 0.9
        buffer.update_priority(index, nan)
        buffer.writer.generations_of(index)
        weights = buffer.sample(9)["priority_weight"]
    assert weights.isfinite().all()
    with pytest.raises(ValueError, match="finite"):
        len(buffer)
    buffer.set_("id", 3)
    assert_same(buffer[:, :6].cpu().exclude("index"), data.set("id", torch.full((2, 6), 3)))


def test_faults_and_data_from_the_host_do_not_wait(run):
    run(faults_and_host_data_do_not_wait)


def filled(device):
    buffer = cases.make("prioritized n-step", 2, device=device, resident=True, share_next=True)
    buffer.extend(cases.stream(20, 2).to(device))
    cases.learn_from(buffer, buffer.sample(12))
    return buffer


def save(device, folder):
    buffer = filled(device)
    if device.type == "cuda":
        buffer.set_rng(torch.Generator(device))
    buffer.dumps(folder / "saved")
    (folder / "pickled").write_bytes(pickle.dumps(buffer))
    assert relive.load(folder / "saved").sample(2).device == device


def load_without_a_device(tmp_path):
    assert not torch.cuda.is_available()
    ordinary = cases.make("prioritized n-step", 2, share_next=True)
    ordinary.loads(tmp_path / "saved")
    for loaded in (
        relive.load(tmp_path / "saved"),
        pickle.loads((tmp_path / "pickled").read_bytes()),
    ):
        cases.assert_same_state(loaded, ordinary)
        cases.assert_same_draws(loaded, ordinary)
    cases.assert_same_state(filled("cpu"), ordinary)


def test_a_checkpoint_loads_on_a_machine_without_the_device(run, tmp_path, monkeypatch):
    run(save, tmp_path)
    if torch.cuda.is_available():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        run_in_process(load_without_a_device, tmp_path, method="spawn")
    else:
        load_without_a_device(tmp_path)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)


@needs_gpu
@pytest.mark.parametrize(("ndim", "kinds"), SHAPES)
@pytest.mark.parametrize("parts", cases.PARTS)
def test_a_captured_cuda_graph_replays(parts, ndim, kinds):
    cases.replays_a_captured_step(GPU, parts, ndim, kinds)


@needs_gpu
@pytest.mark.parametrize("parts", ["prioritized n-step", "slices that span, in windows"])
def test_the_compiler_makes_a_cuda_graph_that_does_not_wait(parts):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    buffer, reference = cases.twins(GPU, parts, 2, "packed")
    compiled = torch.compile(cases.whole_step, fullgraph=True, mode="reduce-overhead")
    cases.assert_steps_alike(compiled, buffer, reference, GPU, 2, never_waiting)
    assert (counters["stats"]["unique_graphs"], counters["inductor"]["cudagraph_skips"]) == (1, 0)
