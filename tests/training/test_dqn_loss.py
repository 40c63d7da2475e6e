import pytest
import torch
from tensordict import TensorDict
from torch import nn

from relive.training import DQNLoss, HardUpdate, QValueActor, SoftUpdate


def make_loss(**options):
    """Online values are the observation itself; target values are the observation swapped."""
    network = nn.Linear(2, 2, bias=False)
    network.weight.data = torch.eye(2)
    loss = DQNLoss(QValueActor(network), gamma=0.5, **options)
    loss.target_value_network.weight.data = torch.eye(2).flip(0)
    return loss


def make_batch(**extra):
    """A step in mid-episode, a terminated one and a truncated one. Chosen values: 1, 4, 5."""
    following = {
        "observation": torch.tensor([[2.0, 8.0]] * 3),
        "reward": torch.ones(3, 1),
        "terminated": torch.tensor([[False], [True], [False]]),
        "done": torch.tensor([[False], [True], [True]]),
    }
    observation = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    fields = {"observation": observation, "action": torch.tensor([0, 1, 0]), "next": following}
    return TensorDict({**fields, **extra}, batch_size=[3])


@pytest.mark.parametrize(("double", "errors"), [(False, [4, 3, 0]), (True, [1, 3, 3])])
def test_only_termination_stops_the_bootstrap(double, errors):
    batch = make_batch()
    loss = make_loss(double_dqn=double)(batch)["loss"]
    assert batch["td_error"].tolist() == errors
    assert not batch["td_error"].requires_grad
    assert loss.item() == pytest.approx(sum(error**2 for error in errors) / 3)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_the_batch_may_bring_discounts_and_weights(shape):
    batch = make_batch(
        gamma=torch.tensor([0.25, 1.0, 1.0]).reshape(shape),
        priority_weight=torch.tensor([1.0, 0.0, 0.5]).reshape(shape),
    )
    loss = make_loss(loss_function="l1")(batch)["loss"]
    assert batch["td_error"].tolist() == [2, 3, 4]
    assert loss.item() == pytest.approx((2 + 0 + 2) / 3)


def test_gradients_pass_through_the_chosen_value_only():
    loss = make_loss(double_dqn=True, loss_function="l1")
    loss(make_batch())["loss"].backward()
    expected = torch.tensor([[-1.0 + 5.0, -2.0 + 6.0], [3.0, 4.0]]) / 3
    torch.testing.assert_close(loss.value_network.weight.grad, expected)
    assert loss.target_value_network.weight.grad is None


def test_one_hot_actions_are_refused():
    with pytest.raises(ValueError, match="'action' must hold one number a row"):
        make_loss()(make_batch(action=torch.eye(2)[[0, 1, 0]]))


def test_a_hard_update_copies_on_every_nth_step():
    loss = make_loss()
    updater = HardUpdate(loss, value_network_update_interval=2)
    updater.step()
    assert torch.equal(loss.target_value_network.weight, torch.eye(2).flip(0))
    updater.step()
    assert torch.equal(loss.target_value_network.weight, torch.eye(2))


@pytest.mark.parametrize("rate", [{"tau": 0.25}, {"eps": 0.75}])
def test_a_soft_update_moves_part_of_the_way(rate):
    loss = make_loss()
    SoftUpdate(loss, **rate).step()
    assert loss.target_value_network.weight.tolist() == [[0.25, 0.75], [0.75, 0.25]]


def test_updaters_refuse_what_they_cannot_do():
    with pytest.raises(ValueError, match="exactly one of eps and tau"):
        SoftUpdate(make_loss())
    with pytest.raises(ValueError, match="no target network"):
        HardUpdate(nn.Linear(1, 1))


def test_a_hard_update_keeps_its_count_across_a_save():
    loss = make_loss()
    updater, resumed = (HardUpdate(loss, value_network_update_interval=2) for _ in range(2))
    updater.step()
    resumed.load_state_dict(updater.state_dict())
    resumed.step()
    assert torch.equal(loss.target_value_network.weight, torch.eye(2))
