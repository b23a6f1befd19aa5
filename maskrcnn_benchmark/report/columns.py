"""What a table's columns can show: the metrics, and three figures that are no percentages."""

from maskrcnn_benchmark.report.runs import Run

PREDICATE_RANK = "PRank"
PARAMETERS = "params (M)"
TIME = "ms/image"
# Of each, less is better. By what a user may type for it.
PLAIN_COLUMNS = {"prank": PREDICATE_RANK, "parameters": PARAMETERS, "time": TIME}


def column_named(name: str) -> str:
    return PLAIN_COLUMNS.get(name.lower(), name)


def is_percentage(column: str) -> bool:
    return column not in PLAIN_COLUMNS.values()


def decimals_of(column: str) -> int:
    return 2 if column in (PREDICATE_RANK, PARAMETERS) else 1


def value_in(column: str, run: Run) -> float | None:
    """The run's figure as the table shows it, so a metric in percent. None if it has none."""
    if is_percentage(column):
        value, factor = run.result["metrics"].get(column), 100.0
    elif run.is_quoted:
        return None
    elif column == PREDICATE_RANK:
        value, factor = run.result.get("predicate_rank"), 1
    elif column == PARAMETERS:
        value, factor = run.cost.get("parameters"), 1e-6
    else:
        value, factor = run.cost.get("seconds_per_image"), 1000
    return None if value is None else value * factor
