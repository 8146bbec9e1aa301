"""Windows over a stream of samples, and their integer features."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ..common.errors import require
from ..common.limits import MAX_CELLS, MAX_FEATURES, MAX_HOP, MAX_WINDOW
from .quantizer import Quantizer
from .schema import Count, Feature, Record, Schema, require_length
from .thresholds import is_missing
from .window_features import FAMILIES, FAMILY_BY_KIND, WINDOW_FEATURES
from .window_features.base import (
    MAX_RING_SIZE,
    FeatureSet,
    QuantizedWindows,
    WindowFeature,
    WindowSpec,
)
from .window_features.resampling import MAX_RECORDING_LENGTH
from .window_features.spectrum import SpectrumTables


class ActivityTrigger(Record):
    """When an example sketch starts and ends a whole recording. It affects no prediction.

    A sample's activity is the weighted sum of its channels' distances from their baselines, which
    are exponential moving averages over BASELINE_LENGTH samples. Lengths are in samples.
    """

    BASELINE_LENGTH: ClassVar[int] = 8

    weights: list[Annotated[float, Meta(ge=0, le=1e38)]]
    threshold: Annotated[float, Meta(ge=0, le=1e38)]
    # How long a training recording typically rests before its first activity above the threshold.
    lead_length: Count
    # Shorter activity is noise.
    min_length: Count
    # A recording ends after this long without activity.
    quiet_length: Count


class Window(Record, rename={"quantizer": "grid", "features": "statistics"}):
    """The first window is a stream's first `size` samples, and one ends every `hop` after that.

    If `whole`, each recording is one window, which ring features resample to `size` samples.
    """

    size: Annotated[int, Meta(ge=2, le=MAX_WINDOW)]
    hop: Annotated[int, Meta(ge=1, le=MAX_HOP)]
    # The values of one sample.
    channels: Annotated[list[Feature], Meta(min_length=1, max_length=MAX_FEATURES)]
    # One feature quantizer per channel.
    quantizer: Quantizer
    # One per feature of the kernel's schema.
    features: list[WindowFeature]
    whole: bool = False
    # In Hz, if known. It affects only names and descriptions.
    sample_rate: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    trigger: ActivityTrigger | None = None
    # The tables of the family with this name.
    spectrum: SpectrumTables | None = None

    @property
    def spec(self) -> WindowSpec:
        names = [channel.name for channel in self.channels]
        return WindowSpec(self.size, self.hop, self.whole, names, self.sample_rate)

    @property
    def required_format(self) -> int:
        is_format_1 = (
            not (self.whole or self.sample_rate or self.trigger or self.spectrum)
            and self.size <= MAX_RING_SIZE
            and all(feature.kind in FAMILIES["statistics"].types for feature in self.features)
        )
        return 1 if is_format_1 else 2

    @property
    def sample_schema(self) -> Schema:
        """The quantizer's input schema."""
        return Schema(self.channels, [])

    @property
    def max_dropout(self) -> int:
        """The most consecutive samples without any value that a valid sliding window may end in."""
        return self.size // 2

    def group_by_family(self) -> dict[str, list[int]]:
        """Return the indices of each family's features, for the families that have any."""
        groups: dict[str, list[int]] = {name: [] for name in FAMILIES}
        for index, feature in enumerate(self.features):
            groups[FAMILY_BY_KIND[feature.kind].name].append(index)
        return {name: indices for name, indices in groups.items() if indices}

    def get_feature_set(self, family: str) -> FeatureSet:
        features = [f for f in self.features if f.kind in FAMILIES[family].types]
        return FeatureSet(features, getattr(self, family, None))

    def replace_family(self, family: str, selected: FeatureSet) -> Window:
        """Return a window with the other families' features, followed by `selected`."""
        others = [f for f in self.features if f.kind not in FAMILIES[family].types]
        tables = {family: selected.tables} if hasattr(self, family) else {}
        return replace(self, features=[*others, *selected.features], **tables)

    def select_features(self, indices: Sequence[int]) -> Window:
        """Return a window with these features, in this order, and only the tables they read."""
        window = replace(self, features=[self.features[index] for index in indices])
        groups = window.group_by_family()
        for name, family in FAMILIES.items():
            pruned = FeatureSet([])
            if name in groups:
                pruned = family.prune_tables(window.get_feature_set(name))
            for index, feature in zip(groups.get(name, []), pruned.features, strict=True):
                window.features[index] = feature
            if hasattr(window, name):
                setattr(window, name, pruned.tables)
        return window

    def estimate_cycles(self) -> int:
        """Return the approximate Cortex-M0+ cycles of one window's features."""
        return sum(
            FAMILIES[name].estimate_cycles(self.spec, self.get_feature_set(name))
            for name in self.group_by_family()
        )

    def validate(self, schema: Schema) -> None:
        channel_count = len(self.channels)
        self.sample_schema.validate()
        self.quantizer.validate(self.sample_schema)
        for feature in self.channels + schema.features:
            require(
                not feature.categories, f"{feature.name!r} is categorical; a window needs numbers"
            )
        inputs = [axis.feature for axis in self.quantizer.feature_quantizers]
        require(
            inputs == list(range(channel_count)),
            f"window.grid.axes reads the channels {inputs}; expected 0 to {channel_count - 1}",
        )
        require_length("window.statistics", len(self.features), len(schema.features), "feature")
        require(
            not self.whole or (self.size % 2 == 0 and self.hop == 1),
            f"window.size is {self.size} and window.hop is {self.hop}; with window.whole, "
            "expected an even size and a hop of 1",
        )
        if self.trigger:
            weight_count = len(self.trigger.weights)
            require_length("window.trigger.weights", weight_count, channel_count, "channel")
        for index, feature in enumerate(self.features):
            self._validate_feature(f"window.statistics[{index}]", feature)
        for name in self.group_by_family():
            FAMILIES[name].validate(self.spec, self.get_feature_set(name))

    def _validate_feature(self, field: str, feature: WindowFeature) -> None:
        require(
            feature.kind in WINDOW_FEATURES,
            f"{field}.kind is {feature.kind!r}; expected one of {', '.join(WINDOW_FEATURES)}",
        )
        feature_type, channel = WINDOW_FEATURES[feature.kind], max(feature.channel, feature.partner)
        require(
            channel < len(self.channels),
            f"{field} reads channel {channel}; expected less than {len(self.channels)}",
        )
        require(
            len(feature.parameters) == len(feature_type.parameter_names),
            f"{field}.parameters is {list(feature.parameters)}; "
            f"expected [{', '.join(feature_type.parameter_names)}]",
        )
        require(
            self.size <= MAX_RING_SIZE or not feature_type.uses_ring,
            f"window.size is {self.size}; {field} is a {feature.kind}, so expected at most "
            f"{MAX_RING_SIZE}",
        )

    def find_starts(self, recording_ids: np.ndarray) -> np.ndarray:
        """Return the index of each window's first sample. No window spans two recordings."""
        run_starts, run_lengths = find_runs(recording_ids)
        counts = np.maximum((run_lengths - self.size) // self.hop + 1, 0)
        counts = np.ones_like(counts) if self.whole else counts
        require(
            counts.sum() * len(self.features) <= MAX_CELLS,
            f"{counts.sum():,} windows of {len(self.features)} features exceed the limit of "
            f"{MAX_CELLS:,} cells. Use a longer --hop, or fewer rows at a time.",
        )
        index_in_run = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.repeat(run_starts, counts) + index_in_run * self.hop

    def _find_ends(
        self, sample_count: int, starts: np.ndarray, recording_ids: np.ndarray | None
    ) -> np.ndarray:
        if not self.whole:
            return starts + self.size
        all_starts = starts if recording_ids is None else find_runs(recording_ids)[0]
        ends = np.append(all_starts, sample_count)[all_starts.searchsorted(starts) + 1]
        return np.minimum(ends, starts + MAX_RECORDING_LENGTH)

    def quantize_windows(
        self, x: np.ndarray, starts: np.ndarray, recording_ids: np.ndarray | None = None
    ) -> QuantizedWindows:
        """Return the windows of the samples `x` that begin at `starts`.

        Without each sample's `recording_ids`, a whole recording ends at the next of `starts`.
        """
        samples = np.ascontiguousarray(self.quantizer.quantize(self.sample_schema, x).T, np.int16)
        lengths = self._find_ends(len(x), starts, recording_ids) - starts
        return QuantizedWindows(self.spec, samples, starts, lengths)

    def compute_features(self, windows: QuantizedWindows) -> np.ndarray:
        """Return float32 features of shape (windows, features)."""
        rows = np.empty((len(windows), len(self.features)), np.float32)
        for name, indices in self.group_by_family().items() if len(windows) else ():
            rows[:, indices] = FAMILIES[name].compute_features(windows, self.get_feature_set(name))
        return rows

    def extract_features(
        self, x: np.ndarray, starts: np.ndarray, recording_ids: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `compute_features` of `quantize_windows`."""
        return self.compute_features(self.quantize_windows(x, starts, recording_ids))

    def detect_dropouts(
        self, x: np.ndarray, starts: np.ndarray, recording_ids: np.ndarray | None = None
    ) -> np.ndarray:
        """Return whether each window ends in more than `max_dropout` samples without any value.

        A whole recording is a dropout if more than half of its samples have no value.
        """
        valid_counts = np.concatenate([[0], np.cumsum(~is_missing(x).all(axis=1))])
        ends = self._find_ends(len(x), starts, recording_ids)
        if self.whole:
            return 2 * (valid_counts[ends] - valid_counts[starts]) < ends - starts
        return valid_counts[ends] == valid_counts[ends - self.max_dropout - 1]


def find_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start index and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=values[:1] - 1))
    return starts, np.diff(starts, append=len(values))
