"""When a graph may stand in for its function."""

import logging
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from objectives.randomness import seeded_globals
from objectives.support.errors import StackingError
from objectives.support.graph_capture.graph import Graph
from objectives.support.graph_capture.kernels import get_storage_id
from objectives.support.graph_capture.python_state import PythonState
from objectives.support.graph_capture.stacked_memory import requires_exact_results, stack_tensors
from objectives.support.graph_capture.substitutes import Substitutes, use_full_precision, use_substitutes
from objectives.support.graph_capture.tracing import CaptureError, Outputs, trace_function

CHECK_INTERVAL = 1000
"""Replays between two comparisons with eager mode."""
_MAX_STATE_CHANGES = 20
"""How often the Python state may change before capturing again is no longer worth its time."""
_MAX_INEXACT_MISMATCHES = 3
"""Consecutive ones, where results need not be exact: rounding can break a tie, such as between two values."""
_MAX_SIGNATURES = 8
Arguments = Sequence[Sequence[Any] | Tensor]


class GraphCaptureWarning(UserWarning):
    """A function runs in eager mode, which is slower."""


class CapturedFunction:
    """A function of one run, called for a stack of runs, and replayed from a graph wherever that gives its results.

    Each argument of a call holds one item for each run: it is a tensor with a leading axis, or a sequence of
    objects, such as models and optimisers. Tensors may differ from call to call. The objects' own tensors may be
    mutated in place, and the code and Python values that they reach are watched, so those need not be trusted.
    Whatever the function reaches in another way must stay as it is.

    If a graph cannot stand in for it, a single run falls back to eager mode with a `GraphCaptureWarning`. Several
    runs raise `StackingError`, since they might share Python state.

    Args:
        function: Takes the items of one run, and returns a dictionary of tensors.
        device: Where it computes.
        enabled: If false, the function always runs in eager mode.
        substitutes: CPU kernels that replace torch's own, in eager mode too.
        discontinuous_outputs: Those that rounding can change entirely, such as the result of an argmax. On a GPU,
            whose batched kernels round differently, they are not compared with eager mode.
    """

    def __init__(
        self,
        function: Callable[..., Outputs],
        device: torch.device | str = "cpu",
        enabled: bool = True,
        substitutes: Substitutes | None = None,
        discontinuous_outputs: Collection[str] = (),
    ) -> None:
        self.discontinuous_outputs = discontinuous_outputs
        self.function, self.enabled, self.device = function, enabled, torch.empty(0, device=device).device
        self.substitutes = (substitutes or {}) if self.device.type == "cpu" else {}
        self.replay_count = 0
        self._signatures: dict[tuple, _Signature] = {}

    def __call__(self, *arguments: Sequence[Any] | Tensor, seeds: Sequence[int] | None = None) -> Outputs:
        """Return each output with a leading axis of runs. `seeds` seed each run's global generators for this call."""
        if not self.enabled:
            if len(arguments[0]) > 1:
                raise StackingError("graph capture is turned off")
            return self.run_eagerly(arguments, seeds)
        key = (torch.is_grad_enabled(), torch.is_autocast_enabled(self.device.type), *map(_get_key, arguments))
        if key not in self._signatures:
            for old_key, signature in list(self._signatures.items()):
                if len(self._signatures) >= _MAX_SIGNATURES or signature.run_count != len(arguments[0]):
                    del self._signatures[old_key]
            self._signatures[key] = _Signature(arguments)
        return self._signatures[key].call(self, arguments, seeds)

    def run_eagerly(self, arguments: Arguments, seeds: Sequence[int] | None) -> Outputs:
        outputs = [self.call_for_run(arguments, seeds, run) for run in range(len(arguments[0]))]
        return {name: torch.stack([own[name].detach() for own in outputs]) for name in outputs[0]}

    def call_for_run(self, arguments: Arguments, seeds: Sequence[int] | None, run: int) -> Outputs:
        with nullcontext() if seeds is None else seeded_globals(np.random.default_rng(seeds[run])):
            return self.call_function(*self.select_run(arguments, run))

    def call_function(self, *items: Any) -> Outputs:
        with use_substitutes(self.substitutes) if self.device.type == "cpu" else use_full_precision():
            return self.function(*items)

    def select_run(self, arguments: Arguments, run: int) -> list[Any]:
        """Tensors are copied, so that their layout in memory does not depend on the stack."""
        copy = partial(Tensor.to, device=self.device, memory_format=torch.contiguous_format, copy=True)
        return [copy(argument[run]) if isinstance(argument, Tensor) else argument[run] for argument in arguments]

    def __getstate__(self) -> dict[str, Any]:
        """A graph points into the original's memory, so a copy captures its own."""
        return vars(self) | {"_signatures": {}}


def _get_key(argument: Sequence[Any] | Tensor) -> tuple:
    return (argument.shape, argument.dtype) if isinstance(argument, Tensor) else tuple(map(id, argument))


class _Signature:
    """The calls whose tensors have the same shapes, and whose other arguments are the same objects.

    A call that leaves the Python state as it found it will do the same next time. Only then is the function run more
    often than it is called: to trace it on that call's inputs, and to check the graph on the next call's.
    """

    def __init__(self, arguments: Arguments) -> None:
        self.run_count = len(arguments[0])
        objects = [argument for argument in arguments if not isinstance(argument, Tensor)]
        self._objects_by_run = [[argument[run] for argument in objects] for run in range(self.run_count)]
        self._python_state: PythonState | None = None
        self._state_ids: set[int] = set()
        self._last_items: list[Any] = []
        self._graph: Graph | None = None
        self._runs_to_check: list[int] = []
        self._state_change_count = self._mismatch_count = self._replays_since_check = 0
        self._is_eager = False

    def call(self, owner: CapturedFunction, arguments: Arguments, seeds: Sequence[int] | None) -> Outputs:
        if self._is_eager:
            return owner.run_eagerly(arguments, seeds)
        try:
            if self._python_state is None or self._python_state.has_changed():
                return self._warm_up(owner, arguments, seeds)
            if graph := self._graph or self._capture(owner):
                return self._replay(graph, owner, arguments, seeds)
        except CaptureError as error:
            self._fall_back(str(error))
        return owner.run_eagerly(arguments, seeds)

    def _warm_up(self, owner: CapturedFunction, arguments: Arguments, seeds: Sequence[int] | None) -> Outputs:
        self._graph = None
        self._state_change_count += 1
        if self._python_state and self._state_change_count > _MAX_STATE_CHANGES:
            raise CaptureError(f"the Python value {self._python_state.describe_change()} keeps changing")
        if self.run_count > 1:
            self._state_ids = stack_tensors(self._objects_by_run)
        self._python_state = PythonState(self._objects_by_run[0])
        self._last_items = owner.select_run(arguments, 0)
        outputs = owner.run_eagerly(arguments, seeds)
        if self.run_count > 1 and self._python_state.has_changed():
            raise CaptureError(f"the code changes the Python value {self._python_state.describe_change()}")
        return outputs

    def _capture(self, owner: CapturedFunction) -> Graph | None:
        trace = trace_function(owner.call_function, self._last_items, owner.device)
        inputs = [item for item in self._last_items if isinstance(item, Tensor)]
        effects = trace.side_effects
        for storage_id in map(get_storage_id, inputs):
            effects.storages.pop(storage_id, None)
        if self.run_count > 1 and (effects.storages.keys() - self._state_ids or len(effects.generators) > 1):
            raise CaptureError("the code mutates a tensor or a generator that no module of the run holds")
        if trace.is_too_large:
            logging.getLogger(__name__).debug("Running in eager mode: the work is too large to gain from a graph.")
            self._is_eager = True
            return None
        try:
            self._graph = Graph(
                trace,
                inputs,
                self._state_ids,
                self.run_count,
                owner.device,
                owner.substitutes,
                owner.discontinuous_outputs,
            )
        except (RuntimeError, TypeError) as error:
            raise CaptureError(f"its graph could not be built ({str(error).splitlines()[0]})") from error
        self._runs_to_check = list(range(self.run_count))
        return self._graph

    def _replay(
        self, graph: Graph, owner: CapturedFunction, arguments: Arguments, seeds: Sequence[int] | None
    ) -> Outputs:
        inputs = [argument for argument in arguments if isinstance(argument, Tensor)]
        if self._replays_since_check == CHECK_INTERVAL:
            self._runs_to_check = [self.run_count - 1]
        if not self._runs_to_check:
            self._replays_since_check += 1
            owner.replay_count += 1
            return graph.replay(inputs, seeds)
        eager_calls = {run: partial(owner.call_for_run, arguments, seeds, run) for run in self._runs_to_check}
        outputs, self._runs_to_check = graph.compare(inputs, seeds, eager_calls)
        self._replays_since_check = 0
        self._mismatch_count = self._mismatch_count + 1 if self._runs_to_check else 0
        if self._mismatch_count >= (1 if requires_exact_results(owner.device) else _MAX_INEXACT_MISMATCHES):
            self._fall_back("its graph did not give the same numbers as eager mode")
        return outputs

    def _fall_back(self, reason: str) -> None:
        if self.run_count > 1:
            raise StackingError(reason)
        self._is_eager, self._graph, self._python_state = True, None, None
        message = f"Graph capture is disabled, because {reason}. Running in eager mode, which is slower."
        warnings.warn(message, GraphCaptureWarning, stacklevel=1)
