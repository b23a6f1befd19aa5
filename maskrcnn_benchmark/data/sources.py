"""The files of which each benchmark consists, and where to get them."""

from dataclasses import dataclass
from pathlib import Path

# The catalogue's names of the benchmarks, with the files or the folder of each version.
VISUAL_GENOME = {
    "VG_stanford_filtered": ("VG-SGG.h5", "VG-SGG-dicts.json"),
    "VG_stanford_filtered_with_attribute": ("VG-SGG-with-attri.h5", "VG-SGG-dicts-with-attri.json"),
}
OPEN_IMAGES = {"openimage_v4": "open_image_v4", "openimage_v6": "open_image_v6"}
GQA, PSG = "GQA_200", "PSG"
GQA_NAMES_FILE = "GQA_200_ID_Info.json"

SGB = "github.com/KaihuaTang/Scene-Graph-Benchmark.pytorch"
PYSGG = "github.com/SHTUPLUS/PySGG"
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


@dataclass(frozen=True)
class Layout:
    """Where a split of a benchmark has its files, and a sentence on where to get each."""

    title: str
    files: dict[Path, str]  # the annotations, then the names of their classes, then any other table
    image_folders: list[Path]  # in the order in which they are searched
    image_source: str

    @property
    def annotations(self) -> Path:
        return next(iter(self.files))

    @property
    def images(self) -> Path:
        return _first_folder(self.image_folders)


def layout_of(root: Path, name: str) -> Layout:
    """The layout under `root` of a split in the catalogue's `NAMES`."""
    family, _, part = name.rpartition("_")
    if family in OPEN_IMAGES:
        folder = root / "openimages" / OPEN_IMAGES[family]
        source = f"It is in the processed archive that DATASET.md of {PYSGG} links"
        files = [folder / f"annotations/vrd-{part}-anno.json", folder / "annotations/categories_dict.json"]
        return Layout("Open Images", dict.fromkeys(files, source), [folder / "images"], source)
    if family == GQA:
        folder = _first_folder([root / "gqa200", root / "gqa"])
        source = "DATASET.md of github.com/dongxingning/SHA-GCL-for-SGG links it"
        files = [folder / ("GQA_200_Test.json" if part == "test" else "GQA_200_Train.json"), folder / GQA_NAMES_FILE]
        image_source = "Unpack GQA's images, from cs.stanford.edu/people/dorarad/gqa"
        return Layout("GQA-200", dict.fromkeys(files, source), [folder / "images"], image_source)
    if family == PSG:
        source = "The README of github.com/Jingkang50/OpenPSG links it"
        image_source = "Unpack train2017 and val2017 of cocodataset.org into it"
        return Layout("PSG", {root / "psg/psg.json": source}, [root / "coco", root / "psg/coco"], image_source)
    folder = root / "vg"
    annotations, dictionary = VISUAL_GENOME[family]
    tables = dict.fromkeys([folder / dictionary, folder / "image_data.json"], f"It is in datasets/vg of {SGB}")
    return Layout(
        "Visual Genome",
        {folder / annotations: f"DATASET.md of {SGB} links it", **tables},
        [folder / "VG_100K", folder / "VG_100K_2", folder / "stanford_spilt/VG_100k_images"],  # as PySGG spells it
        "Unpack images.zip and images2.zip of cs.stanford.edu/people/rak248/VG_100K_2 (14 GB)",
    )


def _first_folder(folders: list[Path]) -> Path:
    """The first of these folders that exists, or else the first."""
    return next((folder for folder in folders if folder.is_dir()), folders[0])


def source_of(path: Path) -> str:
    """Where a published file of this name comes from, or nothing."""
    return next((source for name, source in _DOWNLOADS.items() if path.match(name)), "")
