"""One result, or one curve, as a command prints it."""

from dataclasses import replace

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.report.tables import percent, protocol_in_words, text_table
from maskrcnn_benchmark.report.tables.notes import novel_notes, reading_notes
from maskrcnn_benchmark.runs.curve import SCORER_KEYS, Curve
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.structures.prediction import RANKS
from maskrcnn_benchmark.structures.psg import ON_BOXES

METRIC_ORDER = """
R mR F zR novel_object_R novel_relation_R novel_mR ng-R ng-mR ng-F ng-zR pR A head-mR body-mR tail-mR present-mR
""".split()


def format_result(result: Result) -> str:
    """One evaluation, with what is needed to read it right."""
    metrics = result.metrics
    lines = [f"{result.task} on {result.split}: {result.images:,} images, {protocol_in_words(result)}"]
    if "R@100" in metrics:
        names = [name for name in METRIC_ORDER if f"{name}@100" in metrics]
        rows = [[name] + [percent(metrics[f"{name}@{k}"]) for k in RANKS] for name in names]
        lines.append(text_table([""] + [f"@{k}" for k in RANKS], rows))
        lines += [f"{name}: {percent(metrics[name])}" for name in ("mAP@0.5", "InstR") if metrics.get(name) is not None]
        if result.predicate_rank is not None:
            lines.append(f"Predicate rank: {result.predicate_rank:.2f}")
        if result.zero_shot_source:
            lines.append(f"Zero-shot: {result.zero_shot_source}, in {result.images_scored_zero_shot:,} images")
    else:
        lines.append(text_table(["", "%"], [[name, percent(value)] for name, value in metrics.items()]))

    if result.recall_ceiling is not None:
        lines.append(f"Relations with both objects found, the ceiling of R: {percent(result.recall_ceiling)}")
        lines.append(_format_by_size(result))
    if result.psg_on_boxes:
        lines.append(ON_BOXES)
    if result.absent_predicates:
        lines.append(f"Not in this split, and so 0 in mR: {first_few(result.absent_predicates, 12)}")
    lines += novel_notes(result) + reading_notes(result) + _format_reading(result) + result.marks.cautions
    if result.lacking:
        lines.append(f"It lacks: {first_few(result.lacking, 12)}")
    if result.pairs_cut_to is not None:
        lines.append(f"The predictions were cut to {result.pairs_cut_to} pairs, so metrics at a larger K are left out")
    return "\n".join(lines)


def _format_reading(result: Result) -> list[str]:
    """What became of another model's names and answers. The saved result has the whole lists."""
    lines = []
    for way in ("synonym", "encoder"):
        for kind, names in result.reading.get(f"matched_by_{way}", {}).items():
            if matches := [f"{name!r} as {true_name!r}" for name, true_name in names.items()]:
                lines.append(f"{kind.capitalize()} matched by {way}: {first_few(matches, 12)}")
    for kind, counts in result.reading.get("unmatched", {}).items():
        if unmatched := [f"{name!r} ({count:,})" for name, count in counts.items()]:
            lines.append(f"{kind.capitalize()} that matched nothing: {first_few(unmatched, 12)}")
    if failures := [f"image {image}: {cause}" for image, cause in result.reading.get("scored_as_zero", {}).items()]:
        lines.append(f"Scored as 0: {first_few(failures, 10, '; ')}")
    return lines


def _format_by_size(result: Result) -> str:
    recall = f"R@{result.main_rank}"
    rows = []
    for size, figures in result.by_size.items():
        of_relations = [f"{figures['relations']:,}", percent(figures[recall])]
        of_objects = [f"{figures['objects']:,}", percent(figures["objects_found"])]
        rows.append([size, *of_relations, *of_objects])
    return text_table(["size", "relations", recall, "objects", "found"], rows)


def format_per_predicate(result: Result) -> str:
    """The metrics of each predicate, most frequent first."""
    columns = {name: values for name, values in result.per_predicate.items() if not name.startswith("ng-")}
    counts = result.predicate_counts
    rows = []
    for index in sorted(range(len(counts)), key=lambda index: -counts[index]):
        cells = [percent(values[index]) for values in columns.values()]
        rows.append([result.predicates[index], result.predicate_groups[index], str(counts[index]), *cells])
    return text_table(["predicate", "group", "relations", *columns], rows)


def format_curve(curve: Curve) -> str:
    """A table of the points on validation, the test metrics of the chosen one, and the keys that select it."""
    goal = curve.goal
    metrics = list(dict.fromkeys([f"R@{goal.rank}", f"mR@{goal.rank}", goal.metric]))
    validation, *tests = curve.traces

    rows = []
    for index, (value, point) in enumerate(zip(curve.values, validation.points, strict=True)):
        cells = [percent(point[name]) for name in metrics]
        remark = "chosen" if index == curve.chosen else ""
        rows.append([f"{value:g}", *cells, remark])
    condition = f" with R@{goal.rank} at least {goal.min_recall:g}" if goal.min_recall else ""
    lines = [f"Best {goal.metric}{condition} on {validation.result.split}"]
    lines.append(text_table([curve.option, *metrics, ""], rows))
    lines += replace(validation.result.marks, validation_images=0).cautions  # that one goes without saying here

    chosen_value = f"{curve.values[curve.chosen]:g}"
    for test in tests:
        figures = "  ".join(f"{name} {percent(test.result.metrics.get(name))}" for name in metrics)
        lines += [f"With {curve.option} {chosen_value}, on {test.result.split}: {figures}", *test.result.marks.cautions]
    lines.append(f"To use it: {SCORER_KEYS}NAME {curve.scorer} {curve.key} {chosen_value}")
    return "\n".join(lines)
