"""CVAT's own export, "CVAT for images 1.1": annotations.xml, or the ZIP that holds it. It has no relations.

Details:
    - Export as "CVAT for images 1.1", also for a video. Give `annotations.xml` or the ZIP, and unpack the ZIP's images
      for `--images`.
    - A rotated box, a polygon, an ellipse or a mask becomes the upright box around it. An image without any box is left
      out.
    - CVAT has no relations, so the result can train only a detector.
    - A project with a subset "Test" keeps its subsets. Give a folder as `--output`, and no `--split`.
"""

import re
import zipfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.data.convert.named_images import NamedImage, checked_name, with_all_names
from maskrcnn_benchmark.data.convert.outlines import box_around, ellipse_extremes, rectangle_corners
from maskrcnn_benchmark.data.convert.sizes import size_in
from maskrcnn_benchmark.data.readers.problems import Problem

ANNOTATIONS_IN_ZIP = "annotations.xml"
_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_FRAME = re.compile(r"frame_\d+(_\d+)?(\.\w+)?")  # CVAT names the frames of every video so


def read_cvat(path: Path) -> Conversion:
    with blame(path):
        root = _parsed(path)
        if root.tag != "annotations":
            raise InputError(f"starts with <{root.tag}>, and CVAT's XML with <annotations>")
        if root.find("track") is not None:
            raise InputError(
                "has a video's tracks, which are not read. Export it as 'CVAT for images 1.1' with 'Save images', "
                "which gives each frame with its boxes"
            )
    elements = root.findall("image")
    images, unlabelled = [], []
    other_shapes: Counter[str] = Counter()
    ids_by_subset = defaultdict(set)
    name_counts = Counter(element.get("name") for element in elements)
    for element in progress(elements, "Reading annotations", len(elements), "image"):
        image = _named_image(element, is_name_shared=name_counts[element.get("name")] > 1)
        other_shapes.update(f"<{shape.tag}> shapes" for shape in element if shape.tag not in _WITH_AREA)
        if image.objects or image.draft.fault:
            images.append(image)
            ids_by_subset[element.get("subset", "").casefold()].add(image.draft.id)
        else:  # the export does not tell an image that is empty from one that nobody has labelled yet
            unlabelled.append(Problem(f"image {image.draft.name}", "has no box, polygon, ellipse or mask"))

    conversion = with_all_names(images)
    conversion.unlabelled = unlabelled
    conversion.passed_over.update(other_shapes)
    conversion.test_ids = frozenset(ids_by_subset["test"])
    conversion.validation_ids = frozenset(ids_by_subset["validation"] | ids_by_subset["val"])
    conversion.remarks = ["CVAT has no relations, so it suits only a detector."]
    return conversion


def _parsed(path: Path) -> Element:
    try:
        if not zipfile.is_zipfile(path):
            return ElementTree.parse(path).getroot()
        with zipfile.ZipFile(path) as archive:
            if ANNOTATIONS_IN_ZIP not in archive.namelist():
                raise InputError(f"holds no {ANNOTATIONS_IN_ZIP}; export as 'CVAT for images 1.1'")
            with archive.open(ANNOTATIONS_IN_ZIP) as file:
                return ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two for an unknown encoding
        raise InputError(f"not valid XML: {error}") from None
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"is a damaged ZIP: {error}") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def _named_image(element: Element, is_name_shared: bool) -> NamedImage:
    name = parsing.file_path(element.get("name") or element.get("id"), "name")
    draft = Draft(name, name)
    if "subset" in element.attrib:  # a project's export has a folder of images for each
        draft.name = f"{element.get('subset')}/{name}"
    if "task_id" in element.attrib:
        draft.source = f"task {element.get('task_id')}"
        if is_name_shared or _FRAME.fullmatch(name):
            draft.id = f"{draft.source}/{name}"
    image = NamedImage(draft)
    with draft.noting_faults():
        parsing.required(element.attrib, "name")
        draft.size = size_in(element.attrib)
        for key, (label, points) in enumerate(_objects(element)):
            image.objects[str(key)] = label, box_around(points, draft.size)
    return image


def _objects(image: Element) -> list[tuple[str, np.ndarray]]:
    """Each object's name and [K, 2] outline. Grouped polygons and masks of one label are pieces of one object."""
    pieces: dict[tuple[str, object], list[np.ndarray]] = defaultdict(list)
    for position, shape in enumerate(image, 1):
        if shape.tag in _WITH_AREA:
            with blame(f"shape {position}, a <{shape.tag}>"):
                label = checked_name(parsing.required(shape.attrib, "label"))
                group = shape.get("group_id", "0")
                is_piece = shape.tag in ("polygon", "mask") and group != "0"
                pieces[label, group if is_piece else position].append(_outline(shape))
    return [(label, np.concatenate(outlines)) for (label, _), outlines in pieces.items()]


def _outline(shape: Element) -> np.ndarray:
    """[K, 2] points that reach as far as the shape does."""

    def numbers(*keys: str) -> np.ndarray:
        return parsing.numbers([parsing.required(shape.attrib, key) for key in keys], ", ".join(keys))

    degrees = numbers("rotation")[0] if "rotation" in shape.attrib else 0
    if shape.tag == "box":
        start, end = numbers("xtl", "ytl"), numbers("xbr", "ybr")
        return rectangle_corners(start, end - start, degrees, pivot=(start + end) / 2)
    if shape.tag == "ellipse":
        return ellipse_extremes(numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    if shape.tag == "mask":
        start = numbers("left", "top")
        return np.stack([start, start + numbers("width", "height") - 1])
    points = parsing.required(shape.attrib, "points").split(";")
    return parsing.numbers([point.split(",") for point in points], "points", 2)
