"""Convert annotations to this project's JSON. Sizes come from the images or from a file, and are never guessed.

Images that cannot be used are left out, and listed with their causes in a file beside the output.
An output that exists is never overwritten.

example:
  sgg convert label-studio export.json --images photos --split 70 10 20 --output datasets/labelled
  sgg convert vrd annotations_test.json --images sg_test_images --output datasets/vrd/test.json
  sgg convert open-images validation-vrd.csv --sizes sizes.csv --output datasets/oi/val.json
  sgg convert coco all.json --images photos --split 70 10 20 --output datasets/mine
  sgg convert psg psg.json --panoptic coco --output datasets/psg_masks
  sgg convert visual-genome relationships.json --most-frequent 300 80 --output datasets/vg300.json
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import positive_integer
from maskrcnn_benchmark.common.errors import InputError, blame, printable

if TYPE_CHECKING:
    from maskrcnn_benchmark.data.convert.drafts import Conversion
    from maskrcnn_benchmark.structures.annotations import ImageRecord

_PARTS = ("train", "val", "test")
_LABELLING_TOOLS = ("label-studio", "cvat")  # their files are converted again as they grow
_FORMATS = (*_LABELLING_TOOLS, "vrd", "open-images", "coco", "gqa", "gqa200", "psg", "visual-genome", "json")
_UNUSED_OPTIONS = {
    "label-studio": ("classes", "predicates"),
    "cvat": ("sizes", "classes", "predicates"),
    "gqa": ("sizes",),
    "coco": ("classes",),
    "gqa200": ("sizes", "predicates"),
    "psg": ("sizes", "classes", "predicates"),
    "json": ("images", "sizes", "classes", "predicates"),
}
_MOST_FREQUENT = (150, 50)  # classes and predicates, as in VG150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The manual's reference of this command says what is read of each format."
    parser.add_argument("format", choices=_FORMATS, help="the format of the annotations; json is our own")
    parser.add_argument("file", type=Path, metavar="FILE", help="the file of annotations")
    parser.add_argument(
        "--output", required=True, type=Path, metavar="PATH", help="the file to write; with --split, a folder"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the folder that holds the images")
    parser.add_argument("--sizes", type=Path, metavar="FILE", help="JSON or CSV, with each image's width and height")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="the class names, as text, CSV or JSON")
    parser.add_argument(
        "--predicates", type=Path, metavar="FILE", help="the predicates' names; for coco, a rel.json with the relations"
    )
    parser.add_argument(
        "--panoptic", type=Path, metavar="DIR", help="for psg: keep the masks, whose paths start at this folder"
    )
    parser.add_argument(
        "--most-frequent",
        nargs=2,
        type=positive_integer,
        metavar=("CLASSES", "PREDICATES"),
        help="how many names to keep, unless a list is given (visual-genome: 150 50; gqa: all)",
    )
    parser.add_argument(
        "--annotated-as",
        choices=("shown", "stored"),
        help="for images with an EXIF orientation: the boxes are on the pixels as a viewer shows them, or as stored",
    )
    parser.add_argument(
        "--split",
        nargs=3,
        type=positive_integer,
        metavar=_PARTS,
        help="shuffle the images, and divide them in these proportions",
    )


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.common.files import write_text
    from maskrcnn_benchmark.data.readers.json_format import write_json_split

    output = arguments.output
    _check_absent(_paths(output, is_folder=bool(arguments.split) or output.is_dir()))
    try:
        conversion = _read(arguments)
    except InputError:
        _check_format(arguments.file, arguments.format)
        raise
    with blame(arguments.file):
        parts = _parts(conversion, arguments)
    *outputs, listing = _paths(output, is_folder=len(parts) > 1)
    _check_absent([*outputs, listing])  # reading may have taken a long time

    left_out = [*conversion.faulty, *conversion.missing, *conversion.unlabelled]
    if left_out:
        write_text(listing, "".join(f"{problem}\n" for problem in left_out))
    for path, records in zip(outputs, parts, strict=True):
        write_json_split(path, conversion.vocabulary, records, conversion.category_ids, conversion.mask_fields)
        relations = sum(len(record.relations) for record in records)
        _say(f"Wrote {path}: {len(records):,} images, {relations:,} relations")
    left_out_counts = {}
    for kind, problems in (
        ("faulty records", conversion.faulty),
        ("missing images", conversion.missing),
        ("unlabelled images", conversion.unlabelled),
    ):
        left_out_counts[kind] = len({problem.place for problem in problems})
        if problems:
            _say(f"Left out {left_out_counts[kind]:,} {kind}, which {listing} lists. The first: {problems[0]}")
    if not any(os.path.isfile(record.file) for record in conversion.records):
        remedy = "" if arguments.format == "json" else "; --images adds them"
        _say(f"It has no image files, so it suits a model without pixels{remedy}")
    _say(_summary(conversion, left_out_counts))


def _summary(conversion: "Conversion", left_out_counts: dict[str, int]) -> str:
    """The last line, which counts all that is not in the output."""
    converted = len(conversion.records)
    counts = {**left_out_counts, **conversion.passed_over}
    passed_over = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    total = converted + sum(left_out_counts.values())
    return f"Converted {converted:,} of {total:,} images. Passed over: {passed_over or 'nothing'}"


def _paths(output: Path, is_folder: bool) -> list[Path]:
    """The files to write, and last the listing of what is left out."""
    if is_folder:
        return [*(output / f"{part}.json" for part in _PARTS), output / "missing.txt"]
    return [output, output.parent / f"{output.stem}.missing.txt"]


def _parts(conversion: "Conversion", arguments: argparse.Namespace) -> list[list["ImageRecord"]]:
    """All images as one part, or those for training, validation and testing."""
    from maskrcnn_benchmark.data.convert.splitting import divided, has_its_own_parts, its_own_parts

    if not has_its_own_parts(conversion):
        if not arguments.split:
            return [conversion.records]
        return divided(conversion, arguments.split, may_grow=arguments.format in _LABELLING_TOOLS)
    if arguments.split or arguments.output.suffix == ".json":
        raise InputError(
            "names its own test images, which must not be mixed with the others; "
            "give a folder as --output, and no --split, for train.json, val.json and test.json"
        )
    return its_own_parts(conversion)


def _read(arguments: argparse.Namespace) -> "Conversion":
    from maskrcnn_benchmark.data.convert.completion import from_drafts, from_json
    from maskrcnn_benchmark.data.convert.sizes import Sizes, read_sizes
    from maskrcnn_benchmark.structures.annotations import View

    for option in _UNUSED_OPTIONS.get(arguments.format, ()):
        if getattr(arguments, option):
            raise InputError(f"the {arguments.format} format names its own {option}, so it takes no --{option}")
    if arguments.most_frequent and arguments.format not in ("visual-genome", "gqa"):
        raise InputError("--most-frequent is for the visual-genome format and for gqa, which have thousands of names")
    if arguments.panoptic and arguments.format != "psg":
        raise InputError("--panoptic is for the psg format, which names a file of masks for each image")
    file = arguments.file
    view = View(arguments.annotated_as or "")
    if arguments.format == "json":
        return from_json(file, view)
    conversion = _read_drafts(arguments)
    counts = [len(draft.relations) for draft in conversion.drafts if draft.relations]
    _say(" ".join([f"Read {sum(counts):,} relations on {len(counts):,} images.", *conversion.remarks]))

    sizes_file = arguments.sizes
    if arguments.format == "visual-genome" and not (sizes_file or arguments.images):
        sizes_file = file.with_name("image_data.json")
        if not sizes_file.exists():
            raise InputError(f"{file}: has no sizes, and image_data.json is not beside it; give --sizes or --images")
    return from_drafts(file, conversion, arguments.images, read_sizes(sizes_file) if sizes_file else Sizes(), view)


def _read_drafts(arguments: argparse.Namespace) -> "Conversion":
    from maskrcnn_benchmark.data.convert.coco import read_coco
    from maskrcnn_benchmark.data.convert.cvat import read_cvat
    from maskrcnn_benchmark.data.convert.drafts import Conversion
    from maskrcnn_benchmark.data.convert.label_studio import read_label_studio
    from maskrcnn_benchmark.data.convert.open_images import read_open_images
    from maskrcnn_benchmark.data.convert.psg import read_psg_drafts
    from maskrcnn_benchmark.data.convert.visual_genome import read_gqa_scene_graphs, read_raw_visual_genome
    from maskrcnn_benchmark.data.convert.vrd import read_vrd
    from maskrcnn_benchmark.data.readers.benchmarks import read_gqa
    from maskrcnn_benchmark.data.sources import GQA_NAMES_FILE

    file, classes, predicates = arguments.file, arguments.classes, arguments.predicates
    match arguments.format:
        case "label-studio":
            return read_label_studio(file, arguments.images)
        case "cvat":
            return read_cvat(file)
        case "gqa":
            return read_gqa_scene_graphs(file, classes, predicates, arguments.most_frequent)
        case "coco":
            return read_coco(file, predicates)
        case "vrd":
            return read_vrd(file, classes, predicates)
        case "open-images":
            return read_open_images(file, classes, predicates)
        case "gqa200":
            return Conversion.of_benchmark(partial(read_gqa, file, classes or file.with_name(GQA_NAMES_FILE)))
        case "psg":
            return read_psg_drafts(file, arguments.panoptic)
        case _:
            return read_raw_visual_genome(file, classes, predicates, arguments.most_frequent or _MOST_FREQUENT)


def _check_format(file: Path, given: str) -> None:
    """Refuse a file that is in another format, whose name helps more than what the reader stumbled on."""
    from maskrcnn_benchmark.data.convert.recognition import formats_of

    formats = formats_of(file)
    if formats and given not in formats:
        raise InputError(f"{file}: is not in the {given} format; `sgg convert {formats[0]}` reads it") from None


def _check_absent(paths: list[Path]) -> None:
    """Refuse paths that exist. An old listing would be replaced, or be taken for that of the new output."""
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path}: exists already; remove it, or give another --output")


def _say(line: str) -> None:
    print(printable(line))
