"""How the native core reads and makes tensors, with torch's exchange table and without it."""

import subprocess
import sys

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from relive import _native

TABLE = "__dlpack_c_exchange_api__"
DTYPES = [
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
]


def table_of(column):
    return _native.Table([column], [False], 0, False, False, _native.Pattern(0, None, ""))


def round_trip(rows):
    table = table_of(torch.empty(rows.shape, dtype=rows.dtype))
    table.write(table.match(rows, 0), 0)
    return table.read(torch.arange(len(rows)), len(rows))[0]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bytes(dtype):
    raw = torch.randint(2 if dtype is torch.bool else 256, (5, 32), dtype=torch.uint8)
    read = round_trip(raw.view(dtype))
    assert read.dtype is dtype
    assert torch.equal(read.view(torch.uint8), raw)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.rand(6, 4)[::2, 1:],
        lambda: torch.rand(6, 4)[2:3, :2],
        lambda: torch.rand(6, 4)[2:3, 1:2],
        lambda: torch.rand(1, 6, 4).transpose(0, 1),
        lambda: torch.rand(4).expand(3, 4),
        lambda: torch.rand(3, 0),
        lambda: torch.rand(3, 4, requires_grad=True),
        torch.inference_mode()(lambda: torch.rand(3, 4)),
    ],
)
def test_rows_are_read_in_place_whatever_their_strides(make):
    rows = make()
    read = round_trip(rows)
    assert torch.equal(read, rows)
    assert read.is_contiguous()
    assert not read.requires_grad


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("mode", [torch.no_grad, lambda: torch.device("cpu")])
@pytest.mark.parametrize(
    "make",
    [
        lambda rows: rows.to("meta"),
        lambda rows: rows.to_sparse(),
        lambda rows: rows.to_sparse_csr(),
        lambda rows: torch.nested.nested_tensor(list(rows)),
        lambda rows: rows.conj(),
        lambda rows: rows._neg_view(),
        lambda rows: torch._efficientzerotensor(rows.shape, dtype=rows.dtype),
    ],
)
def test_tensors_whose_bytes_are_not_their_values_do_not_match(make, mode):
    rows = torch.rand(3, 4, dtype=torch.complex64)
    table, other = table_of(torch.empty_like(rows)), make(rows)
    with mode():
        assert table.match(other, 0) is None
        assert table.match(rows, 0) is not None


def test_an_exception_in_a_function_mode_is_not_swallowed():
    class Interrupting(TorchFunctionMode):
        armed = True

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if self.armed:
                self.armed = False
                raise RuntimeError("from a signal handler")
            return function(*args, **(kwargs or {}))

    table, rows = table_of(torch.empty(3, 4)), torch.rand(3, 4)
    with Interrupting(), pytest.raises(RuntimeError, match="signal handler"):
        table.match(rows, 0)


def test_no_operator_is_dispatched():
    seen = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    table, rows, slots = table_of(torch.empty(3, 4)), torch.rand(3, 4), torch.arange(3)
    with Recording():
        table.write(table.match(rows, 0), 0)
        (read,) = table.read(slots, 3)
    assert torch.equal(read, rows)
    assert not seen


def test_a_dropped_output_is_recycled():
    table, slots = table_of(torch.rand(3, 54_321)), torch.arange(3)
    (first,) = table.read(slots, 3)
    address = first.data_ptr()
    (second,) = table.read(slots, 3)
    assert second.data_ptr() != address
    del first
    assert table.read(slots, 3)[0].data_ptr() == address


@pytest.mark.skipif(not hasattr(torch.Tensor, TABLE), reason="the tests above ran without it")
def test_all_of_these_hold_without_the_exchange_table():
    arguments = ["-q", __file__, "-k", "not without_the_exchange_table"]
    program = f"import pytest, torch; torch.Tensor.{TABLE} = None; exit(pytest.main({arguments}))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
