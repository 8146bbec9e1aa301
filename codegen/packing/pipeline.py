"""A whole model, packed: window, kernel, postprocessor and novelty detector."""

from dataclasses import replace

from ...trainer.model.learning.stores import make_store
from ...trainer.model.model import Model
from ..options import EmitOptions
from . import pack_kernel
from .learning import pack_learnable_kernel
from .novelty import PackedNoveltyDetector
from .tables import PackedStage, Table
from .window import PackedWindow


class PackedPipeline(PackedStage):
    def __init__(self, model: Model, options: EmitOptions) -> None:
        window, detector = model.window, model.novelty_detector
        # Window features are integers, whatever the type of the samples.
        kernel_options = replace(options, input="int16") if window else options
        if model.learning:
            store = make_store(model.learning, model.schema, model.kernel)
            self.kernel = pack_learnable_kernel(store, kernel_options)
        else:
            self.kernel = pack_kernel(model.kernel, model.schema, kernel_options)
        self.postprocessor = (
            "identity" if self.kernel.outputs_are_scores else model.postprocessor_name
        )
        self.window = self.novelty = None
        if window:
            used = model.kernel.get_used_features().union(
                detector.get_used_features() if detector else ()
            )
            self.window = PackedWindow(window, used, options.input == "int16", bool(detector))
        if detector:
            int16 = kernel_options.input == "int16"
            self.novelty = PackedNoveltyDetector(detector, model.schema, int16)
        self._stages = [stage for stage in (self.window, self.kernel, self.novelty) if stage]
        self.tables = [table for stage in self._stages for table in stage.tables]
        self.helpers = {self.postprocessor}.union(*(stage.helpers for stage in self._stages))

    @property
    def c_tables(self) -> list[Table]:
        return [table for stage in self._stages for table in stage.c_tables]
