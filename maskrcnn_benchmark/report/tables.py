"""Metrics as text tables, in percent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from tabulate import tabulate

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.prediction import RANKS
from maskrcnn_benchmark.structures.psg import ON_BOXES

METRIC_ORDER = "R mR F zR ng-R ng-mR ng-F ng-zR pR A head-mR body-mR tail-mR present-mR".split()


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def text_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left, and the others to the right."""
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)


def protocol_in_words(protocol: str, matching: str | None) -> str:
    """The usual matching goes without saying."""
    return f"{protocol} protocol, one-to-one matching" if matching == Matching.ONE_TO_ONE else f"{protocol} protocol"


def format_result(result: Mapping[str, Any]) -> str:
    """One evaluation, with what is needed to read it right."""
    metrics = result["metrics"]
    protocol = protocol_in_words(result["protocol"], result.get("matching"))
    lines = [f"{result['task']} on {result['split']}: {result['images']:,} images, {protocol}"]
    if "R@100" in metrics:
        lines.append(_table_by_rank(metrics))
        lines.append(f"mAP@0.5: {percent(metrics['mAP@0.5'])}")
        if result.get("predicate_rank") is not None:
            lines.append(f"Predicate rank: {result['predicate_rank']:.2f}")
        if source := result["zero_shot_source"]:
            lines.append(f"Zero-shot: {source}, in {result['images_scored_zero_shot']:,} images")
    else:
        rows = [[name, percent(value)] for name, value in metrics.items()]
        lines.append(text_table(["", "%"], rows))
    return "\n".join(lines + _cautions(result))


def _table_by_rank(metrics: Mapping[str, float | None]) -> str:
    rows = []
    for name in METRIC_ORDER:
        if f"{name}@100" in metrics:
            rows.append([name] + [percent(metrics[f"{name}@{k}"]) for k in RANKS])
    return text_table([""] + [f"@{k}" for k in RANKS], rows)


def _cautions(result: Mapping[str, Any]) -> list[str]:
    lines = []
    if result.get("psg_on_boxes"):
        lines.append(ON_BOXES)
    if absent := result.get("absent_predicates"):
        lines.append(f"Not in this split, and so 0 in mR: {first_few(absent, 12)}")
    if shortlist := result.get("pair_shortlist"):
        lines.append(f"Approximate: only a shortlist of {shortlist:,} pairs per image was scored")
    if result.get("relation_nms"):
        lines.append("With relation NMS, which raises the recall of any model")
    if seen := result.get("training_images"):
        lines.append(f"Too high: the model was trained on {seen:,} of these images")
    if "pairs_cut_to" in result:
        lines.append(
            f"The predictions were cut to {result['pairs_cut_to']} pairs, so metrics at a larger K are left out"
        )
    return lines


def format_per_predicate(result: Mapping[str, Any]) -> str:
    """The metrics of each predicate, most frequent first."""
    columns = {name: values for name, values in result["per_predicate"].items() if not name.startswith("ng-")}
    counts = result["predicate_counts"]
    rows = []
    for index in sorted(range(len(counts)), key=lambda index: -counts[index]):
        cells = [percent(values[index]) for values in columns.values()]
        rows.append([result["predicates"][index], result["predicate_groups"][index], str(counts[index]), *cells])
    return text_table(["predicate", "group", "relations", *columns], rows)


def format_comparison(runs: Mapping[str, Mapping[str, float | None]], names: Sequence[str]) -> str:
    """One row for each run, with the metrics of these names."""
    rows = []
    for run_name, metrics in runs.items():
        rows.append([run_name] + [percent(metrics[name]) for name in names])
    return text_table(["", *names], rows)


def format_counts(splits: Sequence[Split]) -> str:
    """One row for each split, with its size."""
    rows = []
    for split in splits:
        _, _, predicates = split.relations.rows.T
        classes_used = len(np.unique(split.labels.rows))
        predicates_used = len(np.unique(predicates))
        counts = [len(split), len(split.boxes.rows), len(predicates), classes_used, predicates_used]
        rows.append([split.name] + [f"{count:,}" for count in counts])
    return text_table(["", "images", "boxes", "relations", "classes used", "predicates used"], rows)


def format_distribution(splits: Sequence[Split]) -> str:
    """The relations of each predicate in each split, most frequent first."""
    counts_by_split = [_predicate_counts(split) for split in splits]
    totals: Counter[str] = Counter()
    for counts in counts_by_split:
        totals.update(counts)
    num_relations = max(1, totals.total())

    rows = []
    for name, total in totals.most_common():
        cells = [f"{counts.get(name, 0):,}" for counts in counts_by_split]
        rows.append([name, *cells, percent(total / num_relations)])
    split_names = [PurePath(split.name).name for split in splits]
    return text_table(["predicate", *split_names, "% of all"], rows)


def _predicate_counts(split: Split) -> dict[str, int]:
    """The number of relations of every predicate of the split's vocabulary, by name."""
    _, _, predicates = split.relations.rows.T
    counts = np.bincount(predicates, minlength=split.vocabulary.num_predicates)
    return dict(zip(split.vocabulary.predicates, counts[1:].tolist(), strict=True))
