"""What a state dict holds comes back as it was."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    TensorDict,
    TensorDictBase,
    TensorDictParams,
    is_tensorclass,
    tensorclass,
)
from torch.ao.quantization import MinMaxObserver

import relive

Pair = namedtuple("Pair", "left right")
Colour = enum.IntEnum("Colour", "RED", module=__name__)


class Marked(torch.Tensor):
    pass


class Table(TensorDict):
    pass


@tensorclass
class Step:
    observation: torch.Tensor
    note: str
    absent: torch.Tensor = None


class Holder:
    def __init__(self, value=None):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def with_attributes(value, **attributes):
    vars(value).update(attributes)
    return value


def named(*names):
    shape = [2] * len(names)
    return TensorDict({"a": torch.ones(shape), "text": "hi"}, shape, names=list(names))


def portrait(value):
    """Everything about a value that must last, as plain data."""
    if isinstance(value, torch.Tensor):
        dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
        public = {key: item for key, item in vars(value).items() if key[0] != "_"}
        details = value.dtype, value.layout, value.shape, value.requires_grad, public
        return type(value), details, dense.tolist()
    if isinstance(value, NonTensorData):
        return type(value), value.batch_size, value.names, portrait(value.data)
    if isinstance(value, LazyStackedTensorDict):
        return type(value), value.names, value.stack_dim, portrait(value.tensordicts)
    if isinstance(value, TensorDictBase) or is_tensorclass(value):
        parts = getattr(value, "_non_tensordict", {}), dict(value.items())
        return type(value), value.batch_size, value.names, value.device, portrait(parts)
    if isinstance(value, dict):
        extra = getattr(value, "__dict__", None), getattr(value, "default_factory", None)
        return type(value), portrait(list(value.items())), extra
    if isinstance(value, list | tuple | deque):
        return type(value), [*map(portrait, value)], getattr(value, "maxlen", None)
    return type(value), repr(value), getattr(value, "dtype", None)


PLAIN = {
    "ordered": lambda: with_attributes(OrderedDict(b=1, a=2), _metadata={"": {"version": 2}}),
    "counter": lambda: Counter([3, 3, 9]),
    "defaultdict": lambda: defaultdict(list, a=[1]),
    "deque": lambda: deque([1.5, 2.5], maxlen=9),
    "keys": lambda: {1: 0, "1": 0, None: 0, (1, "a"): 0, 2.5: 0, b"k": 0, frozenset([1]): 0},
    "tuples": lambda: [(), Pair(1, {2}), torch.Size([2]), tuple(range(100))],
    "numbers": lambda: [-0.0, float("nan"), 2**70, True, 1.0, complex(-0.0, 1)],
    "numpy": lambda: [np.float64(1), np.float16(2), np.bool_(1), np.array(3), np.ones((0, 2))],
    "times": lambda: [np.datetime64("2020-01-01"), np.array([3], "timedelta64[ms]")],
    "settings": lambda: [torch.bfloat16, torch.device("cuda:3"), torch.device("cpu")],
    "grad": lambda: [torch.ones(size, requires_grad=True) for size in (2, 30_000)],
    "parameters": lambda: [torch.nn.Parameter(torch.ones(2), grad) for grad in (True, False)],
    "names": lambda: named("env", None, "time"),
    "inner names": lambda: TensorDict({"agents": named(None, "agent")}, [2]),
    "all names": lambda: TensorDict({"agents": named("env", "agent")}, [2], names=["env"]),
    "stack names": lambda: LazyStackedTensorDict(named("time"), named("time"), stack_dim_name="n"),
    "tensorclass": lambda: Step(torch.ones(2), "note", batch_size=[2], names=["time"]),
    "tensorclass in one": lambda: TensorDict(step=Step(torch.ones(2), "note")),
    "stacked tensorclass": lambda: torch.stack([Step(torch.ones(2), note) for note in "ab"]),
}
PICKLED = {
    "enum": lambda: Colour.RED,
    "factory": lambda: defaultdict(Counter, a=Counter("a")),
    "sparse": lambda: torch.eye(3).to_sparse(),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(3), 0.5, 1, torch.qint8),
    "masked": lambda: np.ma.array([1, 2], mask=[0, 1]),
    "structured": lambda: np.zeros(2, [("a", "i4")]),
}
SUBCLASSED = {
    "subclass": lambda: torch.ones(2).as_subclass(Marked),
    "attribute": lambda: with_attributes(torch.ones(2), unit="m"),
    "tensordict subclass": lambda: Table(a=torch.ones(1)),
    "params": lambda: TensorDictParams(TensorDict(a=torch.ones(1))),
}


def round_trip(saved, loaded, folder, **options):
    relive.CheckpointGroup({"m": saved}).dumps(folder, **options)
    relive.CheckpointGroup({"m": loaded}).loads(folder, **options)
    return loaded


@pytest.mark.parametrize("name", PLAIN)
def test_without_pickle(name, tmp_path):
    loaded = round_trip(Holder(PLAIN[name]()), Holder(), tmp_path, allow_pickle=False)
    assert portrait(loaded.value) == portrait(PLAIN[name]())


@pytest.mark.parametrize("name", SUBCLASSED)
def test_a_subclass_is_pickled_or_keeps_its_values_with_a_warning(name, tmp_path):
    make = SUBCLASSED[name]
    with pytest.warns(UserWarning, match="only the values"):
        loaded = round_trip(Holder(make()), Holder(), tmp_path).value
    assert type(loaded) in (torch.Tensor, TensorDict)
    assert (loaded == 1).all()
    loaded = round_trip(Holder(make()), Holder(), tmp_path, allow_pickle=True).value
    assert portrait(loaded) == portrait(make())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PICKLED)
def test_the_rest_is_pickled_or_refused(name, tmp_path):
    with pytest.raises(TypeError, match="needs allow_pickle=True"):
        round_trip(Holder(PICKLED[name]()), Holder(), tmp_path, allow_pickle=False)
    loaded = round_trip(Holder(PICKLED[name]()), Holder(), tmp_path, allow_pickle=True)
    assert portrait(loaded.value) == portrait(PICKLED[name]())


def test_equal_tensors_come_back_apart(tmp_path):
    values = round_trip(Holder([torch.zeros(2000) for _ in range(60)]), Holder(), tmp_path).value
    assert len({tensor.data_ptr() for tensor in values}) == 60


def test_metadata_reaches_those_who_read_it(tmp_path):
    data = TensorDict(inner=TensorDict(b=torch.ones(3)))
    assert round_trip(data, data * 0, tmp_path / "data")["inner", "b"].tolist() == [1, 1, 1]
    buffer = relive.ReplayBuffer(transform=MinMaxObserver(eps=0.5))
    buffer.dumps(tmp_path / "buffer")
    assert relive.load(tmp_path / "buffer", transform=MinMaxObserver()).transform[0].eps == 0.5
