"""The tuner's entry point: from a dataset and a budget to a measured, verified model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

from msgspec.structs import replace

from ..boards.board import Board, resolve_board
from ..codegen.options import EmitOptions
from ..trainer.common.errors import KilofitError, require
from ..trainer.data.dataset import Dataset
from ..trainer.data.recordings import compute_model_inputs
from ..trainer.learners import get_learners, make_learner
from ..trainer.learners.incremental import LEARNING_PARAMETERS
from ..trainer.metrics import evaluate_model
from ..trainer.model.learning.stores import REJECT_CONFLICT
from ..trainer.model.model import Model, Optimize
from ..trainer.model.postprocessors import Predictions
from ..trainer.model.target import ValuePredictions
from ..trainer.training import add_novelty_detector, check_detector_options, check_test_classes
from .anomaly import tune_detector
from .budget import Budget
from .candidates import Candidate, build_families
from .cross_validation import plan_cross_validation
from .features import FeatureSelector, TrainingSet, subsample_rows
from .novelty import choose_distance_bytes
from .profiler import FINAL_ROW_COUNT, ResourceProfiler, find_mismatches
from .report import format_infeasible_error
from .result import ParetoPoint, TuningResult
from .search import Search
from .trials import ProgressCallback, Trial, TrialRunner

MAX_EFFORT = 100
_STUMP = Candidate("tree", {"max_depth": 1})


def tune(
    data: Dataset,
    board: Board,
    budget: Budget | None = None,
    *,
    learners: Sequence[str] = (),
    settings: dict[str, Any] | None = None,
    optimize: str | None = None,
    input: str | None = None,
    folds: int | None = None,
    test: Dataset | None = None,
    reject: bool = False,
    false_positive_rate: float | None = None,
    effort: int = 1,
    jobs: int = -1,
    progress: ProgressCallback = lambda *_: None,
    report: Callable[[str], None] = lambda _: None,
) -> TuningResult:
    """Return the most accurate model within `budget` on `board`. Raise KilofitError if none fits.

    The task is regression if `data` has targets, and anomaly detection if it has one class.
    `learners` names the learners to search (default: all of the task's), and `settings` holds
    hyperparameters that all of them take, such as `random_state`. `progress` is called with a
    step's name, its completed count and its total, and `report` with notes. The other keywords are
    the options of `kilofit tune`.
    """
    task, common_parameters, budget = data.task, settings or {}, budget or Budget()
    is_learnable = not LEARNING_PARAMETERS.isdisjoint(common_parameters)
    require(not (reject and is_learnable), REJECT_CONFLICT)
    # If no learner takes the settings, the first one's error follows.
    supporting = [
        name
        for name, learner in get_learners(task).items()
        if common_parameters.keys() <= learner().get_params().keys()
    ]
    learner_names = list(dict.fromkeys(learners or supporting or get_learners(task)))
    for name in learner_names:
        # Raises if the name or a hyperparameter is invalid.
        make_learner(name, common_parameters, task)
    require(1 <= effort <= MAX_EFFORT, f"effort is {effort}; expected 1 to {MAX_EFFORT}.")
    require(
        folds is None or folds >= 2,
        f"folds is {folds}; expected at least 2, since model selection uses cross-validation.",
    )
    board = resolve_board(board, None)
    require(
        board.emulator,
        f"The {board.name} board has no emulator to measure models on. Set emulator in its board "
        "file, or tune for a board with the same processor.",
    )
    check_test_classes(data, test)
    check_detector_options(task, reject, false_positive_rate)
    optimizations = [optimize] if optimize else get_args(Optimize)
    if task == "anomaly":
        rate = {"false_positive_rate": false_positive_rate} if false_positive_rate else {}
        return tune_detector(
            data,
            board,
            budget,
            common_parameters | rate,
            optimizations,
            input,
            folds,
            test,
            progress,
            report,
        )
    seed = common_parameters.get("random_state", 0)
    # The firmware of a learnable model is larger, so its baseline is learnable too.
    baseline = (
        Candidate("knn", {"prototypes": len(data.schema.classes)}) if is_learnable else _STUMP
    )
    # Validates the options, and the values of `settings`, before any slow step.
    stump = baseline.fit(TrainingSet(subsample_rows(data, 1000, 0)), common_parameters)
    input_type = EmitOptions.for_model(stump, optimize=optimize, input=input).input
    inputs = data.samples or data
    profiler = ResourceProfiler(board, inputs.x, input_type, inputs.recording_ids, budget.seconds)
    profiler.validate_budget(budget)

    plan = plan_cross_validation(
        data,
        common_parameters,
        fold_count=folds,
        seed=seed,
        balanced=common_parameters.get("balance", "none") != "none",
        reject=reject,
        effort=effort,
        jobs=jobs,
        report=report,
        progress=progress,
    )
    selector, fold_indices = plan.selector, plan.fold_indices

    def fit_pipeline(candidate: Candidate, training_set: TrainingSet, distance_bytes: int) -> Model:
        def fit(dataset: Dataset) -> Model:
            return candidate.fit(training_set.replace_rows(dataset), common_parameters)

        model = fit(training_set.data)
        if not reject:
            return model
        options = {"rate": false_positive_rate, "max_distance_bytes": distance_bytes}
        return add_novelty_detector(model, fit, training_set.data, folds, seed, **options)

    first_fold, distance_bytes = selector.folds[0], 0
    if reject:
        fit_baseline = partial(fit_pipeline, _STUMP, next(iter(first_fold.training_sets.values())))
        distance_bytes = choose_distance_bytes(fit_baseline, profiler, budget)
        if not distance_bytes:
            report("The budget has no room for the distance test, so --reject tests only ranges.")

    def predict_fold(trial: Trial, index: int) -> Predictions | ValuePredictions:
        if not reject:
            return trial.predictions[index]
        # A novelty detector changes predictions, so refit the fold's model with one.
        fold = selector.folds[index]
        model = fit_pipeline(
            trial.candidate, fold.training_sets[trial.candidate.subset], distance_bytes
        )
        return model.compute_predictions(compute_model_inputs(model, fold.test))

    baselines = {
        subset: fit_pipeline(baseline, training_set, distance_bytes)
        for subset, training_set in first_fold.training_sets.items()
    }
    budget = profiler.clamp_budget(budget, list(baselines.values()))
    detectors = {subset: model.novelty_detector for subset, model in baselines.items()}
    runner = TrialRunner(
        profiler,
        budget,
        optimizations,
        selector.folds,
        common_parameters,
        jobs,
        progress,
        detectors,
    )
    search = Search(runner, plan, effort)
    search.explore_families(build_families(learner_names, first_fold, common_parameters), seed)

    feature_selector = FeatureSelector(data, common_parameters, keep_statistics=reject)
    while shortlist := search.evaluate_shortlist():
        complete_trials = search.get_complete_trials()
        selected = selector.select_trial(complete_trials, fold_indices)
        progress("Refitting", 0, 1)
        candidate = selected.candidate
        model = fit_pipeline(
            candidate, feature_selector.select_subset(candidate.subset), distance_bytes
        )
        recordings = profiler.select_recordings(model, FINAL_ROW_COUNT)
        cost = runner.measure_cost(model, recordings, optimizations[0], is_final=True)
        if not cost or not budget.allows_cost(cost):
            search.reject_trial(selected, cost)
            continue
        model = replace(model, optimize=cost.optimize, input=input_type)
        if not (firmware := profiler.try_build_firmware(model)):
            search.reject_trial(selected, None)
            continue
        if test is not None:
            model.validation = evaluate_model(model, test).to_validation("held-out data")
        else:
            model.validation = plan.compute_validation(model, complete_trials, predict_fold)
        score = selector.compute_score(selected, fold_indices)
        winner = ParetoPoint(candidate, score, cost)
        alternatives = [
            ParetoPoint(trial.candidate, selector.compute_score(trial, fold_indices), trial.cost)
            for trial in selector.compute_pareto_front(shortlist, fold_indices)
            if trial is not selected and trial.cost
        ]
        progress("Verifying", 0, 1)
        return TuningResult(
            model=model,
            winner=winner,
            pareto_front=sorted([*alternatives, winner], key=lambda point: point.cost.flash),
            budget=budget,
            trial_count=sum(bool(trial.predictions) for trial in search.trials),
            verified_row_count=sum(map(len, recordings)),
            mismatches=find_mismatches(firmware, recordings),
        )
    closest = search.find_closest_trial()
    raise KilofitError(
        format_infeasible_error(budget, closest and closest.candidate, closest and closest.cost)
    )
