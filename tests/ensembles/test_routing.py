"""Every setting of an ensemble's parts has its effect, and no value changes on the way."""

import copy

import pytest
import torch
from helpers import assert_distributed, assert_same, priorities_of, seeded
from tensordict import TensorDict

import relive
from relive import LazyTensorStorage, ListStorage, ReplayBufferEnsemble


def holding(data=None, kind=relive.TensorDictReplayBuffer, storage=LazyTensorStorage, **options):
    buffer = kind(storage=storage(9), **options)
    if data is not None:
        buffer.extend(data)
    return buffer


def two(**options):
    return ReplayBufferEnsemble(*(holding({"a": torch.tensor([n])}) for n in (0, 1)), **options)


def test_setting_how_members_are_drawn_ends_sample_from_all():
    ensemble = two(sample_from_all=True)
    ensemble.sampler.p = [0, 1]
    assert ensemble.sample(2)["a"].tolist() == [[1], [1]]
    ensemble = two(sample_from_all=True)
    ensemble.sampler.num_buffer_sampled = 400
    assert_distributed(ensemble.sample(400)["a"], [1, 1])
    with pytest.raises(ValueError, match="num_buffer_sampled"):
        ensemble.sampler.num_buffer_sampled = 0


def test_sample_from_all_can_be_set_and_unset():
    ensemble = two(p=[0, 1], num_buffer_sampled=4)
    ensemble.sampler.sample_from_all = True
    (loaded := two()).load_state_dict(ensemble.state_dict())
    for each in (ensemble, loaded, ensemble[:], copy.deepcopy(ensemble)):
        assert each.sample(4)["a"].tolist() == [[0, 0], [1, 1]]
    ensemble.sampler.sample_from_all = False
    assert ensemble.sample(4)["a"].tolist() == [[1]] * 4


def test_weights_keep_their_precision_and_part_of_a_sampler_its_generator():
    assert two(p=[1e-60, 3e-60]).sampler.p.tolist() == pytest.approx([0.25, 0.75])
    ensembles = [two(generator=seeded(), num_buffer_sampled=64) for _ in range(2)]
    assert_same(*(each.sampler[:].sample(each.storage, 64)[0] for each in ensembles))


@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: {"a": (v,)}, lambda v: TensorDict({"n": {"a": v}}, [1])]
)
@pytest.mark.parametrize("number", [3, 2**24 + 1])
def test_stacking_unlike_dtypes_changes_no_value(wrap, number):
    members = (holding(wrap(torch.tensor([v])), relive.ReplayBuffer) for v in (number, 0.5))
    batch = ReplayBufferEnsemble(*members, sample_from_all=True).sample(2)
    batch = batch["a"][0] if isinstance(batch, dict) else batch
    values = batch["n", "a"] if isinstance(batch, TensorDict) else batch
    assert values.tolist() == [[number], [0.5]]


def test_the_names_of_sub_batches_are_kept():
    def named(batch):
        return batch.refine_names("step")

    members = (holding({"a": torch.ones(2)}, transform=named) for _ in range(2))
    assert ReplayBufferEnsemble(*members).sample(4).names == [None, "step"]


def test_halves_are_stacked_under_autocast():
    ensemble = ReplayBufferEnsemble(*(holding({"a": torch.ones(2).half()}) for _ in range(2)))
    with torch.autocast("cpu"):
        assert ensemble.sample(4)["a"].dtype == torch.float16
        assert torch.is_autocast_enabled("cpu")


def test_a_routed_record_of_python_numbers_is_stored_as_its_member_would():
    first = {"to": torch.tensor([0]), "a": torch.zeros(1).double(), "b": torch.zeros(1, 2).long()}
    ensemble = ReplayBufferEnsemble(holding(first), holding(), routing_key="to")
    for number in (0, 1):
        ensemble.add({"to": number, "a": 0.1, "b": [2.0**24 + 1, 0.0]})
    assert (ensemble[0][1]["a"].item(), ensemble[0][1]["b"].tolist()) == (0.1, [2**24 + 1, 0])
    assert ensemble[1]["a"].dtype == torch.float32
    with pytest.raises(ValueError, match="cannot represent"):
        ensemble.add({"to": 1, "a": 1e300, "b": [0.0, 0.0]})


def test_a_plain_members_reduction_applies_and_its_limits_are_told():
    sampler = relive.PrioritizedSampler(9, 1, 1, reduction="min")
    member = holding(TensorDict({"a": torch.ones(1)}, [1]), relive.ReplayBuffer, sampler=sampler)
    ensemble = ReplayBufferEnsemble(member, routing_dim=0)
    batch = ensemble.sample(1).set("td_error", torch.tensor([[[2.0, 5.0]]]))
    ensemble.update_tensordict_priority(batch)
    assert priorities_of(member) == [2]
    with pytest.raises(NotImplementedError, match="TensorDict buffers"):
        ensemble.extend(batch.exclude("index"), update_priority=True)
    assert len(member) == 1


@pytest.mark.parametrize("storage", [LazyTensorStorage, ListStorage])
def test_end_streams_ends_the_agents_that_are_still_going(storage):
    flags = torch.tensor([[[True], [False], [False]]])
    following = {"done": flags, "terminated": flags.clone(), "truncated": flags & False}
    ensemble = ReplayBufferEnsemble(holding(TensorDict({"next": following}, [1]), storage=storage))
    ensemble.end_streams()
    following = ensemble[0][0]["next"]
    assert following["done"].all()
    assert torch.equal(following["terminated"], flags[0])
    assert torch.equal(following["truncated"], ~flags[0])
    with pytest.warns(UserWarning, match="no key 'timeout'"):
        ensemble.end_streams(truncated_key="timeout")


def test_the_default_device_does_not_reach_routing():
    def member():
        writer = relive.TensorDictRoundRobinWriter(track_generations=True)
        return holding(writer=writer, sampler=relive.PrioritizedSampler(9, 1, 1))

    def run(device):
        ensemble = ReplayBufferEnsemble(member(), member(), routing_dim=0, generator=seeded())
        data = TensorDict({"a": torch.ones(2, 1), "next": {"done": torch.zeros(2, 1) > 0}}, [2, 1])
        patch = {"a": torch.full((2,), 7.0)}
        with torch.device(device):
            index = ensemble.extend(data)
            ensemble.update_priority(index, [2.0, 3.0])
            ensemble.update_if_present(
                index=index, generation=index["index_generation"], patch=patch
            )
            ensemble.end_streams()
            ensemble.routing_key, ensemble.routing_dim = "to", None
            ensemble.add({"to": 1, "a": 0.5, "next": {"done": False}})
            drawn = []
            for p in ([1, 2], "sampleable"):
                ensemble.sampler.p = p
                drawn.append(ensemble.sampler.sample(ensemble.storage, 4)[0])
        return drawn, [
            (each[:].clone(), priorities_of(each)) for each in (ensemble[0], ensemble[1])
        ]

    assert_same(run("meta"), run("cpu"))


@pytest.mark.parametrize("storage", [LazyTensorStorage, ListStorage])
def test_the_names_of_records_dimensions_are_kept(storage):
    data = TensorDict({"a": torch.ones(2, 3), "n": {"b": torch.ones(2, 3)}}, [2, 3])
    members = (holding(data.refine_names(None, "time"), storage=storage) for _ in range(2))
    batch = ReplayBufferEnsemble(*members).sample(4)
    assert batch.names == batch["n"].names == [None, None, "time"]
