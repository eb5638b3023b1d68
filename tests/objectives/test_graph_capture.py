"""A captured graph gives the bits of eager mode, or falls back to it with a warning."""

import itertools
import math
import random
import time
import warnings
from collections import deque
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from objectives.randomness import seeded_globals
from objectives.support.graph_capture import CapturedFunction, GraphCaptureWarning, captured_function, tracing
from objectives.support.graph_capture.substitutes import (
    FASTER_ON_AVX2,
    FASTER_ON_AVX512,
    FASTER_THAN_MKL,
    use_substitutes,
)

CALLS = 30
SCALE = 2.0
count = 0


def collect_outputs(make, enabled):
    """What `make()` gives for the inputs 1, 2, 3 and so on; the replays; and the warnings."""
    with seeded_globals(np.random.default_rng(0)), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function, captured = make(), CapturedFunction(lambda function, x: {"y": function(x)}, enabled=enabled)
        outputs = [captured([function], torch.tensor([[i, 0.0, i % 3]]))["y"] for i in range(1, CALLS + 1)]
    messages = [str(item.message) for item in caught if item.category is GraphCaptureWarning]
    return [item.tolist() for item in outputs], captured.replay_count, messages


def in_a_list():
    calls = []
    return lambda x: calls.append(0) or x * len(calls)


def in_a_closure_with_a_late_effect():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x * (calls > 25)

    return function


def in_a_global():
    global count
    count = 0

    def function(x):
        global count
        count += 1
        return x * (count > 25)

    return function


def on_the_function():
    def function(x):
        function.calls = getattr(function, "calls", 0) + 1
        return x * (function.calls > 25)

    return function


def on_a_class():
    class Counting:
        calls = 0

        def __call__(self, x):
            type(self).calls += 1
            return x * (self.calls > 25)

    return Counting()


def in_a_default():
    return lambda x, seen=deque(maxlen=2): seen.append(x) or sum(seen)


def in_an_iterator():
    counter = itertools.count()
    return lambda x: x * (next(counter) > 25)


def in_an_array():
    calls = np.zeros(1)
    return lambda x: calls.__iadd__(1)[0] * x


def in_a_tensor_that_is_read():
    calls = torch.zeros(())
    return lambda x: x if calls.add_(1) < 25 else -x


def behind_a_decorator():
    return torch.no_grad()(in_a_list())


def behind_a_cache():
    state = cache(list)
    return lambda x: state().append(0) or x * (len(state()) > 25)


def imported_inside(x):
    import random

    return x * (random.random() < 0.9)


def in_a_users_backward(x):
    class Rounded(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: torch.tensor(gradient.tolist()))

    x = x.clone().requires_grad_()
    return torch.autograd.grad(Rounded.apply(x).square().sum(), x)[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: lambda x: x * x.tolist()[0], "reads a tensor into Python"),
        (lambda: lambda x: x * torch.from_numpy(x.numpy() + 0), "reads a tensor into Python"),
        (lambda: lambda x: x * torch.tensor(np.asarray(x)), "numpy.asarray"),
        (lambda: lambda x: x * x[0].item(), "reads a tensor's value"),
        (lambda: lambda x: x * math.sqrt(x[0]), "reads a tensor's value"),
        (lambda: lambda x: x * torch.tensor([x[0], x[0], x[0]]), "."),
        (lambda: lambda x: x[x > 0].mean(), "depends on values"),
        (lambda: lambda x: x * np.random.rand(), "numpy.random.rand"),  # noqa: NPY002
        (
            lambda: partial(lambda rng, x: x * (rng.random() < 0.9), np.random.default_rng(0)),
            "may not be deterministic",
        ),
        (lambda: partial(lambda rng, x: x * (rng.random() < 0.9), random.Random(0)), "may not be deterministic"),
        (lambda: lambda x: x * (random.random() < 0.9), "random.random"),
        (lambda: partial(lambda module, x: x * (module.random() < 0.9), random), "random.random"),
        (lambda: imported_inside, "random.random"),
        (lambda: lambda x: x * (time.time() > 0), "time.time"),
        (lambda: lambda x: x * torch.rand(3, generator=torch.Generator().manual_seed(1)), "generator's state"),
        (lambda: lambda x: x * torch.rand(3, generator=torch.Generator()), "did not give the same"),
        (lambda: lambda x: torch.fft.rfft(x).abs(), "not dense and real"),
        (lambda: in_a_users_backward, "reads a tensor into Python"),
        (in_a_list, "'calls' keeps changing"),
        (in_a_closure_with_a_late_effect, "'calls' keeps changing"),
        (in_a_global, "'count' keeps changing"),
        (on_the_function, "."),
        (on_a_class, "'Counting' keeps changing"),
        (in_a_default, "keeps changing"),
        (in_an_iterator, "'counter'"),
        (in_an_array, "'calls'"),
        (in_a_tensor_that_is_read, "reads a tensor's value"),
        (behind_a_decorator, "'calls' keeps changing"),
        (behind_a_cache, "'state'"),
    ],
)
def test_what_a_replay_would_miss_runs_in_eager_mode_and_is_named_once(make, reason):
    outputs, replays, (messages,) = collect_outputs(make, True)
    assert (outputs, 0, []) == collect_outputs(make, False)
    assert replays == 0
    assert reason in messages


def counting_in_a_tensor():
    calls = torch.zeros(())
    return lambda x: x * (calls.add_(1) > 25)


def accumulating(x):
    total = torch.tensor(1.0)
    total += x.sum()
    return total


def set_up_on_first_use():
    cached = {}
    return lambda x: x * cached.setdefault("direction", torch.randn(3))


def with_its_own_generator():
    generator = torch.Generator().manual_seed(5)
    return lambda x: x + torch.randn(3, generator=generator)


@dataclass(frozen=True)
class Weighted:
    weight: float

    def __call__(self, x):
        return self.weight * SCALE * np.pi * x.square()


class AnnotatedWeight[T]:
    weight: float = 0.5
    unused: T | np.ndarray

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self.weight * x


class Layers(nn.Module):
    layers: nn.Sequential

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, int(np.prod([2, 2]))), nn.BatchNorm1d(4), nn.Dropout())

    def forward(self, x):
        return self.layers(x[:, None]).detach() + self.layers[1].running_mean


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: x.square(),
        lambda: lambda x: x + torch.randn(3) + torch.rand_like(x)[torch.randperm(3)],
        lambda: lambda x: torch.ones(3).add_(x),
        lambda: accumulating,
        lambda: Weighted(0.5),
        AnnotatedWeight,
        counting_in_a_tensor,
        set_up_on_first_use,
        with_its_own_generator,
        Layers,
    ],
)
def test_what_keeps_its_state_in_tensors_is_replayed(make):
    outputs, replays, messages = collect_outputs(make, True)
    assert outputs == collect_outputs(make, False)[0]
    assert replays >= CALLS - 3
    assert not messages


def test_a_value_that_is_changed_from_outside_applies_at_once(monkeypatch):
    options, layer = SimpleNamespace(shift=[0.0]), nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.fill_(1)
    function, captured = (
        lambda x: SCALE * layer(x) + options.shift[0],
        CapturedFunction(lambda function, x: {"y": function(x)}),
    )

    def five_calls():
        return {captured([function], torch.ones(1, 1))["y"].item() for _ in range(5)}

    assert five_calls() == {2}
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert five_calls() == {3}
    options.shift[0] = 10.0
    assert five_calls() == {13}
    layer.weight.data = torch.full((1, 1), 2.0)
    assert five_calls() == {16}
    layer.register_forward_hook(lambda module, inputs, output: -output)
    assert five_calls() == {4}
    assert captured.replay_count == 5 * 3


def test_inputs_of_other_shapes_and_other_seeds_get_their_own_numbers():
    captured, outer_state = CapturedFunction(lambda x: {"y": x + torch.randn(x.shape)}), torch.get_rng_state()
    for seed in range(10):
        x = torch.ones(1, 1 + seed % 2)
        with seeded_globals(np.random.default_rng(seed)):
            expected = x + torch.randn(x.shape)
        assert torch.equal(captured(x, seeds=[seed])["y"], expected)
    assert captured.replay_count == 6
    assert torch.equal(torch.get_rng_state(), outer_state)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x * x.tolist()[0],
        lambda x: x * np.random.rand(),  # noqa: NPY002
    ],
)
def test_the_warning_names_the_users_line(function):
    (message,) = collect_outputs(lambda: function, True)[2]
    assert f"line {function.__code__.co_firstlineno} of test_graph_capture.py" in message


def test_a_graph_is_checked_again_later(monkeypatch):
    monkeypatch.setattr(captured_function, "CHECK_INTERVAL", 3)
    unwatched = [1.0]
    captured = CapturedFunction(lambda x: {"y": x * unwatched[0]})
    for _ in range(5):
        captured(torch.ones(1))
    unwatched[0] = 2.0
    with pytest.warns(GraphCaptureWarning, match="did not give the same numbers"):
        assert captured(torch.ones(1))["y"] == 2


def test_large_work_is_not_captured_and_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_CPU_TRACE_BYTES", 0)
    assert collect_outputs(Layers, True) == collect_outputs(Layers, False)


def test_a_copy_does_not_replay_the_originals_memory():
    layer, captured = nn.Identity(), CapturedFunction(lambda function, x: {"y": function(x) + 1})
    for _ in range(3):
        captured([layer], torch.ones(1))
    copied = deepcopy(captured)
    assert copied([layer], torch.zeros(1))["y"] == 1
    assert copied.replay_count == captured.replay_count == 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@given(st.integers(1, 300), st.integers(1, 200), st.integers(1, 200))
def test_the_substitutes_give_the_values_and_two_derivatives_of_double_precision(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(rows)
    shapes = (rows + 100, inputs), (outputs, inputs), (outputs,)
    tensors = [torch.randn(shape, generator=generator) / inputs**0.25 for shape in shapes]

    def derivatives(*tensors):
        y = nn.functional.linear(*(item.requires_grad_() for item in tensors)).tanh()
        first = torch.autograd.grad(y.square().sum(), tensors, create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), tensors)

    exact = derivatives(*(item.double() for item in tensors))
    with use_substitutes(FASTER_THAN_MKL):
        for actual, expected in zip(derivatives(*tensors), exact, strict=True):
            assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_a_substitute_serves_plain_calls_and_replays_and_nothing_afterwards():
    substitutes = {"aten::tanh": lambda x, out=None: lambda: torch.add(x, 1, out=out)}
    captured = CapturedFunction(lambda x: {"y": x.tanh()}, substitutes=substitutes)
    assert [captured(torch.full((1,), i + 0.0))["y"].item() for i in range(5)] == [1, 2, 3, 4, 5]
    assert captured.replay_count == 3
    assert torch.zeros(1).tanh() == 0


@pytest.mark.parametrize(("substitutes", "tolerance"), [(FASTER_THAN_MKL, 0), (FASTER_ON_AVX2, 1.5e-7)])
def test_the_substitute_for_elu_agrees_with_double_precision(substitutes, tolerance):
    x = torch.linspace(-30, 5, 40_001, requires_grad=True)
    with use_substitutes(substitutes):
        y = nn.functional.elu(x * 1, inplace=True)
        halved = nn.functional.elu(x * 1, alpha=0.5, inplace=True)
    exact = torch.where(x > 0, x.double(), x.double().expm1())
    assert torch.allclose(y.double(), exact, rtol=1e-6, atol=tolerance)
    assert torch.allclose(torch.autograd.grad(y.sum(), x)[0], x.exp().clamp(max=1), atol=1e-6)
    assert halved[0].item() == pytest.approx(-0.5)


def test_the_substitute_for_asinh_agrees_with_its_logarithmic_form():
    x = torch.linspace(-300, 300, 4001, requires_grad=True)
    with use_substitutes(FASTER_ON_AVX512):
        y = x.asinh()
    hypotenuse = (x.double().square() + 1).sqrt()
    assert torch.allclose(y.double(), (x + hypotenuse).log(), rtol=1e-6, atol=1e-7)
    assert torch.allclose(torch.autograd.grad(y.sum(), x)[0].double(), 1 / hypotenuse, rtol=1e-6)


def test_what_looks_constant_is_made_again_if_it_is_random_or_is_changed_in_place():
    def make():
        return lambda x: torch.zeros(3).add_(x) + torch.rand(3) * torch.arange(3.0).exp() + torch.ones_like(x) / 3

    replayed, replays, messages = collect_outputs(make, True)
    assert (replayed, replays, messages) == (collect_outputs(make, False)[0], CALLS - 2, [])
