"""A trace as a graph that replays for all runs of a stack, and its comparison with eager mode."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from objectives.randomness import draw_global_seeds, get_default_generator
from objectives.support.graph_capture.batching import Batcher
from objectives.support.graph_capture.binding import Call
from objectives.support.graph_capture.kernels import Kernel, fold_constants, get_storage_id, reuse_memory
from objectives.support.graph_capture.stacked_memory import allocate_rows, requires_exact_results
from objectives.support.graph_capture.substitutes import Substitutes, use_full_precision
from objectives.support.graph_capture.tracing import CaptureError, Outputs, Trace

_OUTPUT_TOLERANCE = 1e-3
"""Where results need not be exact: the largest error of an output, relative to its norm."""
_UPDATE_TOLERANCE, _MAX_OUTLIER_FRACTION = 0.05, 0.1
"""The same for the change of a mutated tensor. Adam turns a gradient that is only rounding into a full step."""


class Graph:
    """Replays `trace`, which was taken on the first run.

    Args:
        inputs: The tensors that the traced call was given.
        state_ids: The storages that hold a row for each run, from `stack_tensors`.
        discontinuous_outputs: Compared with eager mode only where results must be exact.
    """

    def __init__(
        self,
        trace: Trace,
        inputs: Sequence[Tensor],
        state_ids: set[int],
        run_count: int,
        device: torch.device,
        substitutes: Substitutes,
        discontinuous_outputs: Collection[str],
    ) -> None:
        self._unchecked_outputs = () if requires_exact_results(device) else discontinuous_outputs
        self._run_count, self._device, self._side_effects = run_count, device, trace.side_effects
        kernels, constant_ids = fold_constants(trace.kernels)
        boundary = [*inputs, *trace.outputs.values()]
        temporary_ids = (trace.allocated_ids - constant_ids) | set(map(get_storage_id, inputs))
        reuse_memory(kernels, temporary_ids - set(map(get_storage_id, boundary)))
        tensors = [*boundary, *(tensor for kernel in kernels for tensor in kernel.inputs + kernel.results)]
        if any(tensor.device != device and get_storage_id(tensor) not in constant_ids for tensor in tensors):
            raise CaptureError(f"the code computes with tensors that are not on {device}")
        storages = {get_storage_id(tensor): tensor.untyped_storage() for tensor in tensors}
        rows = {storage_id: storages[storage_id] for storage_id in state_ids & storages.keys()}
        for storage_id in temporary_ids & storages.keys() if run_count > 1 else ():
            rows[storage_id] = allocate_rows(run_count, storages[storage_id].nbytes(), device)
        batcher = Batcher(rows, run_count, device, substitutes)
        self._inputs = [batcher.add_run_axis(tensor) for tensor in inputs]
        self._outputs = {name: batcher.add_run_axis(tensor.detach()) for name, tensor in trace.outputs.items()}
        self._is_random = any(kernel.is_random for kernel in kernels)
        self._generator_states: list[Tensor] = []
        self._calls = [call for kernel in kernels for call in self._bind(kernel, batcher)]
        if device.type == "cuda":
            self._calls = [self._capture_cuda_graph()]

    def replay(self, inputs: Sequence[Tensor], seeds: Sequence[int] | None) -> Outputs:
        with torch.inference_mode(), np.errstate(all="ignore"), self._seed_generators(seeds):
            for static_input, tensor in zip(self._inputs, inputs, strict=True):
                static_input.copy_(tensor)
            self._run_calls()
        return {name: output.clone(memory_format=torch.contiguous_format) for name, output in self._outputs.items()}

    def compare(
        self, inputs: Sequence[Tensor], seeds: Sequence[int] | None, eager_calls: Mapping[int, Callable[[], Outputs]]
    ) -> tuple[Outputs, list[int]]:
        """Replay, and repeat the runs in `eager_calls` in eager mode, whose results are the ones that they keep.

        Returns the outputs, and the runs on which the two differ in an output or a side effect.
        """
        effects = self._side_effects
        effects.save()
        try:
            outputs = self.replay(inputs, seeds)
            replayed = effects.read_values()
        except (RuntimeError, TypeError) as error:
            raise CaptureError(f"its graph failed ({type(error).__name__}: {error})") from error
        finally:
            before = effects.undo()
        expected_outputs = {run: call() for run, call in eager_calls.items()}
        generators_agree = all(torch.equal(x.get_state(), replayed[key]) for key, x in effects.generators.items())
        states = [
            [values.view(self._run_count, -1) for values in (before[storage_id], replayed[storage_id], storage)]
            for storage_id, storage in effects.storages.items()
        ]
        mismatched_runs = []
        for run, expected in expected_outputs.items():
            pairs = [(outputs[name][run], expected[name]) for name in outputs if name not in self._unchecked_outputs]
            if not (generators_agree and self._is_same(pairs, [[rows[run] for rows in state] for state in states])):
                mismatched_runs.append(run)
            for name, output in outputs.items():
                output[run] = expected[name].detach()
        unchecked_runs = [run for run in range(self._run_count) if run not in eager_calls]
        for _, replayed_rows, rows in states if unchecked_runs else ():
            rows[unchecked_runs] = replayed_rows[unchecked_runs]
        return outputs, mismatched_runs

    def _is_same(self, outputs: list[tuple[Tensor, Tensor]], states: list[list[Tensor]]) -> bool:
        """`outputs` are (replayed, eager), and `states` are (before, replayed, eager)."""
        if requires_exact_results(self._device):
            pairs = chain(outputs, (state[1:] for state in states))
            return all(torch.equal(_view_bytes(replayed), _view_bytes(eager)) for replayed, eager in pairs)
        output_errors = [_measure_error(replayed, eager, origin=0) for replayed, eager in outputs]
        state_errors = [_measure_error(replayed, eager, origin=before) for before, replayed, eager in states]
        outlier_count = sum(error > _UPDATE_TOLERANCE for error in state_errors)
        outputs_agree = not sum(error > _OUTPUT_TOLERANCE for error in output_errors)
        return bool(outputs_agree and outlier_count <= _MAX_OUTLIER_FRACTION * len(states))

    def _bind(self, kernel: Kernel, batcher: Batcher) -> list[Call]:
        if not kernel.is_random or self._run_count == 1:
            return batcher.bind_stack(kernel)
        if self._device.type != "cpu":
            raise CaptureError(f"the code draws random numbers on a GPU ({kernel.op})")
        return [partial(self._draw_for_run, run, call) for run, call in enumerate(batcher.bind_each_run(kernel))]

    def _draw_for_run(self, run: int, call: Call) -> None:
        torch.default_generator.set_state(self._generator_states[run])
        call()
        self._generator_states[run] = torch.default_generator.get_state()

    @contextmanager
    def _seed_generators(self, seeds: Sequence[int] | None) -> Iterator[None]:
        """Give each run the default generator that eager mode would give it."""
        generator = get_default_generator(self._device)
        if not self._is_random or (seeds is None and self._run_count == 1):
            yield
            return
        if seeds is None:
            raise CaptureError("the code draws random numbers, and its runs have no seeds")
        outer_state = generator.get_state()
        torch_seeds = (draw_global_seeds(np.random.default_rng(seed)).torch for seed in seeds)
        self._generator_states = [generator.manual_seed(seed).get_state() for seed in torch_seeds]
        try:
            yield
        finally:
            generator.set_state(outer_state)

    def _run_calls(self) -> None:
        for call in self._calls:
            call()

    @torch.no_grad()
    def _capture_cuda_graph(self) -> Call:
        """cuBLAS and cuDNN set themselves up in a first pass, whose effects are undone. Capturing executes nothing."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._device)
        self._side_effects.save()
        try:
            stream.wait_stream(torch.cuda.current_stream(self._device))
            # torch warns that the debug mode is a prototype, and of each kernel that vmap runs in a loop.
            with torch.cuda.stream(stream), use_full_precision(), warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode(
                    "error"
                )  # raises before a capture, which a synchronisation would corrupt
                self._run_calls()
                torch.cuda.set_sync_debug_mode("default")
                with torch.cuda.graph(graph, stream=stream):
                    self._run_calls()
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize(self._device)
            self._side_effects.undo()
        self._captured_calls = self._calls  # they own the memory that the CUDA graph points to
        return graph.replay


def _view_bytes(tensor: Tensor) -> Tensor:
    """All NaNs count as one, since their sign and payload depend on the order of the operands."""
    flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
    return (flat.masked_fill_(flat.isnan(), torch.nan) if flat.is_floating_point() else flat).view(torch.uint8)


def _measure_error(actual: Tensor, expected: Tensor, origin: Tensor | int) -> Tensor:
    """Relative to the distance from `origin`. A run that has diverged in eager mode gives NaN, which is no error."""
    expected = expected.detach().double()
    error = (actual.double().nan_to_num(torch.inf) - expected).norm()
    return error / ((expected - origin).norm() + 1e-4)
