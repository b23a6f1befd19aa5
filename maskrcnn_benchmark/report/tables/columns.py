"""What a table's columns can show: the metrics, and a few figures that are no percentages, of which less is better."""

from collections.abc import Sequence

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.runs.result import Cost
from maskrcnn_benchmark.runs.stored import Run

PREDICATE_RANK = "PRank"
PARAMETERS = "params (M)"
WITH_FROZEN = "params with frozen (M)"  # it stands beside PARAMETERS, for results that have only this count
TIME = "ms/image"
OPERATIONS = "GMACs/image"
_TYPED_AS = {"prank": PREDICATE_RANK, "parameters": PARAMETERS, "time": TIME, "operations": OPERATIONS}
_DECIMALS = {PREDICATE_RANK: 2, PARAMETERS: 2, WITH_FROZEN: 2, TIME: 1, OPERATIONS: 3}


def columns_named(names: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """The columns that the user means. A name that is no column of these runs is refused."""
    known = {metric for run in runs for metric in run.result.metrics} | _TYPED_AS.keys()
    columns = [_TYPED_AS.get(name.lower(), name) for name in names]
    for column in columns:
        if column not in known and is_percentage(column):
            raise InputError(f"no run has {column}.{suggestion(column, known)}")
    return columns


def is_percentage(column: str) -> bool:
    return column not in _DECIMALS


def decimals_of(column: str) -> int:
    return _DECIMALS.get(column, 1)


def value_in(column: str, run: Run) -> float | None:
    """The run's figure as the table shows it, so a metric in percent. None if it has none."""
    if is_percentage(column):
        value, factor = run.result.metrics.get(column), 100.0
    else:
        cost = run.cost or Cost()
        figures: dict[str, tuple[float | None, float]] = {
            PREDICATE_RANK: (run.result.predicate_rank, 1),
            PARAMETERS: (cost.parameters, 1e-6),
            WITH_FROZEN: (cost.parameters_with_frozen, 1e-6),
            TIME: (cost.seconds_per_image, 1000),
            OPERATIONS: (cost.multiply_adds, 1e-9),
        }
        value, factor = figures[column]
    return None if value is None else value * factor
