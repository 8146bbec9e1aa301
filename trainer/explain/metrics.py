"""Metrics as text and tables."""

import math

import numpy as np

from ..common.formatting import escape_unprintable, format_count, format_percent, format_table
from ..metrics import AnomalyMetrics, ClassificationMetrics, Metrics, RegressionMetrics

# A larger confusion matrix is unreadable, so its most frequent errors are listed instead.
MAX_MATRIX_CLASSES = 30


def format_accuracy(metrics: Metrics, method: str = "") -> str:
    method_suffix = f" ({escape_unprintable(method)})" if method else ""
    rows = format_count(metrics.row_count, metrics.row_noun)
    if isinstance(metrics, AnomalyMetrics):
        return _format_anomaly_rates(metrics, method_suffix)
    if isinstance(metrics, RegressionMetrics):
        errors = metrics.errors
        line = f"R² {_format_r2(errors.r2)}, MAE {errors.mae:.4g}, RMSE {errors.rmse:.4g}"
        line += f" on {rows}{method_suffix}"
        if metrics.rejected_count is not None:
            line += f"; {format_percent(metrics.rejected_count / metrics.row_count)} are rejected"
        return line
    if metrics.recording_counts:
        correct_count, recording_count = metrics.recording_counts
        rows += f" and {format_percent(correct_count / recording_count)}"
        rows += f" on {format_count(recording_count, 'recording')}"
    line = (
        f"Accuracy {format_percent(metrics.accuracy)} on {rows}{method_suffix}; "
        f"always predicting {escape_unprintable(metrics.majority_class)} "
        f"gives {format_percent(metrics.baseline)}"
    )
    if metrics.unknown_index is not None:
        label = escape_unprintable(metrics.classes[metrics.unknown_index])
        line += f"; {format_percent(metrics.rejection_rate)}"
        line += f" of the {metrics.row_noun}s get {label}"
    return line


def _format_anomaly_rates(metrics: AnomalyMetrics, method_suffix: str) -> str:
    fields, (normal_count, anomaly_count) = metrics.get_summary_fields(), metrics.confusion.sum(1)
    normal, anomalous = (
        format_count(count, f"{kind} {metrics.row_noun}")
        for kind, count in (("normal", normal_count), ("anomalous", anomaly_count))
    )
    parts = [] if metrics.auc is None else [f"AUC {metrics.auc:.4f}"]
    if anomaly_count:
        precision, recall = format_percent(fields["precision"]), format_percent(fields["recall"])
        parts.append(f"precision {precision} and recall {recall} on {anomalous}")
    if normal_count:
        parts.append(f"{format_percent(fields['false_positive_rate'])} of {normal} are flagged")
    text = "; ".join(parts)
    return f"{text[0].upper()}{text[1:]}, above the threshold {metrics.threshold:,}{method_suffix}"


def _format_r2(r2: float) -> str:
    """Return at least four decimals, and enough for two digits of the unexplained variance."""
    decimal_count = 1 - math.floor(math.log10(1 - r2)) if r2 < 1 else 0
    return f"{r2:.{min(max(decimal_count, 4), 12)}f}"


def build_class_table(metrics: ClassificationMetrics) -> list[list[str]]:
    return [["class", f"{metrics.row_noun}s", "precision", "recall"]] + [
        [escape_unprintable(name), f"{rows:,}", format_percent(precision), format_percent(recall)]
        for name, rows, precision, recall in metrics.compute_class_metrics()
    ]


def build_error_table(metrics: ClassificationMetrics) -> list[list[str]]:
    """Return a header and the 20 most frequent (true class, predicted class) errors."""
    names = [escape_unprintable(name) for name in metrics.classes]
    errors = metrics.confusion - np.diag(metrics.confusion.diagonal())
    most_frequent = np.argsort(-errors, axis=None, kind="stable")[
        : min(np.count_nonzero(errors), 20)
    ]
    return [["true class", "predicted", "rows"]] + [
        [names[actual], names[predicted], f"{errors[actual, predicted]:,}"]
        for actual, predicted in zip(*np.unravel_index(most_frequent, errors.shape), strict=True)
    ]


def format_metrics(metrics: Metrics) -> list[str]:
    if not isinstance(metrics, ClassificationMetrics):
        return [format_accuracy(metrics)]
    lines = [format_accuracy(metrics), "", *format_table(build_class_table(metrics)), ""]
    if len(metrics.classes) > MAX_MATRIX_CLASSES:
        return [
            *lines,
            "The most frequent errors:",
            *format_table(build_error_table(metrics), left=2),
        ]
    names = headers = [escape_unprintable(name) for name in metrics.classes]
    if sum(map(len, names)) > 72:
        headers = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{number:>2} {name}" for number, name in zip(headers, names, strict=True)]
    table = [["true \\ predicted", *headers]]
    table += [[name, *map(str, row)] for name, row in zip(names, metrics.confusion, strict=True)]
    return lines + format_table(table)
