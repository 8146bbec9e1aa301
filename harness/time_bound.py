"""An upper bound on the time that a model takes on any input."""

from typing import NamedTuple

from ..boards.analysis.worst_case.bounds import CallAnalyzer, CallSequence
from ..boards.analysis.worst_case.memory import NoBoundError
from ..boards.image import Image
from ..codegen.options import EmitOptions
from ..codegen.packing.nearest_neighbors import PackedNearestNeighbors
from ..codegen.packing.pipeline import PackedPipeline
from ..trainer.model.kernels.nearest_neighbors import NearestNeighbors
from ..trainer.model.model import Model

# The caller's cycles that the firmware's timer includes: for a plain call, and for one whose
# result is tested or stored. An AVR's timer also takes an interrupt every 65,536 cycles.
_CALL_CYCLES, _WRAPPED_CALL_CYCLES, _CYCLES_PER_INTERRUPT_CYCLE = 8, 48, 1024
# The analysis gives up after this many operations, which take at most about two seconds of CPU
# time. Where the bound decides which model is selected, it gets about 40 seconds.
REPORT_OPERATION_COUNT, SELECTION_OPERATION_COUNT = 5_000_000, 100_000_000
# The paths through a k-d tree grow as the cube of its leaves, so a deeper one is not attempted,
# and a shallower one gets fewer operations.
_MAX_INDEX_DEPTH, _MAX_INDEX_OPERATION_COUNT = 3, 7_500_000


class CycleBound(NamedTuple):
    # Of any prediction, push or finish.
    cycles: int
    # Of any push, if the model has a window.
    push_cycles: int | None = None


def compute_cycle_bound(
    model: Model,
    options: EmitOptions,
    image: Image,
    max_operation_count: int = REPORT_OPERATION_COUNT,
) -> CycleBound:
    """Return the bound for the model's C in `image`, or raise NoBoundError.

    It holds for every input, after any earlier samples, and with any learning state. A push or a
    finish includes the call that then gives a regression's value or a learned class.
    """
    name = options.name
    if isinstance(model.kernel, NearestNeighbors):
        kernel = PackedPipeline(model, options).kernel
        if isinstance(kernel, PackedNearestNeighbors) and kernel.depth:
            if kernel.depth > _MAX_INDEX_DEPTH:
                raise NoBoundError("its k-d tree can be searched in too many orders")
            max_operation_count = min(max_operation_count, _MAX_INDEX_OPERATION_COUNT)
    analyzer = CallAnalyzer(image, max_operation_count)
    predict_function = f"{name}_predict_learned" if model.learning else f"{name}_predict"
    is_wrapped = model.window or model.target or model.learning

    def add_overhead(cycles: int) -> int:
        call_cycles = _WRAPPED_CALL_CYCLES if is_wrapped else _CALL_CYCLES
        return cycles + call_cycles + cycles // _CYCLES_PER_INTERRUPT_CYCLE

    if not (window := model.window):
        return CycleBound(add_overhead(analyzer.bound_call(predict_function)))
    result_cycles = analyzer.bound_call(predict_function) if model.target or model.learning else 0
    push_cycles, finish_cycles = analyzer.bound_sequence(
        CallSequence(f"{name}_init", f"{name}_push", f"{name}_finish" if window.whole else None)
    )
    push_cycles = add_overhead(push_cycles + (0 if window.whole else result_cycles))
    return CycleBound(max(push_cycles, add_overhead(finish_cycles + result_cycles)), push_cycles)
