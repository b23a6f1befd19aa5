"""The files of which each benchmark consists, and where to get them."""

from dataclasses import dataclass
from pathlib import Path

SGB = "github.com/KaihuaTang/Scene-Graph-Benchmark.pytorch"
PYSGG = "github.com/SHTUPLUS/PySGG"

VG_ANNOTATIONS = f"DATASET.md of {SGB} links it"
VG_TABLES = f"It is in datasets/vg of {SGB}"
VG_IMAGES = "Unpack images.zip and images2.zip of cs.stanford.edu/people/rak248/VG_100K_2 (14 GB)"
OPEN_IMAGES = f"It is in the processed archive that DATASET.md of {PYSGG} links"
GQA_ANNOTATIONS = "DATASET.md of github.com/dongxingning/SHA-GCL-for-SGG links it"
GQA_IMAGES = "Unpack GQA's images, from cs.stanford.edu/people/dorarad/gqa"
PSG_ANNOTATIONS = "The README of github.com/Jingkang50/OpenPSG links it"
COCO_IMAGES = "Unpack train2017 and val2017 of cocodataset.org into it"
GLOVE = "It is in glove.6B.zip of nlp.stanford.edu/projects/glove"

# By file name.
_DOWNLOADS = {
    "zeroshot_triplet.pytorch": f"It is in maskrcnn_benchmark/data/datasets/evaluation/vg of {SGB}",
    "pretrained_faster_rcnn/model_final.pth": f"The README of {SGB} links it, under Pretrained Models",
    "oiv4_det.pth": f"The README of {PYSGG} links it",
    "oiv6_det.pth": f"The README of {PYSGG} links it",
    "resnet101_VG.pth": "The README of github.com/a-lakh/DT2-ACBS links it",
}


@dataclass(frozen=True)
class Need:
    """A file or a folder that a run reads."""

    path: Path
    purpose: str  # such as "the detector"
    source: str = ""  # a sentence on where to get it, if we know

    @property
    def is_met(self) -> bool:
        if self.path.is_dir():
            return any(self.path.iterdir())
        return self.path.exists()

    def __str__(self) -> str:
        """What to say if it is missing."""
        state = "is empty" if self.path.is_dir() else "not found"
        return f"{self.path}: {state} ({self.purpose}). {self.source}".strip()


def source_of(path: Path) -> str:
    """Where a published file of this name comes from, or nothing."""
    return next((source for name, source in _DOWNLOADS.items() if path.match(name)), "")
