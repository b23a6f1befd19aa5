"""Convert annotations to this project's JSON. Sizes come from the images or from a file, and are never guessed.

example:
  sgg convert vrd annotations_test.json --images sg_test_images --output datasets/vrd/test.json
  sgg convert open-images validation-vrd.csv --sizes sizes.csv --output datasets/oi/val.json
  sgg convert coco all.json --images photos --split 70 10 20 --output datasets/mine
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import positive_integer
from maskrcnn_benchmark.structures.errors import InputError, blame, first_few

_PARTS = ("train", "val", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=("vrd", "open-images", "coco", "json"), help="json is ours, for --split")
    parser.add_argument("file", type=Path, metavar="FILE", help="the annotations")
    parser.add_argument("--output", required=True, type=Path, metavar="PATH", help="a file; with --split, a folder")
    parser.add_argument("--images", type=Path, metavar="DIR", help="images that are not there are left out")
    parser.add_argument("--sizes", type=Path, metavar="FILE", help="JSON or CSV, with each image's width and height")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="VRD, Open Images: unless it is beside FILE")
    parser.add_argument("--predicates", type=Path, metavar="FILE", help="likewise")
    parser.add_argument(
        "--split", nargs=3, type=positive_integer, metavar=_PARTS, help="shuffle, and divide in these proportions"
    )


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.data.catalog import divided
    from maskrcnn_benchmark.data.convert.coco import read_coco
    from maskrcnn_benchmark.data.convert.drafts import complete
    from maskrcnn_benchmark.data.convert.open_images import read_open_images
    from maskrcnn_benchmark.data.convert.sizes import read_sizes
    from maskrcnn_benchmark.data.convert.vrd import read_vrd
    from maskrcnn_benchmark.data.json_format import read_json_split, write_json_split
    from maskrcnn_benchmark.structures.files import write_text

    file, output, lists = arguments.file, arguments.output, (arguments.classes, arguments.predicates)
    outputs = [output / f"{part}.json" for part in _PARTS] if arguments.split else [output]
    if existing := [path for path in outputs if path.exists()]:
        raise InputError(f"{existing[0]}: exists already; remove it, or give another --output")
    missing: list[str] = []
    if arguments.format == "json":
        if arguments.images or arguments.sizes:
            raise InputError("our JSON names its own files and sizes, so it takes neither --images nor --sizes")
        split = read_json_split(file)
    else:
        readers = {"vrd": read_vrd, "open-images": read_open_images}
        drafts = readers[arguments.format](file, *lists) if arguments.format in readers else read_coco(file)
        counts = [len(draft.relations) for draft in drafts.images]
        print(f"Read {sum(counts):,} relations on {sum(map(bool, counts)):,} images. {drafts.remark}".strip())
        sizes = read_sizes(arguments.sizes) if arguments.sizes else {}
        with blame(file):
            split, missing = complete(str(file), drafts, arguments.images, sizes)

    for path, records in zip(
        outputs, divided(split, arguments.split) if arguments.split else [list(split)], strict=True
    ):
        write_json_split(path, split.vocabulary, records)
        print(f"Wrote {path}: {len(records):,} images, {sum(len(record.relations) for record in records):,} relations")
    if missing:
        listing = output / "missing.txt" if arguments.split else output.with_suffix(".missing.txt")
        write_text(listing, "".join(f"{name}\n" for name in missing))
        cause = f"are not in {arguments.images}" if arguments.images else "have no size"
        print(f"Left out {len(missing):,} missing images, which {cause}: {first_few(missing)}. {listing} lists them")
    if not len(split.files.rows):
        print("No image files are named, so this suits a model without pixels; --images adds them")
