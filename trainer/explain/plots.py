"""Plots for the HTML report, as data URLs."""

import base64
import io
import warnings
from collections.abc import Sequence

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from ..model.validation import ScoreTrace


def render_error_plot(points: Sequence[tuple[float, float]], target_name: str) -> str:
    """Return a scatter plot of (true, predicted) `points`."""
    true, predicted = np.reshape(points, (-1, 2)).T
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(true, predicted, s=12, alpha=0.6, color="#4477AA", linewidths=0)
    extent = [min(true, default=0), max(true, default=1)]
    axes.plot(extent, extent, color="grey", linewidth=1)
    axes.set_xlabel(f"true {target_name}", parse_math=False)
    axes.set_ylabel(f"predicted {target_name}", parse_math=False)
    axes.grid(alpha=0.3)
    return encode_figure(figure)


def render_score_plot(trace: ScoreTrace, threshold: int, row_noun: str) -> str:
    """Return a plot of anomaly scores in row order, with the threshold."""
    scores = np.maximum(trace.scores, 1)
    indices, is_anomaly = np.arange(len(scores)) * trace.rows_per_point, scores > threshold
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(indices, scores, color="#4477AA", linewidth=1)
    axes.scatter(indices[is_anomaly], scores[is_anomaly], s=12, color="#EE6677", zorder=3)
    axes.axhline(threshold, color="#EE6677", linewidth=1, label=f"threshold {threshold:,}")
    detail = f" (highest of each {trace.rows_per_point:,})" if trace.rows_per_point > 1 else ""
    axes.set(xlabel=row_noun, ylabel=f"score{detail}", yscale="log")
    axes.legend(loc="upper left")
    axes.grid(alpha=0.3)
    return encode_figure(figure)


def encode_figure(figure: Figure) -> str:
    """Return `figure` as a reproducible SVG data URL, whose text the browser's fonts draw."""
    svg = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kilofit"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
