"""Data and checks that several test files use."""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import signal
import sys
import threading

import numpy as np
import pytest
import torch
from scipy import stats
from tensordict import TensorDict, is_tensorclass

RESIDENT = {"resident": True, "device": "cuda" if torch.cuda.is_available() else "cpu"}


def steps(count, first=0):
    """Records whose every field follows from `id`, so that a torn or misplaced one shows."""
    return steps_of(torch.arange(first, first + count))


def steps_of(ids):
    following = {"reward": (ids % 1000).float()[..., None], "done": (ids % 3 == 0)[..., None]}
    fields = {
        "id": ids,
        "observation": (ids % 1000).float()[..., None] + torch.arange(5.0),
        "pixels": (ids % 251).to(torch.uint8)[..., None, None].repeat(*[1] * ids.ndim, 20, 20),
        "next": following,
    }
    return TensorDict(fields, ids.shape)


def assert_whole(batch):
    for key, expected in steps_of(batch["id"]).items(include_nested=True, leaves_only=True):
        assert torch.equal(batch[key], expected), key


def assert_same(left, right):
    """Equal nested data, in structure, dtype and value."""
    assert type(left) is type(right)
    if isinstance(left, torch.Tensor):
        torch.testing.assert_close(left, right, rtol=0, atol=0, equal_nan=True)
    elif is_tensorclass(left):
        assert_same(left.to_tensordict(), right.to_tensordict())
    elif hasattr(left, "keys"):
        assert set(left.keys()) == set(right.keys())
        for key in set(left.keys()):
            assert_same(left[key], right[key])
    elif isinstance(left, list | tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    elif isinstance(left, np.ndarray):
        np.testing.assert_array_equal(left, right, strict=True)
    else:
        assert left == right


def assert_distributed(draws, weights):
    """A chi-square test that `draws` of range(len(weights)) follow `weights`."""
    weights = np.asarray(weights, float)
    counts = np.bincount(np.asarray(draws).ravel(), minlength=len(weights))
    assert len(counts) == len(weights)
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert len(expected) == 1 or stats.chisquare(counts[weights > 0], expected).pvalue > 1e-4


def each_once(buffer, count, **options):
    """Each of a TensorDict buffer's `count` records, by its index, from one large uniform batch."""
    batch = buffer.sample(40 * count, **options).cpu()
    _, first = np.unique(batch["index"].numpy(), axis=0, return_index=True)
    assert len(first) == count
    return batch[torch.from_numpy(first)]


def priorities_of(buffer):
    return buffer.sampler.state_dict()["arrays"]["priorities"].tolist()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def cheapen_forks():
    """Gather this process's heap into huge pages, where the kernel can (MADV_COLLAPSE).

    Most of what a fork costs is copying the page tables, and tearing them down at its end.
    """
    madvise = ctypes.CDLL(None).madvise
    with open("/proc/self/maps") as file:
        mappings = [line.split() for line in file]
    for span, mode, _, _, _, *name in mappings:
        start, end = (int(each, 16) for each in span.split("-"))
        if mode == "rw-p" and name in ([], ["[heap]"]) and end - start < 1 << 31:
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), 25)


def assert_workers_raise(loader, kind, message):
    """Expect the DataLoader to raise, then end its workers.

    The traceback keeps them, and the garbage collector would wait 5 s for each.
    """
    batches = iter(loader)
    try:
        with pytest.raises(kind, match=message):
            list(batches)
    finally:
        batches._shutdown_workers()


def run_in_process(target, *arguments, method="fork"):
    process = start_process(target, *arguments, method=method)
    process.join(100)
    assert process.exitcode == 0


def start_process(target, *arguments, method="fork"):
    process = multiprocessing.get_context(method).Process(
        target=target, args=arguments, daemon=True
    )
    process.start()
    return process


def killed_at(line, call, files):
    """Run `call` in a fork that is killed at the `line`th line it runs in Relive's `files`.

    Returns whether it was: false once the call has fewer lines than that.
    """
    if line == 0:  # hundreds of forks follow
        cheapen_forks()
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.endswith(files):
            return None
        if event == "line" and next(lines) == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    if (child := os.fork()) == 0:
        status = 1
        try:
            sys.settrace(trace)
            threading.settrace(trace)
            call()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def episodes(*lengths, first=0):
    """Steps numbered by `id`, in episodes of these lengths that end in a termination."""
    data = steps(sum(lengths), first)
    done = torch.zeros(len(data), 1, dtype=torch.bool)
    done[torch.tensor(lengths).cumsum(0) - 1] = True
    return data.update({"next": {"done": done, "terminated": done.clone(), "id": data["id"]}})


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
