"""From a name in DATASETS.TRAIN, .VAL or .TEST to annotations."""

import hashlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from maskrcnn_benchmark.data.json_format import read_json_split, split_of
from maskrcnn_benchmark.data.open_images import annotation_file, read_open_images
from maskrcnn_benchmark.data.visual_genome import VisualGenomeFiles, read_visual_genome
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.errors import InputError, blame, first_few, suggestion

_VISUAL_GENOME = {
    "VG_stanford_filtered": ("VG-SGG.h5", "VG-SGG-dicts.json"),
    "VG_stanford_filtered_with_attribute": ("VG-SGG-with-attri.h5", "VG-SGG-dicts-with-attri.json"),
}
_VISUAL_GENOME_IMAGES = (
    "VG_100K",
    "VG_100K_2",
    "stanford_spilt/VG_100k_images",
)  # the last is PySGG's, as it spells it
_OPEN_IMAGES = {"openimage_v4": "open_image_v4", "openimage_v6": "open_image_v6"}
NAMES = tuple(f"{family}_{part}" for family in (*_VISUAL_GENOME, *_OPEN_IMAGES) for part in ("train", "val", "test"))


@dataclass(frozen=True)
class Catalog:
    root: Path
    # The rest applies to Visual Genome alone.
    num_val: int = 5000
    keep_empty: bool = False
    overlap_only: bool = False

    def read(self, name: str) -> Split:
        if name not in NAMES:
            return read_json_split(self.locate(name))
        family, _, part = name.rpartition("_")
        if family in _OPEN_IMAGES:
            return read_open_images(name, self.root / "openimages" / _OPEN_IMAGES[family], part)
        folder = self.root / "vg"
        annotations, dictionary = (folder / file for file in _VISUAL_GENOME[family])
        images = tuple(folder / subfolder for subfolder in _VISUAL_GENOME_IMAGES)
        files = VisualGenomeFiles(annotations, dictionary, folder / "image_data.json", images)
        return read_visual_genome(
            name, files, part, num_val=self.num_val, keep_empty=self.keep_empty, overlap_only=self.overlap_only
        )

    def read_together(self, names: Sequence[str]) -> Split:
        """Several data sets as one, in the first one's vocabulary."""
        first, *others = (self.read(name) for name in names)
        if not others:
            return first
        splits = [first, *(split.in_vocabulary(first.vocabulary) for split in others)]
        name = " + ".join(names)
        with blame(name):
            joined = split_of(name, first.vocabulary, [record for split in splits for record in split])
        return replace(
            joined,
            protocol=first.protocol,
            stored_boxes=Ragged.of([(s.stored_boxes or s.boxes)[i] for s in splits for i in range(len(s))]),
            frequency_needs_overlap=all(split.frequency_needs_overlap for split in splits),
        )

    def has(self, name: str) -> bool:
        """Whether the annotations are on this machine."""
        return self.file_of(name).exists()

    def file_of(self, name: str) -> Path:
        """Where the annotations are, or would be."""
        family, _, part = name.rpartition("_")
        if name not in NAMES:
            return path if (path := Path(name).expanduser()).exists() else self.root / name
        if family in _OPEN_IMAGES:
            return annotation_file(self.root / "openimages" / _OPEN_IMAGES[family], part)
        return self.root / "vg" / _VISUAL_GENOME[family][0]

    def locate(self, name: str) -> Path:
        """A relative path may start at the working directory or at the root."""
        path = Path(name).expanduser()
        found = [candidate for candidate in (path, self.root / path) if candidate.exists()]
        if not found:
            under_root = "" if path.is_absolute() else f", nor under DATASETS.ROOT ({self.root})"
            raise InputError(f"{name}: no such file{under_root}.{'' if path.suffix else suggestion(name, NAMES)}")
        if not found[0].samefile(found[-1]):
            raise InputError(f"{name}: is both in the working directory and under {self.root}; give its full path")
        return found[0]


def short_name(name: str) -> str:
    """The folder under inference/ that holds a data set's results."""
    return name if name in NAMES else Path(name).stem


def shared_images(train: Split, held_out: Split, role: str = "training") -> str:
    """A sentence that names the images in both splits, or nothing."""
    both = shared_ids(train, held_out)
    return f"{held_out.name}: image {first_few(both)} is also in the {role} set {train.name}" if both else ""


def shared_ids(train: Split, held_out: Split) -> list[str]:
    """Splits made apart may both number their images from 1, so an id alone does not make two images the same."""
    known = {mark for record in train for mark in _marks(record)}
    by_id = {record.id: record for record in train}

    def is_shared(record: ImageRecord) -> bool:
        twin = by_id.get(record.id)
        same_id_and_size = twin is not None and twin.size == record.size and not (twin.file and record.file)
        return same_id_and_size or not known.isdisjoint(_marks(record))

    return [record.id for record in held_out if is_shared(record)]


def divided(split: Split, proportions: Sequence[int]) -> list[list[ImageRecord]]:
    """The images in parts, none empty. The draw follows from the ids alone, so it is the same in any order."""
    records = sorted(split, key=lambda record: hashlib.sha256(record.id.encode()).digest())
    ends = [round(len(records) * share / sum(proportions)) for share in itertools.accumulate(proportions, initial=0)]
    if len(set(ends)) < len(ends):
        raise InputError(f"{split.name}: {len(records)} images are too few to divide as {proportions}")
    return [records[start:end] for start, end in itertools.pairwise(ends)]


def _marks(record: ImageRecord) -> list[object]:
    by_file = [os.path.realpath(record.file)] if record.file else []
    return [*by_file, (record.id, record.size, record.boxes.tobytes())]
