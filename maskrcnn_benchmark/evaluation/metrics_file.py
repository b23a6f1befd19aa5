"""The --output of `sgg score` and `sgg compare`. It holds a digest of itself, which shows whether it was edited."""

import re
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.runs.folders import OutputFolder

_DIGEST = "content_digest"
# Release 0.2 wrote no digest, so its files are known by their keys.
_REQUIRED_KEYS_OF_0_2 = {"metrics", "task", "protocol", "split", "images"}
_OPTIONAL_KEYS_OF_0_2 = {
    "images_scored",
    "images_scored_zero_shot",
    "zero_shot_source",
    "groups_source",
    "absent_predicates",
    "predicates",
    "predicate_counts",
    "predicate_groups",
    "per_predicate",
    "pairs_cut_to",
}
_METRIC_OF_0_2 = re.compile(
    r"((ng-)?(R|mR|F|zR)|A|(present|head|body|tail)-mR)@(20|50|100)"  # Visual Genome
    r"|(wm|m)?AP_(rel|phr)|score_wtd|score_unweighted"  # Open Images
    r"|mAP@0\.5"
)


def write_metrics_file(path: Path, result: Result) -> None:
    write_json(path, result | {_DIGEST: data_digest(result)})


def check_replaceable(path: Path, is_comparison: bool = False) -> None:
    """Refuse to write over anything but an earlier output of the same command."""
    replaceable = [path.name] if _is_unedited(path, is_comparison) else []
    OutputFolder(path.parent, "scores", adopted=replaceable).check_free([path.name])


def _is_unedited(path: Path, is_comparison: bool) -> bool:
    """Whether the file is as the command left it. A run's metrics.json is not: it has other keys, and no digest."""
    try:
        content = read_json(path)
    except InputError:
        return False
    if not isinstance(content, dict) or ("a" in content) != is_comparison:
        return False
    if _DIGEST not in content:
        return _has_only_keys_of_release_0_2(content)
    digest = content.pop(_DIGEST)
    return digest == data_digest(content)


def _has_only_keys_of_release_0_2(content: dict[str, Any]) -> bool:
    if not _REQUIRED_KEYS_OF_0_2 <= content.keys() <= _REQUIRED_KEYS_OF_0_2 | _OPTIONAL_KEYS_OF_0_2:
        return False
    return _is_keyed_by_metrics(content["metrics"]) and _is_keyed_by_metrics(content.get("per_predicate", {}))


def _is_keyed_by_metrics(section: Any) -> bool:
    return isinstance(section, dict) and all(_METRIC_OF_0_2.fullmatch(name) for name in section)
