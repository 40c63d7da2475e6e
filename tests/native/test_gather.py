"""The native gather: wide rows, several threads, and 16-bit floats."""

import os
import signal

import pytest
import torch

from relive import _native


def table_of(*columns):
    pattern = _native.Pattern({}, None, "")
    return _native.Table([*columns], [False] * len(columns), 0, False, False, pattern)


@pytest.fixture(params=[1, 2, 5])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("width", [1, 63, 167, 600, 4099, 28224, 3_000_001])
def test_a_large_read_gives_the_same_bytes_on_any_number_of_threads(threads, width):
    block = torch.randint(256, (7, width + 5), dtype=torch.uint8)
    columns = block[:, 5:], block[:, :2], torch.randn(7, 3), block[:, :0]
    slots = torch.randint(7, (min(24_000_000 // width, 900_001),))
    for read, column in zip(table_of(*columns).read(slots, 7), columns, strict=True):
        assert torch.equal(read, column[slots])


def test_a_read_leaves_no_thread_and_no_blocked_signal(threads):
    table, slots = table_of(torch.zeros(4, 1 << 20, dtype=torch.uint8)), torch.arange(16) % 4
    mask, before = signal.pthread_sigmask(signal.SIG_BLOCK, []), set(os.listdir("/proc/self/task"))
    table.read(slots, 4)
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == mask
    # A thread that was joined may be listed for a moment longer.
    assert any(set(os.listdir("/proc/self/task")) <= before for _ in range(100_000))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [1, 7, 8, 150])
@pytest.mark.parametrize("repeats", [1, 80])
def test_every_16_bit_float_is_widened_exactly(dtype, width, repeats):
    every = (torch.arange(-(-65536 // width) * width) % 65536 - 32768).to(torch.int16)
    column = every.view(dtype).view(-1, width)
    table, slots = table_of(column), torch.randperm(len(column)).repeat(repeats)
    table.widen(0)
    (read,), expected = table.read(slots, len(column)), column[slots].float()
    assert read.dtype is torch.float32
    assert torch.equal(read.isnan(), expected.isnan())
    assert torch.equal(*(x.masked_fill(x.isnan(), 0).view(torch.int32) for x in (read, expected)))


def test_only_16_bit_floats_are_widened():
    with pytest.raises(ValueError, match="16-bit floats"):
        table_of(torch.zeros(3, dtype=torch.int16)).widen(0)
