"""Dividing one file's images into those for training, validation and testing.

Details:
    - Identical files stay in one part. So do the frames of a video, if their ids are like `clip.mp4@12.000`. With
      `label-studio` and `cvat`, names like `clip_frame_12.jpg` count as frames too.
    - With `label-studio` and `cvat`, a photograph's part depends only on the proportions and on its content, or on its
      name if there is no `--images`. The parts therefore have only roughly the sizes that you ask for.
    - With the other formats, the sizes are exact, and the same ids always give the same split.
"""

import bisect
import hashlib
import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from networkx.utils import UnionFind

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.convert.drafts import Conversion
from maskrcnn_benchmark.data.readers.benchmarks import VALIDATION_IMAGES, part_of_training
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.structures.annotations import ImageRecord

logger = logging.getLogger(__name__)

# The ids of frames. What stands before the number names the video.
_OUR_FRAME = re.compile(r"(.*)@\d+\.\d{3}\b")
_ANY_FRAME = re.compile(r"(.*)(?:@\d+\.\d{3}\b|frame[-_ ]?\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class _Group:
    """Images that must stay together: the frames of a video, or the copies of a photograph."""

    place: float  # from 0 to 1; it looks random, and does not depend on other groups
    records: list[ImageRecord]


def divided(conversion: Conversion, proportions: Sequence[int], may_grow: bool) -> list[list[ImageRecord]]:
    """The images in three parts, none empty. The draw is the same in any order.

    If the set `may_grow`, an image's part follows from that image alone, so the proportions hold only roughly.
    """
    records = conversion.records
    groups = sorted(_groups(conversion, may_grow), key=lambda group: group.place)
    if len(groups) < 3:
        cause = ""
        if len(groups) < len(records):
            cause = (
                f", since frames of one video and copies of one photograph stay together, and they come from only "
                f"{len(groups)}. Add other videos or photographs"
            )
        raise InputError(f"{len(records)} images are too few to divide as {proportions}{cause}")

    shares = list(itertools.accumulate(proportions[:2]))
    if may_grow:
        places = [group.place for group in groups]
        wanted = [bisect.bisect_left(places, share / sum(proportions)) for share in shares]
    else:
        starts = list(itertools.accumulate((len(group.records) for group in groups), initial=0))
        wanted = [bisect.bisect_left(starts, round(len(records) * share / sum(proportions))) for share in shares]
    test_start = min(max(wanted[1], 2), len(groups) - 1)
    validation_start = min(max(wanted[0], 1), test_start - 1)
    if may_grow and [validation_start, test_start] != wanted:
        logger.warning("So few images would leave a part empty. It borrows some, which will move when you add more")
    parts = groups[:validation_start], groups[validation_start:test_start], groups[test_start:]
    return [[record for group in part for record in group.records] for part in parts]


def _groups(conversion: Conversion, may_grow: bool) -> list[_Group]:
    records = conversion.records
    frame_id = _ANY_FRAME if may_grow else _OUR_FRAME
    digests = image_digests([record.file for record in records])
    together = UnionFind(range(len(records)))
    first_rows: dict[str, int] = {}
    places = []
    for row, (record, digest) in enumerate(zip(records, digests, strict=True)):
        frame = frame_id.match(record.id)
        video = f"video {frame[1]}" if frame else ""
        content = conversion.original_digests.get(record.id) or digest
        for key in filter(None, (video, content, digest)):
            together.union(row, first_rows.setdefault(key, row))
        # A photograph that is renamed, or added again under another name, keeps its content.
        identity = video or (content if may_grow else "") or record.id
        places.append(int.from_bytes(hashlib.sha256(identity.encode()).digest()) / 2**256)
    groups = []
    for rows in together.to_sets():
        members = sorted((records[row] for row in rows), key=lambda record: record.id)
        groups.append(_Group(min(places[row] for row in rows), members))
    return groups


def has_its_own_parts(conversion: Conversion) -> bool:
    """Whether the file says that some of its images are for testing, and others are not."""
    return len({record.id in conversion.test_ids for record in conversion.records}) > 1


def its_own_parts(conversion: Conversion) -> list[list[ImageRecord]]:
    """The three parts as the file has them. If it names no validation images, they are taken from training."""
    test = [record for record in conversion.records if record.id in conversion.test_ids]
    others = [record for record in conversion.records if record.id not in conversion.test_ids]
    validation = [record for record in others if record.id in conversion.validation_ids]
    validation = validation or part_of_training(others, "val", VALIDATION_IMAGES)
    validation_ids = {record.id for record in validation}
    training = [record for record in others if record.id not in validation_ids]
    if not training:
        raise InputError("has too few images besides its test images to both train and validate")
    return [training, validation, test]
