"""Predictions as tasks for Label Studio, in which people correct them. `sgg convert label-studio` reads the result.

All that Label Studio needs lies in one subfolder of the output, so it is given access to nothing else:

    config.xml   the labelling config, with the model's names
    tasks.json   a task for each image or frame of the input, with its likely graph as a pre-annotation
    images/      a copy of each that a browser can show. They stay, since a project goes on showing them
"""

import json
import logging
import shlex
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.label_studio_images import DIGEST_KEY, ID_KEY, LOCAL_FILES
from maskrcnn_benchmark.data.readers.images import read_header, read_image
from maskrcnn_benchmark.data.readers.pixels import is_deep, open_image
from maskrcnn_benchmark.inference.archive import Archive
from maskrcnn_benchmark.inference.entries import Entry, merged
from maskrcnn_benchmark.inference.inputs import Inputs
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_FOLDER, _CONFIG, _TASKS, _IMAGES = "label-studio", "config.xml", "tasks.json", "images"
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp"}  # of what every browser shows
_MODEL_VERSION = "sgg"  # always the same: a project shows only the predictions of the version that it met first


def write_tasks(archive: Archive, inputs: Inputs, entries: Sequence[Entry], fps: float) -> None:
    """Write the tasks of those of the input's `entries` that have been predicted."""
    output = archive.output
    # Its own list of files keeps this folder in place when another model's output replaces the rest.
    images = OutputFolder(output.folder / _FOLDER / _IMAGES, output.kind)
    with tempfile.TemporaryDirectory(".partial", f".sgg-{output.kind}-", output.folder) as temporary:
        staging = Path(temporary)
        copies = _Copies(images.folder, staging / _IMAGES)
        with (staging / _TASKS).open("w") as file:
            file.write("[")
            for number, task in enumerate(_tasks(archive, inputs, entries, fps, copies)):
                file.write((",\n" if number else "\n") + json.dumps(task))
            file.write("\n]\n")
        (staging / _CONFIG).write_bytes(_labelling_config(archive.names))
        images.add({path.name: path for path in copies.staging.iterdir()})
        output.add({f"{_FOLDER}/{name}": staging / name for name in (_CONFIG, _TASKS)})
    logger.info(_next_steps(output.folder.resolve()))


def _next_steps(output: Path) -> str:
    folder, project = output / _FOLDER, shlex.quote(output.name)
    return "\n".join(
        [
            "To correct them:",
            "1. Start Label Studio, without its usage reports:",
            f"   cd {shlex.quote(str(folder))} && LOCAL_FILES_SERVING_ENABLED=true LOCAL_FILES_DOCUMENT_ROOT=$PWD \\",
            "   COLLECT_ANALYTICS=false SENTRY_DSN= FRONTEND_SENTRY_DSN= \\",
            f"   label-studio start {project} --init --label-config {_CONFIG} --internal-host 127.0.0.1",
            f"2. In its Settings > Cloud Storage, add {folder / _IMAGES} as Local Files. Save, and don't sync",
            f"3. Import {folder / _TASKS}",
        ]
    )


class _Copies:
    """The images that Label Studio shows. New ones wait in `staging` until all are made."""

    def __init__(self, folder: Path, staging: Path):
        self.folder, self.staging = folder, staging
        staging.mkdir()

    def lacks(self, name: str) -> bool:
        return not (self.folder / name).exists()

    def save(self, name: str, pixels: Image.Image) -> None:
        pixels.save(self.staging / name, quality=95)

    def of_photograph(self, stem: str, record: ImageRecord, is_bare: bool) -> str:
        """Copy it, or save its pixels if a browser would show other ones than the model saw. Returns the name."""
        suffix = _suffix_if_shown_alike(record)
        name = stem + (suffix or ".jpg")
        if self.lacks(name) and suffix:
            shutil.copyfile(record.file, self.staging / name)
        elif self.lacks(name):
            self.save(name, read_image(record, is_bare))
        return name


def _suffix_if_shown_alike(record: ImageRecord) -> str | None:
    """Browsers agree on turning a JPEG by its EXIF orientation, but not on other formats."""
    header = read_header(record.file)
    with open(record.file, "rb") as file, open_image(file) as image:
        suffix = None if is_deep(image) else _SUFFIXES.get(image.format or "")
    is_turned_alike = header.is_upright or (suffix == ".jpg" and _is_as_shown(record))
    return suffix if is_turned_alike and not header.is_animated else None


def _is_as_shown(record: ImageRecord) -> bool:
    """Whether the model saw the image as a viewer shows it. A data set may ask for the stored pixels."""
    header = read_header(record.file)
    return header.view_for(record.annotated_as, record.size) is View.SHOWN or header.is_upright


def _tasks(
    archive: Archive, inputs: Inputs, entries: Sequence[Entry], fps: float, copies: _Copies
) -> Iterator[dict[str, Any]]:
    listed = {record.id: record for record in inputs.split or ()}
    digests = dict(zip(inputs.images, image_digests([str(file) for file in inputs.images.values()]), strict=True))
    for entry in progress(merged([], entries).values(), "Writing tasks", len(entries), "file"):
        stem = f"{entry.key[:8]}-{entry.stem}"  # another photograph of the same name has another key
        graphs = dict(archive.shown_graphs(entry))
        if entry.is_video:
            names = {entry.name + frame: f"{stem}{frame}.jpg" for frame in graphs}
            _save_frames(inputs, entry, fps, names, copies)
            for (frame_id, name), graph in zip(names.items(), graphs.values(), strict=True):
                yield _task(frame_id, name, graph)
        elif graphs:
            [graph] = graphs.values()
            file, size = str(inputs.images[entry.name]), (graph.width, graph.height)
            record = listed.get(entry.name) or ImageRecord.without_annotations(entry.name, size, file, inputs.view)
            try:
                if not record.file:
                    raise InputError("has no 'file'")
                # With the digest, `sgg convert` finds the original wherever it is moved.
                meta = {DIGEST_KEY: digests[entry.name]} if _is_as_shown(record) else {}
                name = copies.of_photograph(stem, record, inputs.view is View.SHOWN)
            except InputError as error:  # a model without pixels has not opened it
                inputs.failures.append(f"image {entry.name} gets no task: {error}")
            else:
                yield _task(entry.name, name, graph) | {"meta": meta}


def _save_frames(inputs: Inputs, video: Entry, fps: float, names: Mapping[str, str], copies: _Copies) -> None:
    """`names` are those of the files, by the frames' ids."""
    lacking = {frame_id: name for frame_id, name in names.items() if copies.lacks(name)}
    if not lacking:
        return
    for frame in inputs.frames(video.name, fps):
        if frame.record.id in lacking and frame.image is not None:
            copies.save(lacking[frame.record.id], frame.image)


def _task(image_id: str, file_name: str, graph: NamedGraph) -> dict[str, Any]:
    prediction: dict[str, Any] = {"model_version": _MODEL_VERSION, "result": [*_regions(graph), *_relations(graph)]}
    # Label Studio can sort by it, to put the doubtful images first.
    scores = [relation.score for relation in graph.relations]
    prediction["score"] = round(sum(scores) / max(len(scores), 1), 4)
    data = {"image": LOCAL_FILES + quote(f"{_IMAGES}/{file_name}"), ID_KEY: image_id}
    return {"data": data, "predictions": [prediction]}


def _regions(graph: NamedGraph) -> Iterator[dict[str, Any]]:
    sides = (graph.width, graph.height) * 2
    for node in graph.objects:
        percents = [100 * corner / side for corner, side in zip(node.box, sides, strict=True)]
        left, top, right, bottom = (min(max(percent, 0), 100) for percent in percents)
        box = {"x": left, "y": top, "width": max(right - left, 0), "height": max(bottom - top, 0), "rotation": 0}
        yield {
            "id": f"object{node.id}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": graph.width,
            "original_height": graph.height,
            "image_rotation": 0,
            "value": box | {"rectanglelabels": [node.name]},
            "score": round(node.score, 4),
        }


def _relations(graph: NamedGraph) -> Iterator[dict[str, Any]]:
    """One for each pair, since the editor drops any further one."""
    by_pair = defaultdict(list)
    for relation in graph.relations:
        by_pair[graph.objects[relation.subject].id, graph.objects[relation.object].id].append(relation)
    for (subject, object_), relations in by_pair.items():
        yield {
            "type": "relation",
            "from_id": f"object{subject}",
            "to_id": f"object{object_}",
            "direction": "right",
            "labels": [relation.predicate for relation in relations],
            "score": round(relations[0].score, 4),
        }


def _labelling_config(names: Vocabulary) -> bytes:
    """In ASCII, since Label Studio reads the file in the machine's encoding."""
    view = Element("View")
    # At the full width, the editor cuts off the edges of a small image.
    SubElement(view, "Image", name="image", value="$image", maxWidth="90%")
    SubElement(view, "Filter", name="filter", toName="label", minlength="1", placeholder="Find a class")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in sorted(names.objects):
        if "$" in name:  # in a value it would stand for a field of the task. Results have the alias
            SubElement(labels, "Label", value=name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"), alias=name)
        else:
            SubElement(labels, "Label", value=name)
    relations = SubElement(view, "Relations")
    for name in sorted(names.predicates):
        SubElement(relations, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view) + b"\n"
