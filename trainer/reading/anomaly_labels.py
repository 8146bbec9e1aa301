"""Which of a user's labels mean normal, for evaluating an anomaly detector."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..common.errors import KilofitError, require
from ..common.formatting import format_list
from ..data.cells import encode_categories, normalize_label
from .columns import is_label_name, split_name

_NORMAL_WORDS = ("normal", "ok", "good", "healthy", "nominal", "inlier", "benign", "pass")
_ANOMALY_WORDS = (
    *("anomaly", "anomalous", "abnormal", "outlier", "novel", "attack"),
    *("fault", "faulty", "fail", "failure", "defect", "bad", "broken"),
)
# These say nothing by themselves. The first of each pair is normal, unless the column's name
# suggests the opposite.
_FLAG_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))
LABEL_SPELLINGS = [
    *_NORMAL_WORDS,
    *_ANOMALY_WORDS,
    *(word for pair in _FLAG_PAIRS for word in pair),
]


def is_anomaly_label_name(name: str) -> bool:
    return is_label_name(name) or _has_any_word(name, (*_ANOMALY_WORDS, "normal"))


def find_anomalies(labels: pd.Series, normal: Sequence[str], notes: list[str]) -> np.ndarray:
    """Return 1 for each anomalous row, and 0 for the others. Append the reading to `notes`.

    `normal` has the values of --normal. Without any, raises unless the spellings are unambiguous.
    """
    names, codes, _ = encode_categories(labels, frozenset())
    keys = [normalize_label(name) for name in names]
    normal_keys = set(map(normalize_label, normal)) or _infer_normal(str(labels.name), keys, names)
    require(
        not normal or not normal_keys.isdisjoint(keys),
        f"--normal is {format_list(normal)}, but the labels are {format_list(names, 8)}.",
    )
    is_anomalous = np.array([key not in normal_keys for key in keys])
    groups = (np.array(names)[mask].tolist() for mask in (~is_anomalous, is_anomalous))
    normal_list, anomaly_list = (format_list(group, 8) or "none" for group in groups)
    notes.append(f"Labels from {labels.name!r}. Normal: {normal_list}. Anomalous: {anomaly_list}.")
    return is_anomalous[codes].astype(np.intp)


def has_normal_label(labels: pd.Series) -> bool:
    return any(normalize_label(str(label)) in _NORMAL_WORDS for label in labels.unique())


def _infer_normal(column: str, keys: list[str], names: list[str]) -> set[str]:
    if found := set(keys).intersection(_NORMAL_WORDS):
        return found
    if set(keys) <= set(_ANOMALY_WORDS):
        return set()
    if not _has_any_word(column, (*_NORMAL_WORDS, "valid")):
        for pair in _FLAG_PAIRS:
            if set(keys) <= set(pair):
                return {pair[0]}
    raise KilofitError(
        f"The labels in {column!r} are {format_list(names, 8)}, which do not say what is normal. "
        f"Name the normal ones, as in --normal {names[0][:60]!r}."
    )


def _has_any_word(name: str, words: Sequence[str]) -> bool:
    return not set(re.findall(r"[a-z]+", split_name(name))).isdisjoint(words)
