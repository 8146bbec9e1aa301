"""A model's predictions as CSV."""

import csv
import io

import numpy as np

from ..trainer.common.errors import require
from ..trainer.common.formatting import escape_unprintable
from ..trainer.data.cells import is_number
from ..trainer.model.model import Model

# The text of each uint8 confidence or score, with its leading delimiter. All have the same length.
_SCORE_CELLS = np.array([f",{value / 255:.3f}" for value in range(256)], np.bytes_)


def format_predictions(
    model: Model,
    x: np.ndarray,
    segment_ids: np.ndarray | None = None,
    include_scores: bool = False,
) -> str:
    """Return CSV with one line per row of `x` or, for a windowed model, per window.

    Windows do not cross a change in `segment_ids`. `include_scores` adds one column per class.
    """
    features = model.extract_features(x, segment_ids)
    if model.target:
        require(not include_scores, "--scores needs classes, but this model's task is regression.")
        # The fewest digits that identify each float32.
        values = model.predict_values(features).values.astype(np.dtypes.StringDType()).tolist()
        return "\n".join(["value", *values, ""])
    predictions = model.classify(features)
    if model.task == "anomaly":
        require(not include_scores, "--scores needs classes, but this model's task is anomaly.")
        pairs = zip(predictions.classes.tolist(), predictions.scores.tolist(), strict=True)
        names = model.labels
        return "label,score\n" + "".join(f"{names[label]},{score}\n" for label, score in pairs)
    labels = [_escape_label(label) for label in model.labels]
    header, values = ["label", "confidence"], predictions.confidences[:, None]
    if include_scores:
        header += labels
        values = np.hstack([values.astype(np.uint8), model.predict_scores(features)])
    # Viewing a row's fixed-width cells as one string avoids a Python object per cell.
    cells = _SCORE_CELLS[np.ascontiguousarray(values)]
    row_values = cells.view(f"S{cells.itemsize * cells.shape[1]}").ravel().tolist()
    row_labels = np.array([f"\n{label}".encode() for label in labels], object)[predictions.classes]
    body = b"".join(map(bytes.__add__, row_labels.tolist(), row_values, strict=True)).decode()
    return f"{','.join(header)}{body}\n"


def _escape_label(label: str) -> str:
    """Return `label` as a CSV cell with no terminal escape sequence or spreadsheet formula."""
    label = escape_unprintable(label)
    # A sign alone is not a formula, and is a common label.
    if label.lstrip().startswith(tuple("=+-@")) and label not in "+-" and not is_number(label):
        label = f"'{label}"
    # In locales whose delimiter is a semicolon, an unquoted one would start a new cell.
    quoting = csv.QUOTE_ALL if ";" in label else csv.QUOTE_MINIMAL
    cell = io.StringIO()
    csv.writer(cell, lineterminator="", quoting=quoting).writerow([label])
    return cell.getvalue()
