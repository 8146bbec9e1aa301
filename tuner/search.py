"""The search strategy: scale each family towards the budget, and eliminate the worst each round."""

import math
from dataclasses import dataclass, field

from .budget import Budget, Cost
from .candidates import Family
from .cross_validation import CrossValidationPlan
from .features import subsample_rows
from .trials import Trial, TrialRunner, TrialSeries

# For each round: the fraction of the largest feasible value to try, and the families to keep.
_ROUNDS = [(1 / 9, 4), (1 / 3, 3), (1, 2)]
# The expected gain in score from tripling a model, as a fraction of the previous such gain.
_GAIN_DECAY = 0.5
# The fractions on a small table, where every family is kept and is scored on every fold.
_UNSCREENED_FRACTIONS = 1 / 6, 1
# Each scalable series starts with two sizing trials, which give the slope of its cost. They are
# fitted on a subsample, at values that are at least _SIZING_STEP apart if the range allows.
_SIZING_TRIAL_COUNT, _SIZING_ROW_COUNT, _SIZING_STEP = 2, 600, 20
# The target fractions of the flash, RAM and time limits. Worst-case time extrapolates least well.
_TARGET_UTILIZATIONS = (0.995, 1, 0.95)
_MAX_ATTEMPTS = 3
# The factor that reduces a value whose cost is unknown.
_BACKOFF_FACTOR = 0.75
# The shortlist's Pareto points: their number, and the largest ratio of one's flash to the next's.
_MAX_PARETO_POINTS, _MAX_FLASH_RATIO = 7, 0.75


@dataclass
class Search:
    runner: TrialRunner
    plan: CrossValidationPlan
    effort: int
    all_series: list[TrialSeries] = field(default_factory=list)

    @property
    def trials(self) -> list[Trial]:
        return [trial for series in self.all_series for trial in series.trials]

    def explore_families(self, families: list[Family], seed: int) -> None:
        """Try every value of each listed family, and scale the other families in rounds."""
        self.all_series = [
            TrialSeries(family, self.runner.optimizations[0])
            for family in families
            if family.parameter_range.min_table_bytes <= self.runner.max_table_bytes
        ]
        listed = [series for series in self.all_series if not series.is_scalable]
        self._run_trials(
            "Small models", [Trial(series, value) for series in listed for value in series.values]
        )
        scalable = [series for series in self.all_series if series.is_scalable]
        active = self._run_sizing_trials(scalable, seed)
        if not self.plan.screening_indices:
            for number, fraction in enumerate(_UNSCREENED_FRACTIONS, 1):
                self._scale_series(
                    f"Round {number} of {len(_UNSCREENED_FRACTIONS)}", active, fraction
                )
            return
        for number, (fraction, keep_count) in enumerate(_ROUNDS, 1):
            improving = [series for series in active if self._is_promising(series)]
            self._scale_series(f"Round {number} of {len(_ROUNDS)}", improving, fraction)
            active = self._select_top_series(
                active, keep_count * self.effort, keep_each_learner=number == 1
            )
        # Much smaller models of the best families may be as accurate.
        targets = [
            (series, min(trial.value for trial in self._filter_scored(series.trials)) / divisor)
            for series in active
            for divisor in (3, 9)
        ]
        self._try_values("Smaller models", targets)

    def evaluate_shortlist(self) -> list[Trial]:
        """Return the shortlist, once all of it is measured, feasible and scored on every fold."""
        while True:
            shortlist = self._build_shortlist()
            estimated = [trial for trial in shortlist if trial.cost and not trial.cost.measured]
            self.runner.measure_trials(estimated)
            if not estimated:
                self.runner.predict_folds("Shortlist", shortlist, self.plan.fold_indices)
                if all(map(self.runner.is_feasible, shortlist)):
                    return shortlist
            for trial in shortlist:
                if not self.runner.is_feasible(trial):
                    self.reject_trial(trial, trial.cost)

    def get_complete_trials(self) -> list[Trial]:
        """Return the feasible trials that have predictions for every fold."""
        return [
            trial
            for trial in self._filter_scored(self.trials)
            if all(index in trial.predictions for index in self.plan.fold_indices)
        ]

    def reject_trial(self, trial: Trial, cost: Cost | None) -> None:
        """Record the trial's infeasible `cost`, and try a smaller value if its family scales."""
        trial.cost = cost
        if trial.series.is_scalable:
            self._try_values("A smaller model", [(trial.series, self._reduce_value(trial))])

    def find_closest_trial(self) -> Trial | None:
        """Return the trial with the lowest budget utilization, with its cost measured."""
        while utilizations := {
            trial: self.runner.budget.compute_utilization(trial.cost)
            for trial in self.trials
            if trial.cost and trial.model
        }:
            closest = min(utilizations, key=lambda trial: utilizations[trial])
            if closest.cost and closest.cost.measured:
                return closest
            self.runner.measure_trials([closest])
        return None

    def _run_trials(self, step: str, trials: list[Trial]) -> None:
        self.runner.fit_trials(step, trials)
        self.runner.predict_folds(step, trials, self.plan.search_indices)

    def _filter_scored(self, trials: list[Trial]) -> list[Trial]:
        """Return the `trials` that are feasible and have predictions."""
        return [trial for trial in trials if trial.predictions and self.runner.is_feasible(trial)]

    def _compute_score(self, trial: Trial) -> float:
        return self.plan.selector.compute_score(trial, self.plan.search_indices)

    def _compute_series_scores(self, series: TrialSeries) -> list[float]:
        return [self._compute_score(trial) for trial in self._filter_scored(series.trials)]

    def _run_sizing_trials(self, scalable: list[TrialSeries], seed: int) -> list[TrialSeries]:
        """Run the sizing trials, and return the series whose smallest value is feasible."""
        first_fold = self.runner.folds[0]
        training_sets = {
            subset: each.replace_rows(subsample_rows(each.data, _SIZING_ROW_COUNT, seed))
            for subset, each in first_fold.training_sets.items()
        }
        sizing_fold = first_fold._replace(training_sets=training_sets)
        smallest = [Trial(series, series.values[0]) for series in scalable]
        self.runner.fit_trials("Sizing", smallest, sizing_fold)
        larger = [
            Trial(
                trial.series,
                min(max(2 * trial.value, trial.value + _SIZING_STEP), trial.series.values[-1]),
            )
            for trial in smallest
            if self.runner.is_feasible(trial)
        ]
        self.runner.fit_trials("Sizing", larger, sizing_fold)
        return [trial.series for trial in larger]

    def _scale_series(self, step: str, active: list[TrialSeries], fraction: float) -> None:
        """Try each series at `fraction` of the largest value that is estimated to fit."""
        budget = self.runner.budget
        self._try_values(
            step, [(series, _extrapolate_max_value(series, budget) * fraction) for series in active]
        )

    def _try_values(self, step: str, targets: list[tuple[TrialSeries, float]]) -> None:
        """Try each series at its target value, and retry lower while that is infeasible."""
        for _ in range(_MAX_ATTEMPTS):
            unique_targets = dict.fromkeys(
                (series, max(int(value), series.values[0])) for series, value in targets
            )
            trials = [
                Trial(series, value)
                for series, value in unique_targets
                if all(trial.value != value for trial in series.trials[_SIZING_TRIAL_COUNT:])
            ]
            self._run_trials(step, trials)
            targets = [
                (trial.series, self._reduce_value(trial))
                for trial in trials
                if not self.runner.is_feasible(trial)
            ]

    def _reduce_value(self, trial: Trial) -> float:
        """Return the value to try after the infeasible `trial`."""
        if trial.cost is None:
            return trial.value * _BACKOFF_FACTOR
        return min(_extrapolate_max_value(trial.series, self.runner.budget, trial), trial.value - 1)

    def _is_promising(self, series: TrialSeries) -> bool:
        """Return whether the latest gain in score is significant, and the next could lead."""
        scores = self._compute_series_scores(series)
        if len(scores) < 2:
            return True
        previous, latest = scores[-2:]
        best_score = max(map(self._compute_score, self._filter_scored(self.trials)))
        can_lead = latest + (latest - previous) * _GAIN_DECAY * self.effort >= best_score
        return can_lead and not self.plan.selector.is_gain_negligible(previous, latest)

    def _select_top_series(
        self, active: list[TrialSeries], count: int, keep_each_learner: bool
    ) -> list[TrialSeries]:
        """Return the `count` best series and, with `keep_each_learner`, each learner's best."""
        scores = {series: self._compute_series_scores(series) for series in active}
        ranked = sorted(
            (series for series in active if scores[series]), key=lambda series: -max(scores[series])
        )
        best_by_learner = {series.family.learner: series for series in reversed(ranked)}
        return [
            series
            for rank, series in enumerate(ranked)
            if rank < count or (keep_each_learner and series in best_by_learner.values())
        ]

    def _build_shortlist(self) -> list[Trial]:
        """Return the top-scoring trials, the selector's choice and spaced Pareto points."""
        trials = self._filter_scored(self.trials)
        if not trials:
            return []
        selector, fold_indices = self.plan.selector, self.plan.search_indices
        ranked = sorted(trials, key=lambda trial: (-self._compute_score(trial), trial.flash))
        shortlist = [*ranked[: 2 * self.effort], selector.select_trial(trials, fold_indices)]
        spaced: list[Trial] = []
        for trial in reversed(selector.compute_pareto_front(trials, fold_indices)):
            if not spaced or trial.flash <= _MAX_FLASH_RATIO * spaced[-1].flash:
                spaced.append(trial)
        return list(dict.fromkeys(shortlist + spaced[:_MAX_PARETO_POINTS]))


def _extrapolate_max_value(
    series: TrialSeries, budget: Budget, latest: Trial | None = None
) -> float:
    """Return the largest value that fits if cost is linear through the first trial and `latest`.

    `latest` defaults to the last trial that has a cost and a larger value than the first.
    """
    first, max_value = series.trials[0], float(series.values[-1])
    latest = latest or next(
        (trial for trial in reversed(series.trials) if trial.cost and trial.value > first.value),
        first,
    )
    if not first.cost or not latest.cost or latest.value == first.value:
        return max_value
    for first_usage, latest_usage, limit, utilization in zip(
        first.cost.usage, latest.cost.usage, budget.limits, _TARGET_UTILIZATIONS, strict=True
    ):
        if latest_usage > first_usage and limit < math.inf:
            fraction = (limit * utilization - first_usage) / (latest_usage - first_usage)
            max_value = min(max_value, first.value + (latest.value - first.value) * fraction)
    return max_value
