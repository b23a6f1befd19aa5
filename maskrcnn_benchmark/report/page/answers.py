"""The tables in words: which rows are better than the baseline, and what each metric means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from maskrcnn_benchmark.evaluation.intervals import Gap
from maskrcnn_benchmark.report.rows import TASK_TITLES, by_column, column_title
from maskrcnn_benchmark.report.tables.comparison import Table
from maskrcnn_benchmark.report.tables.formats import places_of_gaps
from maskrcnn_benchmark.report.tables.notes import few_images_notes, seeds_note

_DEFINITIONS = {
    "R": "Recall: the share of true relations that are among an image's best K triplets. @100 means that K is 100.",
    "mR": "Mean recall: the mean of the predicates' recalls, so a rare predicate counts as much as a common one.",
    "present-mR": "mR over only those predicates that the test set has.",
    "head-mR": "mR over the most frequent predicates.",
    "body-mR": "mR over the predicates of middle frequency.",
    "tail-mR": "mR over the rarest predicates.",
    "F": "The harmonic mean of R and mR. It is high only if both are.",
    "zR": "Zero-shot recall: R over the triplets that the model has not seen in training.",
    "pR": "Pair recall: the share of related pairs of objects that are among the best K, whatever their predicate.",
    "A": "Accuracy: the share of true relations that are recalled if only the annotated pairs are ranked.",
    "novel_object_R": "R over the relations between two novel objects.",
    "novel_relation_R": "R over the relations with a novel predicate.",
    "novel_mR": "mR over the novel predicates.",
    "wmAP_rel": "Average precision of triplets with both boxes right, weighted by the predicates' frequencies.",
    "wmAP_phr": "Average precision of triplets with the box around both objects right, weighted likewise.",
    "score_wtd": "Open Images' score: 0.2 R@50 + 0.4 wmAP_rel + 0.4 wmAP_phr.",
    "mAP": "Mean average precision of the objects. @0.5 is the overlap that a box needs.",
    "ng-": "No graph constraint: a pair of objects may be ranked with several predicates.",
}


@dataclass(frozen=True)
class Answer:
    """Which rows are better, for one task on one benchmark."""

    title: str
    baseline: str
    rows: dict[str, dict[str, list[str]]]  # by row and verdict: the metrics, each with its difference
    notes: list[str]


def answers(tables: Sequence[Table]) -> Iterator[Answer]:
    """Each from the first table that has intervals for its task and benchmark."""
    answered = set()
    for table in tables:
        for column in by_column(run for run in table.runs if not run.is_quoted):
            result = column[0].result
            rows = _verdicts(table, TASK_TITLES[result.task])
            if rows and (result.task, result.benchmark) not in answered:
                answered.add((result.task, result.benchmark))
                notes = [seeds_note(column), *few_images_notes(result)]
                yield Answer(column_title(column), table.baseline, rows, notes)


def _verdicts(table: Table, task: str) -> dict[str, dict[str, list[str]]]:
    rows: dict[str, dict[str, list[str]]] = {}
    places = [place for place in places_of_gaps(table) if table.columns[place][0] == task]
    for name, cells in table.rows.items():
        for place in places:
            if (cell := cells[place]) and cell.gap:
                _, metric = table.columns[place]
                verdicts = rows.setdefault(name, {"Higher": [], "Lower": [], "Could be chance": []})
                verdicts[_verdict(cell.gap)].append(f"{metric} {100 * cell.gap.difference:+.1f}")
    return rows


def _verdict(gap: Gap) -> str:
    if not gap.is_clear:
        return "Could be chance"
    return "Higher" if gap.difference > 0 else "Lower"


def definitions(tables: Sequence[Table]) -> dict[str, str]:
    """Of the metrics that the tables have."""
    used = set()
    for table in tables:
        for _, metric in table.columns:
            name = metric.partition("@")[0]
            used |= {"ng-", name.removeprefix("ng-")} if name.startswith("ng-") else {name}
    return {name: text for name, text in _DEFINITIONS.items() if name in used}
