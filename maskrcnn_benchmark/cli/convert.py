"""Convert annotations to this project's JSON. Sizes come from the images or from a file, and are never guessed.

A few images that cannot be used are left out, and listed with their causes in a file beside the output.

example:
  sgg convert vrd annotations_test.json --images sg_test_images --output datasets/vrd/test.json
  sgg convert open-images validation-vrd.csv --sizes sizes.csv --output datasets/oi/val.json
  sgg convert coco all.json --images photos --split 70 10 20 --output datasets/mine
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import positive_integer
from maskrcnn_benchmark.common.errors import InputError, blame, printable

if TYPE_CHECKING:
    from maskrcnn_benchmark.data.convert.completion import Conversion

_PARTS = ("train", "val", "test")
_UNUSED_OPTIONS = {"coco": ("classes",), "json": ("images", "sizes", "classes", "predicates")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=("vrd", "open-images", "coco", "json"), help="json is ours")
    parser.add_argument("file", type=Path, metavar="FILE", help="the annotations")
    parser.add_argument("--output", required=True, type=Path, metavar="PATH", help="a file; with --split, a folder")
    parser.add_argument("--images", type=Path, metavar="DIR", help="images that are not there are left out")
    parser.add_argument("--sizes", type=Path, metavar="FILE", help="JSON or CSV, with each image's width and height")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="VRD, Open Images: unless it is beside FILE")
    parser.add_argument("--predicates", type=Path, metavar="FILE", help="likewise. COCO: a rel.json with the relations")
    parser.add_argument(
        "--annotated-as",
        choices=("shown", "stored"),
        help="for images with an EXIF orientation: the boxes are on the pixels as a viewer shows them, or as stored",
    )
    parser.add_argument(
        "--split", nargs=3, type=positive_integer, metavar=_PARTS, help="shuffle, and divide in these proportions"
    )


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.common.files import write_text
    from maskrcnn_benchmark.data.catalog import divided
    from maskrcnn_benchmark.data.readers.json_format import write_json_split

    output = arguments.output
    if arguments.split:
        outputs = [output / f"{part}.json" for part in _PARTS]
        listing = output / "missing.txt"
    else:
        outputs = [output]
        listing = output.parent / f"{output.stem}.missing.txt"
    _check_absent([*outputs, listing])
    conversion = _read(arguments)
    with blame(arguments.file):
        parts = divided(conversion.records, arguments.split) if arguments.split else [conversion.records]
    _check_absent([*outputs, listing])  # reading may have taken a long time

    left_out = [*conversion.faulty, *conversion.missing]
    if left_out:
        write_text(listing, "".join(f"{problem}\n" for problem in left_out))
    for path, records in zip(outputs, parts, strict=True):
        write_json_split(path, conversion.vocabulary, records, conversion.category_ids)
        relations = sum(len(record.relations) for record in records)
        _say(f"Wrote {path}: {len(records):,} images, {relations:,} relations")
    for kind, problems in (("faulty records", conversion.faulty), ("missing images", conversion.missing)):
        if problems:
            count = len({problem.place for problem in problems})
            _say(f"Left out {count:,} {kind}, which {listing} lists. The first: {problems[0]}")
    if not any(os.path.isfile(record.file) for record in conversion.records):
        remedy = "" if arguments.format == "json" else "; --images adds them"
        _say(f"It has no image files, so it suits a model without pixels{remedy}")


def _read(arguments: argparse.Namespace) -> "Conversion":
    from maskrcnn_benchmark.data.convert.coco import read_coco
    from maskrcnn_benchmark.data.convert.completion import from_drafts, from_json
    from maskrcnn_benchmark.data.convert.open_images import read_open_images
    from maskrcnn_benchmark.data.convert.sizes import Sizes, read_sizes
    from maskrcnn_benchmark.data.convert.vrd import read_vrd
    from maskrcnn_benchmark.structures.annotations import View

    for option in _UNUSED_OPTIONS.get(arguments.format, ()):
        if getattr(arguments, option):
            raise InputError(f"the {arguments.format} format names its own {option}, so it takes no --{option}")
    file = arguments.file
    view = View(arguments.annotated_as or "")
    if arguments.format == "json":
        return from_json(file, view)
    if arguments.format == "coco":
        drafts = read_coco(file, arguments.predicates)
    elif arguments.format == "vrd":
        drafts = read_vrd(file, arguments.classes, arguments.predicates)
    else:
        drafts = read_open_images(file, arguments.classes, arguments.predicates)
    counts = [len(draft.relations) for draft in drafts.images if draft.relations]
    _say(" ".join([f"Read {sum(counts):,} relations on {len(counts):,} images.", *drafts.remarks]))
    sizes = read_sizes(arguments.sizes) if arguments.sizes else Sizes()
    return from_drafts(file, drafts, arguments.images, sizes, view)


def _check_absent(paths: list[Path]) -> None:
    """Refuse paths that exist. An old listing would be replaced, or be taken for that of the new output."""
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path}: exists already; remove it, or give another --output")


def _say(line: str) -> None:
    print(printable(line))
