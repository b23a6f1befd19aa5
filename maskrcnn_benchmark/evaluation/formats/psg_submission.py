"""The format of OpenPSG's challenge: relation.json, and beside it panseg/ with a panoptic PNG for each image."""

from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.evaluation.formats.answers import answer_in
from maskrcnn_benchmark.evaluation.formats.output import Outputs
from maskrcnn_benchmark.structures import masks as mask_ops
from maskrcnn_benchmark.structures.annotations import Split


def submission_at(path: Path) -> Path | None:
    """The relation.json, if the path is that file or its folder."""
    file = path / "relation.json" if path.is_dir() else path
    if not (file.is_file() and file.with_name("panseg").is_dir()):
        return None
    with file.open("rb") as stream:
        return file if b'"segments_info"' in stream.read(1 << 20) else None


def read_submission(file: Path, split: Split) -> Outputs:
    """It knows an image by its position among those that have a relation, and counts labels and predicates from 1."""
    entries, ids = read_json(file), split.ids[split.relations.counts > 0].tolist()
    if not isinstance(entries, list) or len(entries) != len(ids):
        raise InputError(f"{file}: must list the {len(ids):,} images of {split.name} that have a relation, in order")
    for image_id, entry in zip(ids, entries, strict=True):
        with blame(file), blame(f"image {image_id}"):
            output = answer_in(_as_in_data_set(entry, file.with_name("panseg")), split.vocabulary)
        yield image_id, output


def _as_in_data_set(entry: Any, folder: Path) -> dict[str, Any]:
    masks = mask_ops.of_segments(entry, folder)
    relations = parsing.whole_numbers(parsing.required(entry, "relations"), "relations", 3)
    return {
        "boxes": mask_ops.boxes_around(masks).tolist(),
        "labels": [parsing.required(segment, "category_id") for segment in entry["segments_info"]],
        "relations": relations[relations.any(1)].tolist(),  # [0, 0, 0] stands for an empty list
        "masks": masks,
    }
