import math

import pytest
import torch
from torch import tensor

from objectives import losses
from objectives.model import Batch
from objectives.settings import LossSettings
from objectives.support.errors import InputError
from objectives.table import COST, NAMED, Loss, Objective, find_objective
from objectives.unroll import score


def test_each_loss_on_written_out_values():
    assert losses.cost(tensor([[1.0, 2.0]]), tensor([[4.0, 2.0]])).tolist() == [[9, 0]]
    assert losses.value(tensor([[[1.0]], [[5.0]]]), tensor([[2.0]])).tolist() == [[10]]
    assert losses.consistency(tensor([[[1.0, 3.0]]]), tensor([[[0.0, 0.0]]])).tolist() == [[5]]
    assert losses.reconstruction(tensor([[[2.0, 0.0]]]), tensor([[[0.0, 4.0]]])).tolist() == [[10]]
    assert losses.inverse(tensor([[[1.0]], [[3.0]]]), tensor([[1.0]])).tolist() == [[0], [4]]
    ended = losses.end(tensor([[0.0, math.log(3), 200.0]]), tensor([[1.0, 0.0, 0.0]]))
    assert ended[0].tolist() == pytest.approx([math.log(2), math.log(4), 200])


@pytest.mark.parametrize("loss", [losses.cost, losses.consistency, losses.reconstruction])
def test_a_trailing_axis_does_not_broadcast(loss):
    with pytest.raises(ValueError, match="differ in shape"):
        loss(torch.zeros(3, 3, 1), torch.zeros(3, 3))


class Doubler:
    """z = o, z' = 2z + a, and every head returns z."""

    encode = encode_target = decode = staticmethod(lambda x, t: x)
    step = staticmethod(lambda z, a, t: 2 * z + a)
    cost = staticmethod(lambda z, a, t: z[..., 0])
    values = staticmethod(lambda z, a, t: z[None, ..., 0])


def batch_with(mask):
    ones = torch.ones(4, 1, 1)
    return Batch(
        inputs=ones,
        observations=0 * ones,
        actions=ones[:3],
        costs=torch.zeros(3, 1),
        step_costs=torch.zeros(3, 1),
        discount=1.0,
        value_targets=torch.ones(3, 1),
        inverse_inputs=ones[1:],
        start=tensor([0]),
        mask=tensor(mask)[:, None],
        weights=tensor([10.0]),
    )


def test_steps_are_unrolled_discounted_and_weighted():
    scores = score(NAMED["recon"], Doubler(), batch_with([True] * 4), LossSettings())  # z = 1, 3, 7, 15
    expected = {
        "cost": 1 + 9 / 2 + 49 / 4,
        "value": 0 + 4 / 2 + 36 / 4,
        "consistency": 4 + 36 / 2 + 196 / 4,
        "reconstruction": 1 + 9 / 2 + 49 / 4 + 225 / 8,
    }
    assert {name: term.item() for name, term in scores.terms.items()} == expected
    assert scores.total.item() == pytest.approx(10 * (0.5 * 17.75 + 0.1 * 11 + 2 * 71 + 0.25 * 45.875))


def test_nothing_past_the_end_of_an_episode_is_scored():
    terms = score(NAMED["recon"], Doubler(), batch_with([True, True, False, False]), LossSettings()).terms
    assert [term.item() for term in terms.values()] == [1, 0, 4, 1 + 9 / 2]


def test_a_users_loss_of_the_wrong_shape_is_named():
    objective = Objective((*COST, Loss("mine", lambda unroll: unroll.latents)))
    with pytest.raises(ValueError, match="'mine' returned shape"):
        score(objective, Doubler(), batch_with([True] * 4), LossSettings())


@pytest.mark.parametrize(
    ("name", "message"),
    [("reccon", "Did you mean 'recon'"), ("nowhere:thing", "No module named"), ("math:pi", "is a float")],
)
def test_an_objective_that_cannot_be_found_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        find_objective(name)


def test_the_table_of_objectives_loads_without_torch(python):
    assert python("-c", "import sys, objectives.table; print('torch' in sys.modules)").stdout == "False\n"


def test_bisimulation_on_written_out_values():
    latents = tensor([[[0.0, 0], [1, 2]], [[0, 0], [2, 0]]], requires_grad=True)  # 3 apart, and then 2
    near, far = (losses.bisimulation(latents, tensor([[0.0, cost]]), 0.5) for cost in (1.5, 6))
    assert (near.tolist(), far.tolist()) == ([[0.5**2 / 2] * 2], [[4 - 0.5] * 2])
    assert not torch.autograd.grad(near.sum(), latents)[0][1].any()


def test_contrastive_on_written_out_values():
    predicted, target = tensor([[[2.0, 0], [1, 1]]]), tensor([[[3.0, 0], [0, 5]]])
    assert losses.contrastive(predicted, target, 0.5)[0].tolist() == pytest.approx(
        [math.log(1 + math.e**-2), math.log(2)]
    )


def test_spread_on_written_out_values():
    latents = tensor([[[-2.0, -0.5], [0, 0], [2, 0.5]]])  # deviations 2 and 0.5, covariance 1
    assert losses.spread(latents).item() == pytest.approx((0 + 0.5) / 2 + 2 * 1 / 2, abs=1e-3)


@pytest.mark.parametrize("scale", [1, 30])
def test_the_bottleneck_on_written_out_values_whatever_the_latents_scale(scale):
    latents = scale * tensor([[[1.0, 3], [1, -3], [-1, 3], [-1, -3]]])  # variances 1 and 9, so the floor is 0.5
    surprises = latents * tensor([0.5, 0])
    assert losses.bottleneck(latents, surprises, 0.1).item() == pytest.approx(math.log(1 + 0.25 / 0.015) / 2, rel=1e-5)


@pytest.mark.parametrize("shape", [(), (3,), (3, 1)])
def test_a_term_of_the_whole_batch_needs_no_sample_axis(shape):
    objective = Objective((Loss("whole", lambda unroll: torch.full(shape, 2.0)),))
    term = score(objective, Doubler(), batch_with([True] * 4), LossSettings()).terms["whole"]
    assert term.tolist() == [2 * (1 + 1 / 2 + 1 / 4) if shape else 2]
