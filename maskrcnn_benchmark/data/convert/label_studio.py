"""Label Studio's JSON export: a list of tasks, each with an image and the annotations that people submitted for it.

Details:
    - Give the JSON export, not JSON-MIN. `--images` may be any folder that has the photographs. Uploads are found by
      their names, and the tasks of `sgg predict` also by their content.
    - A rotated box, a polygon or an ellipse becomes the upright box around it. Key points, choices and text are not
      read.
    - A relation with several labels, or with both directions, becomes one relation for each.
    - If an image has several annotations, the one that is marked as ground truth is used, or else the newest. A
      prediction that was accepted unchanged comes last.
    - A task is left out if it was skipped, or if it has only a draft or a prediction.
    - A task is also left out until you mend a region or relation without a label, a region with two labels, or a brush
      mask.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, printable
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.data.convert.label_studio_images import ImageFolder, TaskImage, image_of
from maskrcnn_benchmark.data.convert.named_images import NamedImage, checked_name, with_all_names
from maskrcnn_benchmark.data.convert.outlines import box_around, ellipse_extremes, rectangle_corners
from maskrcnn_benchmark.data.readers.images import Size
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import Problem

_Json = dict[str, Any]


def read_label_studio(path: Path, folder: Path | None) -> Conversion:
    """One annotation of each image: the one that is marked as ground truth, or else the newest that a person edited."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"{path}: is a table; export as JSON")
    tasks = read_annotations(path)
    if not isinstance(tasks, list) or not any(isinstance(task, dict) and "data" in task for task in tasks):
        raise InputError(f"{path}: is not a list of tasks, each with its 'data'; export as JSON, and not as JSON-MIN")
    faulty: list[Problem] = []
    tasks_by_image = _by_image(tasks, faulty)
    name_counts = Counter(image.name for image in tasks_by_image)
    files = ImageFolder(folder)

    images, unlabelled, repeated, unsubmitted = [], [], [], []
    passed_over: Counter[str] = Counter()
    original_digests = {}
    for shown, its_tasks in progress(tasks_by_image.items(), "Reading annotations", len(tasks_by_image), "image"):
        source = "task " + " and ".join(printable(str(task["id"])) for task in its_tasks)
        submitted = [each for task in its_tasks for each in task["annotations"] if not each.get("was_cancelled")]
        if not submitted:
            unlabelled.append(Problem(f"image {shown.name} ({source})", _why_unlabelled(its_tasks)))
            continue
        if len(submitted) > 1:
            repeated.append(source)
            passed_over["further annotations of an image"] += len(submitted) - 1
        if any(task.get("drafts") for task in its_tasks):
            unsubmitted.append(source)
        image_id = shown.name if name_counts[shown.name] == 1 else f"{shown.name} ({source})"
        image = NamedImage(Draft(image_id, shown.name, source=source, view=shown.view))
        with image.draft.noting_faults():
            _read_results(_entries(max(submitted, key=_precedence), "result"), image, passed_over)
            image.draft.name = files.name_of(shown)
        images.append(image)
        original_digests[image_id] = shown.digest

    conversion = with_all_names(images)
    conversion.faulty, conversion.unlabelled = faulty, unlabelled
    conversion.original_digests = original_digests
    conversion.passed_over.update(passed_over)
    remarks = []
    if repeated:
        rule = "the ground truth is used, or else the newest that is more than an accepted prediction"
        remarks.append(f"Of several annotations, {rule}: {first_few(repeated)}.")
    if unsubmitted:
        remarks.append(f"Changes that are only in a draft are not used: {first_few(unsubmitted)}.")
    if images and not conversion.vocabulary.predicates:
        remarks.append("Without relations it suits only a detector.")
    conversion.remarks = remarks
    return conversion


def _by_image(tasks: list[Any], faulty: list[Problem]) -> dict[TaskImage, list[_Json]]:
    """The tasks of each image. It has several if it was imported more than once."""
    found = defaultdict(list)
    for position, task in enumerate(tasks, 1):
        task_id = task.get("id", f"at position {position}") if isinstance(task, dict) else f"at position {position}"
        try:
            image = image_of(task)
            found[image].append(task | {"id": task_id, "annotations": _entries(task, "annotations")})
        except InputError as error:
            faulty.append(Problem(printable(f"task {task_id}"), str(error)))
    return found


def _entries(record: _Json, key: str) -> list[_Json]:
    entries = record.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{key!r} must be a list of JSON objects")
    return entries


def _why_unlabelled(tasks: list[_Json]) -> str:
    if any(task["annotations"] or task.get("cancelled_annotations") for task in tasks):
        return "was skipped, so its annotation is cancelled"
    if any(task.get("drafts") for task in tasks):
        return "has only a draft, which nobody has submitted"
    if any(task.get("predictions") for task in tasks):
        return "has only a prediction, which nobody has submitted"
    return "has no annotation"


def _precedence(annotation: _Json) -> tuple[bool, bool, str, str]:
    """A later round may offer an image again, and accepting that prediction must not undo a person's corrections."""
    # Label Studio writes all times in UTC and in one form, so they sort as text.
    time = annotation.get("updated_at") or annotation.get("created_at") or ""
    return bool(annotation.get("ground_truth")), _is_edited(annotation), str(time), str(annotation.get("id")).zfill(20)


def _is_edited(annotation: _Json) -> bool:
    """Whether it differs from the prediction that it began as, if any."""
    results, prediction = _entries(annotation, "result"), annotation.get("prediction")
    if isinstance(prediction, dict) and "result" in prediction:
        return _contents(results) != _contents(_entries(prediction, "result"))
    # Without a copy of the prediction, only a region tells that it was drawn or changed.
    has_edited_region = any(result.get("origin", "prediction") != "prediction" for result in results)
    return has_edited_region or not annotation.get("parent_prediction")


def _contents(results: list[_Json]) -> set[str]:
    """What they say, without what the editor adds, and to the digits that it keeps."""
    said = [[result.get(key) for key in ("value", "from_id", "to_id", "direction", "labels")] for result in results]
    rounded = json.loads(json.dumps(said), parse_float=_rounded, parse_int=_rounded)
    return {json.dumps(each, sort_keys=True) for each in rounded}


def _rounded(number: str) -> float:
    return round(float(number), 2)


def _read_results(results: list[_Json], image: NamedImage, passed_over: Counter[str]) -> None:
    """Add an annotation's regions and relations to the image."""
    relations = []
    regions = defaultdict(list)  # a region has a result for its shape, and one for each control that describes it
    for position, result in enumerate(results):
        if result.get("type") == "relation":
            relations.append(result)
        elif "original_width" in result or _labels_in(result):
            regions[str(result.get("id", f"at position {position}"))].append(result)
        else:
            passed_over["answers about a whole image"] += 1
    if len({(str(first.get("to_name")), str(first.get("item_index"))) for first, *_ in regions.values()}) > 1:
        raise InputError("has regions on several images, and only tasks with one image are read")

    for region_id, its_results in regions.items():
        if any(str(result.get("type")).startswith("keypoint") for result in its_results):
            passed_over["key points"] += 1
            continue
        with blame(printable(f"region {region_id}")):
            size = _size(its_results[0])
            if image.draft.size not in (None, size):
                raise InputError("was drawn on an image of another size than the other regions")
            image.draft.size = size
            image.objects[region_id] = _name(its_results), box_around(_outline(its_results[0], size), size)
    triplets = [triplet for relation in relations for triplet in _triplets(relation, image)]
    image.relations = list(dict.fromkeys(triplets))


def _labels_in(result: _Json) -> list[Any]:
    """Those under `labels`, `rectanglelabels`, `polygonlabels` and so on."""
    value = parsing.required(result, "value")
    if not isinstance(value, dict):
        raise InputError("a result's 'value' must be a JSON object")
    return [label for key in value if key.endswith("labels") for label in parsing.required_list(value, key)]


def _name(results: list[_Json]) -> str:
    names = list(dict.fromkeys(checked_name(label) for result in results for label in _labels_in(result)))
    if not names:
        raise InputError("has no label")
    if len(names) > 1:
        raise InputError(f"has the labels {first_few([repr(name) for name in names])}, and an object has only one")
    return names[0]


def _size(result: _Json) -> Size:
    width = parsing.whole_number(parsing.required(result, "original_width"), "original_width")
    height = parsing.whole_number(parsing.required(result, "original_height"), "original_height")
    if max(width, height) <= 1:
        raise InputError("was saved while its image was not loaded, so it has no size; open the task and update it")
    return width, height


def _outline(result: _Json, size: Size) -> np.ndarray:
    """[K, 2] points that reach as far as the region does, in pixels.

    `image_rotation` only records how the editor's view was turned. The coordinates are those of the unturned image.
    """
    value = parsing.required(result, "value")
    pixels_per_percent = np.array(size) / 100

    def pixels(*keys: str) -> np.ndarray:
        return parsing.numbers([parsing.required(value, key) for key in keys], ", ".join(keys)) * pixels_per_percent

    [degrees] = parsing.numbers([value.get("rotation") or 0], "rotation")
    if value.get("points"):
        return parsing.numbers(value["points"], "points", 2) * pixels_per_percent
    if "radiusX" in value:
        return ellipse_extremes(pixels("x", "y"), pixels("radiusX", "radiusY"), degrees)
    if "height" in value or "width" in value:
        return rectangle_corners(pixels("x", "y"), pixels("width", "height"), degrees, pivot=pixels("x", "y"))
    raise InputError(f"is of the type {result.get('type')!r}, and only rectangles, polygons and ellipses are read")


def _triplets(relation: _Json, image: NamedImage) -> list[tuple[str, str, str]]:
    """Subject id, object id and predicate, for each of a relation's labels and directions."""
    start, end = str(relation.get("from_id")), str(relation.get("to_id"))
    for region_id in (start, end):
        if region_id not in image.objects:
            raise InputError(printable(f"a relation ends at {region_id}, which is no rectangle, polygon or ellipse"))
    with blame(f"the relation between {image.objects[start][0]!r} and {image.objects[end][0]!r}"):
        if not relation.get("labels"):
            raise InputError("has no label; give it one, or delete it")
        pairs = {"right": [(start, end)], "left": [(end, start)], "bi": [(start, end), (end, start)]}
        direction = str(relation.get("direction") or "right")
        if direction not in pairs:
            raise InputError(f"its direction is {direction!r}, and not right, left or bi")
        names = [checked_name(label) for label in parsing.required_list(relation, "labels")]
    return [(subject, object_, name) for subject, object_ in pairs[direction] for name in names]
