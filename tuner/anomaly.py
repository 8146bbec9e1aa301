"""Fitting an anomaly detector to a budget.

Without anomalies there is no accuracy to select by. So the result is the default detector if that
fits, and otherwise the one that gives up least: first centers, then window features.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ..boards.board import Board
from ..codegen.options import EmitOptions
from ..trainer.common.errors import KilofitError
from ..trainer.data.dataset import Dataset
from ..trainer.learners.anomaly import AnomalyDetector
from ..trainer.metrics import evaluate_model
from ..trainer.model.kernels.anomaly import AnomalyKernel
from ..trainer.model.model import Model
from ..trainer.preprocessing.anomaly_features import keep_statistics_only
from .budget import Budget, Cost
from .candidates import Candidate
from .features import FeatureSubset
from .profiler import FINAL_ROW_COUNT, TRIAL_ROW_COUNT, ResourceProfiler, find_mismatches
from .report import format_infeasible_error
from .result import ParetoPoint, TuningResult
from .trials import ProgressCallback

# With fewer centers than this, window features go first.
_MIN_CENTERS_WITH_ALL_FEATURES = 4


def tune_detector(
    data: Dataset,
    board: Board,
    budget: Budget,
    settings: dict[str, Any],
    optimizations: Sequence[str],
    input: str | None,
    folds: int | None,
    test: Dataset | None,
    progress: ProgressCallback,
    report: Callable[[str], None],
) -> TuningResult:
    """Return the most complete detector within `budget`. Raise KilofitError if none fits.

    `optimizations` are the allowed --optimize values. The other arguments are those of `tune`.
    """

    def fit_candidate(candidate: Candidate, notes: list[str]) -> Model:
        learner = AnomalyDetector(**candidate.hyperparameters, **settings)
        rows = keep_statistics_only(data) if candidate.subset.family else data
        return learner.fit_dataset(rows, folds, notes.append, candidate.subset.size)

    default = fit_candidate(Candidate(AnomalyDetector.name, {}), [])
    candidates = list(_list_candidates(default))
    input_type = EmitOptions.for_model(default, optimize=optimizations[0], input=input).input
    inputs = data.samples or data
    profiler = ResourceProfiler(board, inputs.x, input_type, inputs.recording_ids, budget.seconds)
    profiler.validate_budget(budget)
    budget = profiler.clamp_budget(budget, [fit_candidate(candidates[-1], [])])
    over_budget: list[tuple[Candidate, Cost]] = []
    for index, candidate in enumerate(candidates):
        progress("Measuring", index, len(candidates))
        model = fit_candidate(candidate, notes := [])
        model = replace(model, optimize=optimizations[0], input=input_type)
        cost = None
        for row_count in (TRIAL_ROW_COUNT, FINAL_ROW_COUNT):
            recordings = profiler.select_recordings(model, row_count)
            is_final = row_count == FINAL_ROW_COUNT
            cost = profiler.measure_cost(model, model.optimize, recordings, is_final)
            if not budget.allows_cost(cost):
                over_budget += [(candidate, cost)] if cost else []
                break
        else:
            if not cost or not (firmware := profiler.try_build_firmware(model)):
                continue
            report("\n".join(notes))
            if test is not None:
                model.validation = evaluate_model(model, test).to_validation("held-out data")
            assert model.validation
            winner = ParetoPoint(candidate, model.validation.accuracy, cost)
            progress("Verifying", 0, 1)
            return TuningResult(
                model=model,
                winner=winner,
                pareto_front=[winner],
                budget=budget,
                trial_count=index + 1,
                verified_row_count=sum(map(len, recordings)),
                mismatches=find_mismatches(firmware, recordings),
            )
    closest = min(over_budget, key=lambda p: budget.compute_utilization(p[1]), default=(None, None))
    raise KilofitError(format_infeasible_error(budget, *closest))


def _list_candidates(default: Model) -> Iterator[Candidate]:
    """Yield ever smaller detectors, from `default`."""
    assert isinstance(default.kernel, AnomalyKernel)
    name, center_count = default.learner, len(default.kernel.distance.centers)
    yield Candidate(name, {})
    min_count = _MIN_CENTERS_WITH_ALL_FEATURES if default.window else 1
    while center_count > min_count:
        center_count = max(2 * center_count // 3, min_count)
        yield Candidate(name, {"prototypes": center_count})
    if not default.window:
        return
    families = list(default.window.group_by_family())
    # The other families need more code and RAM, however few of their features remain.
    for family in [None, "statistics"] if "statistics" in families and families[1:] else [None]:
        size = len(default.schema.features)
        while size > (len(default.window.channels) if family or not families[1:] else 12):
            size = 2 * size // 3
            yield Candidate(name, {"prototypes": center_count}, FeatureSubset(size, family))
    smallest = FeatureSubset(1, "statistics" if "statistics" in families else None)
    yield Candidate(name, {"prototypes": 1}, smallest)
