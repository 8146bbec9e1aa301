"""A search's result as text and as --json fields."""

import math
from typing import Any

from ..trainer.common.formatting import format_percent, format_table
from .budget import Budget, Cost
from .candidates import Candidate
from .result import ParetoPoint, TuningResult


def _format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{3 if seconds >= 1e-5 else 4}f}"


def format_resources(flash: float, ram: float, seconds: float) -> str:
    """Return a cost's usage or a budget's limits as text, without infinite values or a 0 time."""
    sizes = [(flash, "flash"), (ram, "RAM")]
    parts = [f"{int(size):,} bytes of {memory}" for size, memory in sizes if size < math.inf]
    if 0 < seconds < math.inf:
        parts.append(f"{_format_milliseconds(seconds)} ms")
    return ", ".join(parts)


def format_infeasible_error(budget: Budget, closest: Candidate | None, cost: Cost | None) -> str:
    """Return the error for a search without a feasible model. `cost` is that of `closest`."""
    summary = f"No model fits in {format_resources(*budget.limits)}."
    if not closest or not cost:
        return f"{summary} None is close. Raise the limits, or allow other learners."
    limits = zip(("--max-flash", "--max-ram", "--max-time"), cost.usage, budget.limits, strict=True)
    exceeded = [option for option, used, limit in limits if used > limit]
    hint = (
        f"Raise {' and '.join(exceeded)}"
        if exceeded
        else "It exceeds the budget when fitted on all rows. Raise a limit"
    )
    if cost.bound_seconds == math.inf:
        hint = "No bound on its time can be derived. Remove --max-time, or allow other learners"
    return (
        f"{summary} The closest is {closest}, with --optimize {cost.optimize}: "
        f"{format_resources(*cost.usage)}. {hint}."
    )


def format_pareto_table(result: TuningResult) -> list[str]:
    """Return the lines of a table of the Pareto front, with * on the selected model."""
    is_regression = result.model.target is not None
    rows = [["", "model", "optimize", "R²" if is_regression else "score", "flash", "RAM", "ms"]]
    for point in result.pareto_front:
        cost = point.cost
        rows.append(
            [
                "*" if point is result.winner else "",
                str(point.candidate),
                cost.optimize,
                f"{point.score:.4f}" if is_regression else format_percent(point.score),
                f"{cost.flash:,}",
                f"{cost.ram:,}",
                "-" if cost.seconds is None else _format_milliseconds(cost.usage[2]),
            ]
        )
    return format_table(rows, 3)


def build_json_fields(result: TuningResult) -> dict[str, Any]:
    limits = (limit if limit < math.inf else None for limit in result.budget.limits)
    return _build_point_fields(result.winner) | {
        "input": result.model.input,
        "budget": dict(zip(("flash", "ram", "seconds"), limits, strict=True)),
        "tried": result.trial_count,
        "trade_off": [_build_point_fields(point) for point in result.pareto_front],
        "samples": result.verified_row_count,
        "mismatches": len(result.mismatches),
        "emulated": True,
    }


def _build_point_fields(point: ParetoPoint) -> dict[str, Any]:
    candidate, cost = point.candidate, point.cost
    return {
        "model": candidate.learner,
        "settings": candidate.hyperparameters,
        "features": candidate.subset.size,
        **({"feature_family": candidate.subset.family} if candidate.subset.family else {}),
        "score": point.score,
        "optimize": cost.optimize,
        "flash": cost.flash,
        "ram": cost.ram,
        "mean_seconds": cost.mean_seconds,
        "max_seconds": cost.seconds,
        "bound_seconds": cost.bound_seconds,
        **({"max_sample_rate": 1 / cost.push_seconds} if cost.push_seconds else {}),
    }
