"""Fitting, measuring and scoring candidates in parallel."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from msgspec.structs import replace

from ..trainer.model.model import Model
from ..trainer.model.novelty import NoveltyDetector
from ..trainer.model.postprocessors import Predictions
from ..trainer.model.target import ValuePredictions
from .budget import Budget, Cost
from .candidates import Candidate, Family, Fold, evaluate_candidate
from .features import FeatureSubset
from .profiler import MIN_ROW_COUNT, TRIAL_ROW_COUNT, ResourceProfiler

# Called with a step's name, its completed task count and its total task count.
ProgressCallback = Callable[[str, int, int], None]
# Models with up to this many table bytes are kept even if over budget, to report the closest one.
_RETAINED_TABLE_BYTES = 4096
# From these limits up, the differences in code size among one learner's families are negligible.
_LARGE_FLASH_THRESHOLD, _LARGE_RAM_THRESHOLD = 16_384, 1024


@dataclass(eq=False)
class TrialSeries:
    """A family, with its trials in the order in which they were fitted."""

    family: Family
    optimize: str
    trials: list[Trial] = field(default_factory=list)

    @property
    def values(self) -> Sequence[Any]:
        """The allowed values of the family's varied hyperparameter."""
        return self.family.parameter_range.values

    @property
    def is_scalable(self) -> bool:
        """Whether the cost is about linear in the value, which the search scales to the budget."""
        return isinstance(self.values, range)


@dataclass(eq=False)
class Trial:
    series: TrialSeries
    # The value of the family's varied hyperparameter.
    value: Any
    # Fitted on the first fold's training rows.
    model: Model | None = None
    table_bytes: int = 0
    # None if fitting failed, or if the model exceeds the board's memory.
    cost: Cost | None = None
    # For each fold's test rows, by fold index.
    predictions: dict[int, Predictions | ValuePredictions] = field(default_factory=dict)

    @property
    def candidate(self) -> Candidate:
        return self.series.family.make_candidate(self.value)

    @property
    def flash(self) -> float:
        return self.cost.flash if self.cost else math.inf


@dataclass
class TrialRunner:
    profiler: ResourceProfiler
    budget: Budget
    # The allowed --optimize values, in order of preference.
    optimizations: Sequence[str]
    folds: list[Fold]
    # The hyperparameters that every learner gets.
    common_parameters: dict[str, Any]
    jobs: int
    progress: ProgressCallback
    # With --reject: placeholders to measure with each trial, whose own detector is not yet fitted.
    novelty_detectors: dict[FeatureSubset, NoveltyDetector | None]
    # The first measured trial of each code group.
    reference_trials: dict[Hashable, Trial] = field(default_factory=dict)

    @property
    def max_table_bytes(self) -> float:
        """The size above which a model is discarded."""
        flash_limit = min(self.budget.flash, self.profiler.board.flash or math.inf)
        return max(flash_limit, _RETAINED_TABLE_BYTES)

    def is_feasible(self, trial: Trial) -> bool:
        return self.budget.allows_cost(trial.cost)

    def fit_trials(self, step: str, trials: list[Trial], sizing_fold: Fold | None = None) -> None:
        """Set each trial's model, cost and first fold's predictions, and add it to its series.

        With `sizing_fold`, the models are fitted on that fold instead, and get no predictions.
        """
        tasks = [(trial.candidate, sizing_fold or self.folds[0]) for trial in trials]
        results = self._evaluate_candidates(step, tasks, self.max_table_bytes)
        for trial, result in zip(trials, results, strict=True):
            trial.series.trials.append(trial)
            if result:
                trial.model, trial.table_bytes = result.model, result.table_bytes
                trial.cost = Cost(trial.series.optimize, result.table_bytes, measured=False)
                if result.predictions and sizing_fold is None:
                    trial.predictions[0] = result.predictions
        fitted = [trial for trial in trials if trial.model]
        if self.budget.seconds < math.inf:
            # Time cannot be estimated from the table size.
            self.measure_trials(fitted)
        else:
            self._estimate_costs(fitted)

    def measure_trials(self, trials: list[Trial]) -> None:
        """Build and emulate each trial's model, and set its cost."""
        # Without a time limit, the time is only displayed, so few rows suffice.
        row_count = TRIAL_ROW_COUNT if self.budget.seconds < math.inf else MIN_ROW_COUNT

        def measure_trial(trial: Trial) -> None:
            assert trial.model
            recordings = self.profiler.select_recordings(trial.model, row_count)
            detector = self.novelty_detectors.get(trial.candidate.subset)
            model = replace(trial.model, novelty_detector=detector)
            trial.cost = self.measure_cost(model, recordings, trial.series.optimize)

        # Local threads, since the joblib workers may have no compiler.
        parallel = Parallel(self.jobs, backend="threading", return_as="generator")
        results = parallel(delayed(measure_trial)(trial) for trial in trials)
        self._collect_results("Measuring", results, len(trials))

    def measure_cost(
        self, model: Model, recordings: list[np.ndarray], optimize: str, is_final: bool = False
    ) -> Cost | None:
        """Return the cost with `optimize`. If only its time is over budget, also try speed."""
        budget, fastest = self.budget, self.optimizations[-1]
        cost = self.profiler.measure_cost(model, optimize, recordings, is_final)
        if cost and budget.is_only_time_exceeded(cost) and optimize != fastest:
            faster = self.profiler.measure_cost(model, fastest, recordings, is_final)
            if faster and budget.compute_utilization(faster) < budget.compute_utilization(cost):
                return faster
        return cost

    def predict_folds(self, step: str, trials: list[Trial], fold_indices: Iterable[int]) -> None:
        """Compute each feasible trial's missing predictions for these folds."""
        pending = [
            (trial, index)
            for index in fold_indices
            for trial in trials
            if self.is_feasible(trial) and index not in trial.predictions
        ]
        tasks = [(trial.candidate, self.folds[index]) for trial, index in pending]
        results = self._evaluate_candidates(step, tasks)
        for (trial, index), result in zip(pending, results, strict=True):
            if result:
                trial.predictions[index] = result.predictions
            else:
                trial.cost = None

    def _estimate_costs(self, trials: list[Trial]) -> None:
        """Measure one trial per code group that has no reference, and estimate the others."""
        new_references = {
            self._get_code_group(trial.series): trial
            for trial in reversed(trials)
            if not self._find_reference(trial.series)
        }
        self.measure_trials(list(new_references.values()))
        self.reference_trials |= {
            group: trial for group, trial in new_references.items() if trial.cost
        }
        for trial in trials:
            reference = self._find_reference(trial.series)
            if reference and reference.cost and reference is not trial:
                extra_table_bytes = trial.table_bytes - reference.table_bytes
                trial.cost = self.profiler.estimate_cost(reference.cost, extra_table_bytes)

    def _get_code_group(self, series: TrialSeries) -> Hashable:
        """Return a key shared by the models whose code size is assumed equal until measured."""
        # A scaled family fills the flash limit, so that its own code size matters.
        fills_flash = series.is_scalable and self.budget.flash < _LARGE_FLASH_THRESHOLD
        if fills_flash or self.budget.ram < _LARGE_RAM_THRESHOLD:
            return series
        family = series.family
        return (
            family.learner,
            series.is_scalable,
            family.subset if self.folds[0].test.window else None,
        )

    def _find_reference(self, series: TrialSeries) -> Trial | None:
        """Return the latest measured trial of `series`, or else the first of its code group."""
        measured = (
            trial for trial in reversed(series.trials) if trial.cost and trial.cost.measured
        )
        return next(measured, self.reference_trials.get(self._get_code_group(series)))

    def _evaluate_candidates(
        self, step: str, tasks: list[tuple[Candidate, Fold]], max_table_bytes: float | None = None
    ) -> list[Any]:
        results = Parallel(self.jobs, return_as="generator")(
            delayed(evaluate_candidate)(
                candidate,
                fold.training_sets[candidate.subset],
                fold.test_inputs[candidate.subset],
                self.common_parameters,
                self.profiler.input_type,
                max_table_bytes,
            )
            for candidate, fold in tasks
        )
        return self._collect_results(step, results, len(tasks))

    def _collect_results(self, step: str, results: Iterable[Any], total: int) -> list[Any]:
        """Return `results` as a list, reporting progress after each."""
        collected = []
        for result in results:
            collected.append(result)
            self.progress(step, len(collected), total)
        return collected
