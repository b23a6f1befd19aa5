"""PSG's annotations, with their masks if asked.

Details:
    - Give `psg.json`. If it has both test images and others, give a folder as `--output`, and no `--split`. The three
      splits are then those of docs/benchmarks.md.
    - Images without relations are left out, and a repeated relation counts once.
    - `--panoptic` adds the masks, for `sgg score --masks`. The repeats of relations are then kept in
      `repeated_relations`.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.catalog import NAMES, Catalog
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.data.readers.benchmarks import read_psg
from maskrcnn_benchmark.data.readers.json_format import mask_fields_in
from maskrcnn_benchmark.structures import masks as mask_ops
from maskrcnn_benchmark.structures.psg import ON_BOXES


def read_psg_drafts(path: Path, panoptic: Path | None) -> Conversion:
    """`panoptic` is the folder at which each `pan_seg_file_name` starts."""
    if panoptic is None:
        return Conversion.of_benchmark(partial(read_psg, path), remarks=[f"{ON_BOXES}. --panoptic keeps the masks."])
    mask_ops.coco()  # its absence is no fault of an image
    conversion = Conversion.of_benchmark(partial(read_psg, path))
    images: dict[str, Any] = {}
    for image in read_json(path)["data"]:
        with suppress(InputError):  # it has been listed as faulty
            if parsing.required(image, "relations"):
                images.setdefault(parsing.image_id(image.get("image_id")), image)
    for draft in progress(conversion.drafts, "Reading masks", len(conversion.drafts), "image"):
        with draft.noting_faults():
            file = mask_ops.panoptic_file(images[draft.id], panoptic)
            if file.is_file():
                conversion.mask_fields[draft.id] = _mask_fields(images[draft.id], draft, panoptic)
            else:
                draft.why_missing = f"has no masks, since {file} is not there"
    return conversion


def _mask_fields(image: dict[str, Any], draft: Draft, folder: Path) -> dict[str, Any]:
    masks = mask_ops.of_segments(image, folder)
    if len(masks) != len(draft.boxes):
        raise InputError(f"has {len(masks)} 'segments_info' but {len(draft.boxes)} 'annotations'")
    height, width = masks[0]["size"]
    if (width, height) != draft.size:
        raise InputError(f"its masks are {width}x{height}, and it is {image['width']}x{image['height']}")
    if not any(map(mask_ops.area, masks)):
        raise InputError(f"no pixel of {image['pan_seg_file_name']} has the id of one of its segments")
    # The benchmark's own loader counts a repeated relation once, and one mask for each object counts every copy.
    relations = parsing.whole_numbers(image["relations"], "relations", 3) + np.array([0, 0, 1])
    repeats = np.delete(relations, np.unique(relations, axis=0, return_index=True)[1], axis=0)
    return {"masks": masks} | ({"repeated_relations": repeats.tolist()} if len(repeats) else {})


def read_true_masks(catalog: Catalog, name: str) -> Mapping[str, Mapping[str, Any]]:
    """The mask fields of a data set that has been read without fault."""
    fields = {} if name in NAMES else mask_fields_in(read_json(catalog.locate(name)))
    if not fields:
        raise InputError(f"{name}: has no masks; `sgg convert psg FILE --panoptic DIR` writes a data set that has them")
    return fields
