"""Metrics as text tables, in percent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from tabulate import tabulate

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.prediction import RANKS

_ROWS = ("R", "mR", "F", "zR", "ng-R", "ng-mR", "ng-F", "ng-zR", "A", "head-mR", "body-mR", "tail-mR", "present-mR")


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def text_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, disable_numparse=True, colalign=["left"] + ["right"] * (len(headers) - 1))


def format_result(result: Mapping[str, Any]) -> str:
    """One evaluation, with what is needed to read it right."""
    metrics = result["metrics"]
    lines = [f"{result['task']} on {result['split']}: {result['images']:,} images, {result['protocol']} protocol"]
    if "R@100" in metrics:
        rows = [[name, *(percent(metrics[f"{name}@{k}"]) for k in RANKS)] for name in _ROWS if f"{name}@100" in metrics]
        lines += [text_table(["", *(f"@{k}" for k in RANKS)], rows), f"mAP@0.5: {percent(metrics['mAP@0.5'])}"]
        if source := result["zero_shot_source"]:
            lines.append(f"Zero-shot: {source}, in {result['images_scored_zero_shot']:,} images")
    else:
        lines.append(text_table(["", "%"], [[name, percent(value)] for name, value in metrics.items()]))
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
    return "\n".join(lines)


def format_per_predicate(result: Mapping[str, Any]) -> str:
    """Most frequent predicate first."""
    columns = {name: values for name, values in result["per_predicate"].items() if not name.startswith("ng-")}
    rows = [
        [
            name,
            result["predicate_groups"][n],
            str(result["predicate_counts"][n]),
            *(percent(c[n]) for c in columns.values()),
        ]
        for n, name in enumerate(result["predicates"])
    ]
    return text_table(["predicate", "group", "relations", *columns], sorted(rows, key=lambda row: -int(row[2])))


def format_comparison(runs: Mapping[str, Mapping[str, float | None]], names: Sequence[str]) -> str:
    """One row for each run's metrics."""
    return text_table(
        ["", *names], [[run, *(percent(metrics[name]) for name in names)] for run, metrics in runs.items()]
    )


def format_counts(splits: Sequence[Split]) -> str:
    def counts(split: Split) -> tuple[int, ...]:
        used = (len(np.unique(labels)) for labels in (split.labels.rows, split.relations.rows[:, 2]))
        return len(split), len(split.boxes.rows), len(split.relations.rows), *used

    headers = ["", "images", "boxes", "relations", "classes used", "predicates used"]
    return text_table(headers, [[split.name, *(f"{count:,}" for count in counts(split))] for split in splits])


def format_distribution(splits: Sequence[Split]) -> str:
    """The relations of each predicate, most frequent first."""
    counts = [
        Counter(split.vocabulary.predicates[own - 1] for own in split.relations.rows[:, 2].tolist()) for split in splits
    ]
    total = sum(counts, Counter[str]())
    names = dict.fromkeys(name for split in splits for name in split.vocabulary.predicates)
    rows = [
        [name, *(f"{own[name]:,}" for own in counts), percent(total[name] / max(1, total.total()))]
        for name in sorted(names, key=lambda name: -total[name])
    ]
    return text_table(["predicate", *(PurePath(split.name).name for split in splits), "% of all"], rows)
