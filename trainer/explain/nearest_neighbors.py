"""k-NN and prototype models: the stored rows, and the nearest neighbors of a sample."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from ..common.formatting import format_count, format_table
from ..model.fixed_point import COSTS_PER_BIT
from ..model.kernels.nearest_neighbors import NearestNeighbors
from .base import Explainer

# Wider rows would not fit a terminal.
_MAX_LISTED_FEATURES = 10
_MAX_LISTED_CLASSES = 6


class NearestNeighborsExplainer(Explainer):
    kernel: NearestNeighbors
    importance_caption = "Each feature's fraction of the between-class variance of the stored rows."

    def _describe_encoding(self) -> list[str]:
        kernel = self.kernel
        steps = []
        if kernel.standardise:
            steps.append("Each row is standardized, so that distance measures correlation.")
        if kernel.projection:
            steps.append(
                f"Rows are projected onto {format_count(len(kernel.rows[0]), 'axis', 'axes')}."
            )
        return steps

    def describe(self) -> list[str]:
        kernel, steps = self.kernel, self._describe_encoding()
        if kernel.distance_shift is None:
            weighting = "in inverse proportion to distance" if kernel.weighted else "equally"
            steps.append(f"The nearest {kernel.k} by {kernel.metric} distance vote {weighting}.")
        else:
            steps.append(f"The nearest prototype by {kernel.metric} distance gives the class.")
            steps.append(self._describe_softmax(kernel.distance_shift))
        if kernel.learned_count:
            steps.append(
                f"{format_count(kernel.learned_count, 'row')} came from teaching. Their distances "
                f"count {16 - kernel.learned_discount}/16, and the nearest replaces every neighbor "
                "that is no nearer."
            )
        counts = np.bincount(kernel.labels, minlength=len(self.classes))
        table = [["class", "stored rows", "vote factor" if kernel.class_weights else ""]]
        for index, (name, count) in enumerate(zip(self.classes, counts, strict=True)):
            factor = kernel.class_weights[index] if kernel.class_weights else ""
            table.append([name, f"{count:,}", str(factor)])
        return steps + format_table(table)

    def _describe_softmax(self, distance_shift: int) -> str:
        unit = self._compute_distance_unit()
        halving_distance = _format_distance(COSTS_PER_BIT << distance_shift, unit)
        return (
            "The confidence is a softmax over each class's nearest prototype: a class's odds "
            f"halve with every {halving_distance} of {self._format_distance_name(unit)}."
        )

    def _format_distance_name(self, unit: float | None) -> str:
        name = "squared distance" if self.kernel.metric == "euclidean" else "distance"
        return name if unit else f"quantized {name}"

    def _describe_size(self) -> str:
        rows = self.kernel.rows
        shape = f"{format_count(len(rows), 'row')} of {format_count(len(rows[0]), 'value')}"
        return f"k = {self.kernel.k}, {shape}"

    def _compute_distance_unit(self) -> float | None:
        """Return one integer distance step in input units, or None if no common unit exists."""
        kernel, quantizers = self.kernel, self.kernel.quantizer.feature_quantizers
        if kernel.projection or kernel.standardise or kernel.metric == "hamming":
            return None
        steps = {
            2.0 ** (quantizer.exponent + kernel.quantizer.shift) / quantizer.scale
            for quantizer in quantizers
        }
        if len(steps) > 1 or any(self.categories[quantizer.feature] for quantizer in quantizers):
            return None
        return steps.pop() ** (2 if kernel.metric == "euclidean" else 1)

    def _format_label(self, label: int) -> str:
        return self.classes[label]

    def _format_neighbors(self, row: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return a table of the neighbors of `row`, and their labels."""
        kernel, unit = self.kernel, self._compute_distance_unit()
        (distances,), (rows,) = kernel.find_neighbors(self.schema, row[None])
        labels = kernel.label_array[rows]
        table = [["neighbor", self._format_distance_name(unit)], ["(the sample)", ""]]
        for label, distance in zip(labels, distances, strict=True):
            table.append([self._format_label(label), _format_distance(distance, unit)])
        features = sorted({quantizer.feature for quantizer in kernel.quantizer.feature_quantizers})
        if not (kernel.projection or kernel.standardise) and len(features) <= _MAX_LISTED_FEATURES:
            stored = kernel.quantizer.dequantize(self.schema, kernel.row_array[rows])
            table[0] += [self.feature_names[i] for i in features]
            table[1] += [self._format_value(row, i) for i in features]
            for line, values in zip(table[2:], stored, strict=True):
                line += [
                    self._format_value(values, i) if self.categories[i] else f"{values[i]:.6g}"
                    for i in features
                ]
        lines = ["The nearest rows, quantized as the device stores them.", *format_table(table), ""]
        return lines, labels

    def _explain_prediction(self, row: np.ndarray) -> list[str]:
        kernel, unit = self.kernel, self._compute_distance_unit()
        lines, labels = self._format_neighbors(row)
        if kernel.distance_shift is not None:
            softmax = self._describe_softmax(kernel.distance_shift)
            return [*lines, softmax, *self._format_class_distances(row, unit)]
        votes = self._format_votes(Counter(labels.tolist()))
        if kernel.weighted or kernel.class_weights:
            votes += ", before weighting"
        return [*lines, votes]

    def _format_class_distances(self, row: np.ndarray, unit: float | None) -> list[str]:
        """Return a table of the nearest classes, with their smallest distances and scores."""
        kernel = self.kernel
        distances = -kernel.compute_outputs(self.schema, row[None]).vectors[0]
        # The scores of the kernel alone, because a novelty detector may reject the row.
        scores = replace(self.model, novelty_detector=None).predict_scores(row[None])[0]
        classes = sorted(set(kernel.labels), key=lambda label: (distances[label], label))
        table = [["class", self._format_distance_name(unit), "score"]]
        for label in classes[:_MAX_LISTED_CLASSES]:
            distance = _format_distance(distances[label], unit)
            table.append([self.classes[label], distance, f"{scores[label] / 255:.3f}"])
        return format_table(table)

    def _compute_raw_importance(self) -> np.ndarray:
        kernel = self.kernel
        if kernel.projection:
            return np.zeros(len(self.feature_names))
        rows, labels = kernel.row_array, kernel.label_array
        between_class_scatter = sum(
            np.sum(labels == label) * (rows[labels == label].mean(axis=0) - rows.mean(axis=0)) ** 2
            for label in np.unique(labels)
        )
        return np.bincount(
            [quantizer.feature for quantizer in kernel.quantizer.feature_quantizers],
            between_class_scatter,
            len(self.feature_names),
        )


def _format_distance(distance: int, unit: float | None) -> str:
    return f"{distance * unit:.6g}" if unit else f"{distance:,}"
