"""Graph capture: trace the kernels of one run's function, and replay them for a whole stack of runs.

A replay has no Python, autograd or allocation. On a CPU it gives each run the bits of eager mode, whatever the size
of the stack. On a GPU it is a CUDA graph of batched kernels.

| module | job |
|---|---|
| `captured_function` | Decides when a graph may stand in for its function |
| `python_state`, `tracing` | Find what would prevent that |
| `kernels`, `stacked_memory`, `batching`, `binding` | Turn one run's trace into cheap calls for all runs |
| `graph`, `side_effects` | Replay those calls, and compare them with eager mode |
| `substitutes` | Faster CPU kernels, in eager mode too |
"""

from objectives.support.graph_capture.captured_function import CapturedFunction, GraphCaptureWarning
from objectives.support.graph_capture.substitutes import select_substitutes
from objectives.support.graph_capture.tracing import MAX_CPU_TRACE_BYTES

__all__ = ["MAX_CPU_TRACE_BYTES", "CapturedFunction", "GraphCaptureWarning", "select_substitutes"]
