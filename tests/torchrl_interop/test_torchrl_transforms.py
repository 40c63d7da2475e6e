"""TorchRL's transforms and TensorDict modules in a buffer: on dicts, and in eval mode."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import data, envs
from torchrl.objectives.value import GAE

import relive

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl", "ignore::DeprecationWarning")
buffers = pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])


def norm():
    """Stores (o - 1) / 2."""
    keys = {"in_keys": ["o"], "in_keys_inv": ["o"], "out_keys_inv": ["o"]}
    return envs.ObservationNorm(1.0, 2.0, **keys)


@buffers
@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: relive.Compose(relive.Compose(t))])
def test_dicts_are_written_through_a_transform(kind, any_storage, wrap):
    buffer = kind(storage=any_storage(9), transform=wrap(norm()))
    given = {"o": torch.full((2, 1), 3.0), "more": {"n": np.arange(2)[::-1]}}
    assert buffer.extend(given).tolist() == [0, 1]
    assert buffer.add({"o": [5.0], "more": {"n": 2}}) == 2
    buffer.extend([{"o": np.full(1, o, np.float32), "more": {"n": 3}} for o in (7, 9)])
    assert [float(record["o"]) for record in buffer.storage] == [1, 1, 2, 3, 4]
    buffer[0] = {"o": torch.tensor([11.0])}
    buffer[1:3] = {"o": torch.tensor([[13.0], [15]])}
    buffer[torch.tensor([4, 3])] = [{"o": [19.0]}, {"o": [17.0]}]
    assert [float(record["o"]) for record in buffer.storage] == [5, 6, 7, 8, 9]
    assert buffer[:]["o"][:, 0].tolist() == [11, 13, 15, 17, 19]
    assert buffer[:]["more"]["n"].tolist() == [1, 0, 2, 3, 3]
    assert buffer.sample(4).batch_size == (4,)
    assert given["o"].tolist() == [[3], [3]]


@buffers
def test_dicts_keep_their_lanes_and_steps_for_a_transform(kind):
    to_go = envs.Reward2GoTransform(gamma=1.0, in_keys=[("next", "reward")], out_keys=["to_go"])
    buffer = kind(storage=relive.LazyTensorStorage(12, ndim=2), transform=to_go)
    done = (torch.arange(3) == 2).expand(2, 3)[..., None]
    buffer.extend({"next": {"reward": torch.ones(2, 3, 1), "done": done, "terminated": done}})
    assert buffer[:]["to_go"][..., 0].tolist() == [[3, 2, 1]] * 2


def test_a_transform_reads_dicts_that_were_stored_before_it_came(any_storage):
    buffer = relive.ReplayBuffer(storage=any_storage(3))
    buffer.extend({"o": torch.ones(2, 1)})
    buffer.append_transform(norm())
    assert buffer.sample(2)["o"].tolist() == [[3], [3]]
    assert type(buffer[0]) is dict


def test_other_functions_still_get_dicts():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(3), transform=norm())
    buffer.append_transform(lambda d: {"o": [float(len(d.pop("text")))]}, invert=True)
    buffer.add({"text": "seven.."})
    assert buffer.storage[0]["o"] == 3


def test_a_step_that_a_transform_holds_back_is_not_stored():
    class Waiting(envs.Transform):
        def inv(self, record):
            return None

    buffer = relive.ReplayBuffer(transform=Waiting())
    assert buffer.add({"o": 1.0}) is None
    assert len(buffer) == 0


def test_entries_of_unlike_lengths_are_refused():
    buffer = relive.ReplayBuffer(transform=norm())
    with pytest.raises(ValueError, match=r"'o': \[2\], 'p': \[3\]"):
        buffer.extend({"o": torch.ones(2), "p": torch.ones(3)})


@pytest.mark.parametrize("make", [norm, lambda: TensorDictModule(torch.nn.Dropout(), ["o"], ["o"])])
@pytest.mark.parametrize(
    "give",
    [
        lambda buffer, t: buffer(transform=t),
        lambda buffer, t: buffer(transform_factory=lambda: t).transform,
        lambda buffer, t: buffer().append_transform(t),
        lambda buffer, t: buffer().append_transform(t, invert=True),
        lambda buffer, t: buffer().insert_transform(0, t),
        lambda buffer, t: buffer().transform.append(t),
        lambda buffer, t: buffer(transform=t).transform.train(),
        lambda buffer, t: (b := buffer(transform=t), t.train(), b.append_transform(norm())),
    ],
)
def test_modules_are_in_the_mode_that_torchrl_leaves_them_in(make, give):
    ours, theirs = make(), make()
    give(relive.ReplayBuffer, ours)
    give(data.ReplayBuffer, theirs)
    assert ours.training == theirs.training


def test_a_chain_is_put_in_eval_mode_by_the_buffer_that_takes_it():
    dropout = torch.nn.Dropout()
    chain = relive.Compose(relive.Compose(dropout))
    assert dropout.training
    buffer = relive.ReplayBuffer(transform=chain)
    buffer.extend(torch.ones(4, 50))
    assert buffer.sample(4).unique().tolist() == [1]


def episodes_of_agents():
    shape = (3, 6, 2)
    done = (torch.arange(6) == 5)[:, None, None].expand(*shape, 1).clone()
    zeros = torch.zeros(*shape, 1)
    after = {"reward": zeros + 1, "done": done, "terminated": done, "state_value": zeros}
    return TensorDict({"state_value": zeros, "next": after}, shape, names=["env", "time", "agent"])


def test_advantages_run_along_the_dimension_named_time(any_storage):
    buffer = relive.TensorDictReplayBuffer(storage=any_storage(4))
    buffer.extend(episodes_of_agents())
    batch = GAE(gamma=1.0, lmbda=1.0, value_network=None)(buffer.sample(2))
    assert batch["advantage"][0, :, 0, 0].tolist() == pytest.approx([6, 5, 4, 3, 2, 1], abs=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.LazyTensorStorage(9),
        lambda lib: lib.LazyTensorStorage(30, ndim=2),
        lambda lib: lib.TensorStorage(episodes_of_agents()),
        lambda lib: lib.ListStorage(9),
        lambda lib: lib.LazyStackStorage(9),
    ],
)
def test_dimensions_have_the_names_that_torchrl_gives_them(make):
    names = []
    for lib in (relive, data):
        buffer = lib.ReplayBuffer(storage=make(lib))
        buffer.extend(episodes_of_agents())
        batches = buffer.sample(2), buffer[:], buffer[torch.tensor([0, 1])], buffer.storage[0]
        names.append([(batch.names, batch["next"].names) for batch in batches])
    assert names[0] == names[1]
