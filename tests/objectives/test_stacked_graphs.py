"""A graph replays for a stack of runs what each would compute alone, or refuses the stack."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from objectives.randomness import seeded_globals
from objectives.settings import LossSettings
from objectives.stack_key import get_stack_key
from objectives.support.errors import StackingError
from objectives.support.graph_capture import CapturedFunction, batching, graph, tracing
from objectives.support.graph_capture.substitutes import FASTER_THAN_MKL
from objectives.table import COST, NAMED, Loss, Objective, find_objective

pytestmark = pytest.mark.filterwarnings("error")
CALL_COUNT = 5


def compute_many_kernels(layer, x):
    """Kernels whose vectorised body rounds differently from their scalar remainder, reductions and indexing."""
    layer.zero_grad()
    y = layer(x)
    positive = y.abs() + 0.1
    terms = [
        *(functional.elu(y), y.sigmoid(), functional.softplus(y), functional.gelu(y), y.tanh(), positive**0.3),
        *(torch.atan2(y, y.flip(0) + 1), y.softmax(0), y.softmax(1), y.cumsum(0), y.sum(0), y.mean(1), y.var()),
        *(y.sum().tanh(), y.amin(0), y.topk(1).values, y[1:, 0], y[y[:, 0].argsort()], y * y.double().mean()),
        *(functional.layer_norm(y, y.shape[1:]), y.index_select(0, torch.arange(2)), torch.cat([y, x], 1)),
        *(
            y.exp(),
            y.cos(),
            y.erf(),
            y.asinh(),
            positive.log(),
            positive.rsqrt(),
            positive.sqrt(),
            2**y,
            y.relu(),
            y.sgn() * y,
        ),
        *(y.addcmul(y, y[0]), y.lerp(y[0], 0.3), y.lerp(y[0], y[0, 0]), y.add(y[0], alpha=0.3), y % 0.3, 1 / (y + 9)),
    ]
    loss = sum(term.sin().mean() for term in terms)
    loss.backward()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(parameter.grad, alpha=-1e-3)
    return {str(index): term.detach() for index, term in enumerate(terms)}


def run_stack(function, seeds, shape=(3, 2), make_layer=None, **options):
    layers, captured = [], CapturedFunction(function, **options)
    for seed in seeds:
        with seeded_globals(np.random.default_rng(seed)):
            layers.append(make_layer() if make_layer else nn.Linear(shape[1], shape[1] + 1))
    inputs = torch.stack(
        [torch.randn(CALL_COUNT, *shape, generator=torch.Generator().manual_seed(s)) for s in seeds], 1
    )
    outputs = [captured(layers, x, seeds=[10 * seed + call for seed in seeds]) for call, x in enumerate(inputs)]
    results = [
        ([{name: value[run] for name, value in output.items()} for output in outputs], layer.state_dict())
        for run, layer in enumerate(layers)
    ]
    return results, captured.replay_count


def assert_stack_equals_eager_runs(function, run_count, tolerance=0, **options):
    actual, replay_count = run_stack(function, range(run_count), **options)
    expected = [run_stack(function, [seed], enabled=False, **options)[0][0] for seed in range(run_count)]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    return replay_count


@settings(max_examples=5)
@given(st.integers(2, 5), st.integers(2, 40), st.integers(1, 40))
def test_each_run_in_a_stack_gets_the_bits_of_eager_mode(run_count, row_count, column_count):
    assert assert_stack_equals_eager_runs(compute_many_kernels, run_count, shape=(row_count, column_count)) == 3


def test_substitutes_give_a_stack_the_bits_that_they_give_a_single_run():
    assert assert_stack_equals_eager_runs(compute_many_kernels, 3, shape=(9, 7), substitutes=FASTER_THAN_MKL) == 3


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_batched_kernels_of_a_gpu_agree_with_eager_mode(gpu_batching):
    assert assert_stack_equals_eager_runs(compute_many_kernels, 3, tolerance=1e-4, shape=(9, 7)) == 3


def test_random_draws_and_batch_statistics_belong_to_each_run():
    def make_layer():
        return nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Dropout())

    def compute(layer, x):
        return {"y": layer(x).detach()[torch.randperm(3)] + torch.randn(5)}

    assert assert_stack_equals_eager_runs(compute, 3, make_layer=make_layer) == 3


def test_work_that_is_too_large_for_a_graph_still_shares_a_stack(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_CPU_TRACE_BYTES", 0)
    assert assert_stack_equals_eager_runs(compute_many_kernels, 2) == 0


def make_counter():
    calls = []
    return lambda x: calls.append(0) or x


def make_shared_total():
    total = torch.zeros(())
    return lambda x: x * total.add_(1)


@pytest.mark.parametrize(
    ("make_functions", "reason"),
    [
        (lambda: [lambda x: x * x[0].item()] * 2, "reads a tensor's value"),
        (lambda: [lambda x: x * np.random.rand()] * 2, "numpy.random.rand"),  # noqa: NPY002
        (lambda: [make_counter()] * 2, "changes the Python value 'calls'"),
        (lambda: [make_shared_total()] * 2, "no module of the run holds"),
        (lambda: [partial(torch.mul, other=factor) for factor in (1, 1, 2, 1)], "did not give the same numbers"),
        (lambda: [nn.Linear(1, 1), nn.Linear(1, 2)], "differ in number or shape"),
    ],
)
def test_runs_that_one_graph_cannot_serve_are_refused(make_functions, reason):
    functions, captured = make_functions(), CapturedFunction(lambda function, x: {"y": function(x)})
    with pytest.raises(StackingError, match=reason):
        for _ in range(2):
            captured(functions, torch.ones(len(functions), 1))


def test_a_wrong_batched_kernel_is_noticed_where_results_need_not_be_exact(gpu_batching, monkeypatch):
    batch_product = batching.Batcher._batch_product

    def drop_bias(batcher, kernel):
        if batched := batch_product(batcher, kernel):
            batched.options = {"beta": 0.9}
        return batched

    monkeypatch.setattr(batching.Batcher, "_batch_product", drop_bias)
    with pytest.raises(StackingError, match="did not give the same numbers"):
        run_stack(lambda layer, x: {"y": layer(x).detach()}, range(2))


def test_a_diverged_run_is_no_mismatch():
    nan = torch.full((2,), torch.nan)
    assert not graph._measure_error(nan, nan, 0) > 0
    assert graph._measure_error(nan, torch.ones(2), 0) > 1


def define_objective(weight=1.0, power=2):
    return Objective((*COST, Loss("own", lambda unroll: unroll.latents.abs().pow(power).mean(-1), weight)))


def define_objective_with_inner_weight(weight=1.0):
    return Objective((*COST, Loss("own", lambda unroll: weight * unroll.latents.square().mean(-1))))


@pytest.mark.parametrize(
    ("first", "second", "overrides", "expected"),
    [
        (NAMED["recon"], NAMED["recon"], {"recon_weight": 3.0}, True),
        (NAMED["recon"], NAMED["recon"], {"rho": 0.1}, False),
        (NAMED["recon"], NAMED["recon-only"], {}, False),
        (find_objective("contrastive"), find_objective("contrastive(weight=2)"), {}, True),
        (find_objective("contrastive"), find_objective("contrastive(temperature=2)"), {}, False),
        (define_objective(), define_objective(weight=2), {}, True),
        (define_objective(), define_objective(power=3), {}, False),
        (define_objective_with_inner_weight(), define_objective_with_inner_weight(2.0), {}, False),
    ],
)
def test_objectives_share_a_stack_key_if_only_their_weights_differ(first, second, overrides, expected):
    keys = {get_stack_key(first, LossSettings()), get_stack_key(second, LossSettings(**overrides))}
    assert (len(keys) == 1) == expected
