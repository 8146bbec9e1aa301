"""The files that `explain -o` writes: a tree diagram, or a self-contained HTML report."""

from collections.abc import Callable
from typing import Any

from ..common.errors import require
from ..common.formatting import escape_unprintable, format_percent
from ..metrics import AnomalyMetrics, RegressionMetrics, get_row_noun, get_validation_metrics
from ..model.validation import ScoreTrace
from . import tree_explainer
from .base import Explainer
from .diagram import TreeDiagram
from .metrics import MAX_MATRIX_CLASSES, build_class_table, build_error_table, format_accuracy
from .plots import render_error_plot, render_score_plot
from .rasterization import rasterize_svg
from .signal_plots import render_signal_plots
from .stages import describe_stages
from .templating import TEMPLATES
from .tree_ensemble import TreeExplainer


def render_explanation(
    explainer: Explainer,
    suffix: str,
    get_table_sizes: Callable[[], dict[str, int]],
    sample_trace: ScoreTrace | None = None,
) -> tuple[bytes, str]:
    """Return the content of a file with `suffix`, and a caption saying what its diagram omits.

    `get_table_sizes` returns the table bytes per input type. It is called only for HTML.
    `sample_trace` has an anomaly detector's scores on the user's file, to plot as well.
    """
    suffix = suffix.lower()
    require(
        suffix in (".svg", ".png", ".html"),
        f"The output suffix is {suffix!r}; expected .svg, .png or .html.",
    )
    if not isinstance(explainer, TreeExplainer):
        if suffix == ".html":
            return _render_html(explainer, None, get_table_sizes(), sample_trace).encode(), ""
        explainer = tree_explainer(explainer.model)
    diagram = TreeDiagram(explainer)
    if suffix == ".html":
        content = _render_html(explainer, diagram, get_table_sizes()).encode()
    elif suffix == ".png":
        content = rasterize_svg(diagram.render_svg(), diagram.width, diagram.height)
    else:
        content = diagram.render_svg().encode()
    return content, diagram.caption


def _render_html(
    explainer: Explainer,
    diagram: TreeDiagram | None,
    table_sizes: dict[str, int],
    sample_trace: ScoreTrace | None = None,
) -> str:
    model = explainer.model
    hyperparameters = ", ".join(
        f"{name} = {value}" for name, value in model.settings.items() if value is not None
    )
    metrics = get_validation_metrics(model)
    validation: dict[str, Any] = {}
    traces = {"The sample": sample_trace}
    if metrics and model.validation:
        validation = {"accuracy": format_accuracy(metrics, model.validation.method)}
    if isinstance(metrics, RegressionMetrics):
        validation["error_plot"] = render_error_plot(metrics.errors.points, explainer.label)
    elif isinstance(metrics, AnomalyMetrics):
        traces["The held-out data"] = metrics.trace
    elif metrics:
        has_many_classes = len(metrics.classes) > MAX_MATRIX_CLASSES
        validation |= {
            "class_table": build_class_table(metrics),
            "error_table": build_error_table(metrics) if has_many_classes else None,
        }
    score_plots = {
        caption: render_score_plot(trace, model.anomaly_threshold, get_row_noun(model))
        for caption, trace in traces.items()
        if trace and model.anomaly_threshold
    }
    size_rows = [[input_type, f"{size:,}"] for input_type, size in table_sizes.items()]
    return TEMPLATES.get_template("report.html.j2").render(
        explainer=explainer,
        hyperparameters=escape_unprintable(hyperparameters),
        diagram=diagram,
        labels=[escape_unprintable(label) for label in model.labels],
        stages=describe_stages(model),
        signal_plots=render_signal_plots(model),
        score_plots=score_plots,
        metrics=metrics,
        importance=explainer.compute_importance(),
        size_table=[["input", "bytes of tables"], *size_rows],
        format_percent=format_percent,
        **validation,
    )
