"""Making the record of a run and of a test: what the config says, with its files known by their content."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.assembly.data import build_catalog, build_flip, novel_of
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.digests import arrays_digest, bytes_digest, data_digest, file_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.config_records import for_validation, named_test_record, named_training_record
from maskrcnn_benchmark.config.plugins import sources_of
from maskrcnn_benchmark.config.schema import DETECTIONS, FIRST_MODEL, HUB_DETECTOR, TEXT_ENCODER, ZERO_SHOT
from maskrcnn_benchmark.data.readers.word_vectors import word_vector_file
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.runs.record import (
    NOVEL,
    SOURCE,
    TEST_SET,
    TRAINING_SET,
    UNSET,
    VALIDATION_SET,
    WEIGHTS,
    Content,
    Record,
    shown,
)
from maskrcnn_benchmark.runs.source import source_content
from maskrcnn_benchmark.structures.annotations import Split, View, annotations_digest

IMAGE_ASPECTS = ("image files", "pixels")
_SAMPLED_FILES = 100


def training_record(cfg: CfgNode, training: Split, validation: Split | None) -> Record:
    """The record of a new run with this config. `training` is numbered as the model is, and has any novel names."""
    record = named_training_record(schema.flatten(cfg))
    data = {TRAINING_SET: _training_set(cfg, training)}
    data[VALIDATION_SET] = UNSET if validation is None else _validation_set(cfg, validation)
    record = _by_content(cfg, record, data, [seam for seam in schema.SEAMS if seam is not schema.SCORER])
    flip = build_flip(cfg, training.vocabulary).probability
    return replace(record, settings={**record.settings, "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": flip})


def test_record(cfg: CfgNode, data: Mapping[str, Content]) -> Record:
    """The record of a test with this config. `data` has the weights and the splits."""
    seams = [seam for seam in schema.SEAMS if seam not in schema.TRAINING_SEAMS]
    if schema.loss_has_classifier(cfg):
        seams.append(schema.LOSS)
    return _by_content(cfg, named_test_record(schema.flatten(cfg), data), data, seams)


def validation_record(cfg: CfgNode, split: Split) -> Record:
    return for_validation(test_record(cfg, {VALIDATION_SET: _validation_set(cfg, split)}), schema.flatten(cfg))


def test_inputs(cfg: CfgNode, weights: Content, split: Split) -> dict[str, Content]:
    return {WEIGHTS: weights, TEST_SET: data_content(cfg, [split])}


def weights_content(path: Path, saved_as: str) -> Content:
    return Content(saved_as, {"contents": file_digest(path)})


def data_content(cfg: CfgNode, splits: Sequence[Split]) -> Content:
    """The digests of splits: of their annotations, and of their image files if the model reads those."""
    digests = {"annotations": data_digest([annotations_digest(split) for split in splits])}
    if schema.reads_pixels(cfg):
        of_images = [_image_aspects(split) for split in splits]
        digests |= {aspect: data_digest([each[aspect] for each in of_images]) for aspect in IMAGE_ASPECTS}
    return Content(", ".join(split.name for split in splits), digests)


def plugin_contents(cfg: CfgNode) -> tuple[Content, ...]:
    """The source files of the config's plug-ins, each once, in order of name."""
    files = set()
    for plugin in cfg.PLUGINS:
        for name, source in sources_of(plugin).items():
            files.add((name, bytes_digest(source)))
    return tuple(Content(name, {"source": digest}) for name, digest in sorted(files))


def _by_content(cfg: CfgNode, named: Record, data: Mapping[str, Content], seams: Sequence[schema.Seam]) -> Record:
    """The record with the digests of its files, and of the source of its parts of these kinds."""
    inputs = {key: data.get(key) or _with_digests(cfg, key, content) for key, content in named.inputs.items()}
    parts = [seam.entry(cfg).part for seam in seams if seam.key in named.settings or seam is schema.LOSS]
    inputs[SOURCE] = source_content(parts)
    return replace(named, inputs=inputs, plugins=plugin_contents(cfg), software=_software())


def _with_digests(cfg: CfgNode, key: str, named: Content) -> Content:
    """A file that only step 0 reads may be gone, and then has none."""
    name = named.name
    if not name or named.digests:
        return named
    if key == NOVEL:
        return Content(name, {"lists": _novel_digest(cfg)})
    if key in (DETECTIONS, ZERO_SHOT):
        return Content(name, {"contents": file_digest(build_catalog(cfg).locate(name))})
    if key in (TEXT_ENCODER, HUB_DETECTOR):  # the config has pinned its revision
        model, revision = hub.split_revision(name)
        return Content(model, {"weights": revision} if revision else {})
    if key == "GLOVE_DIR":
        file = word_vector_file(Path(name).expanduser(), cfg.MODEL.ROI_RELATION_HEAD.EMBED_DIM)
        return Content(name, {"word vectors": file_digest(file)}) if file.is_file() else named
    try:
        path = folder.checkpoint_at(name)
        digests = {"weights": file_digest(path)}
    except (InputError, OSError):
        return named
    return Content(name, digests | _recipe(path, cfg.SEED) if key == FIRST_MODEL else digests)


def _novel_digest(cfg: CfgNode) -> str:
    novel = novel_of(cfg)
    assert novel is not None
    return data_digest([novel.digest(), dict(novel.objects)])


def _recipe(first_model: Path, seed: int) -> dict[str, str]:
    """How a first model of the run's own seed was trained, apart from that seed.

    It is a stage of the method, so the seeds of a sweep each have their own.
    """
    run = read_checkpoint(first_model, verify=False).run
    if run is None or run.origin.record is None or run.config["SEED"] != seed:
        return {}
    record = run.origin.record.without(["SEED", SOURCE, schema.KIND.key])
    return {"recipe": data_digest([record.digest(), run.saved_as])}


def _image_aspects(split: Split) -> dict[str, str]:
    """A digest of all the files. Stored records have one of an even sample, with the images that EXIF turns."""
    digests = image_digests(split.file_names())
    sample = [digests[row] for row in np.unique(np.linspace(0, len(split) - 1, _SAMPLED_FILES).astype(int))]
    turned = [] if split.views is None else np.flatnonzero(split.views == View.SHOWN).tolist()
    return {"image files": data_digest([sample, turned]), "pixels": data_digest(digests)}


def _training_set(cfg: CfgNode, split: Split) -> Content:
    counts = np.bincount(split.relations.rows[:, 2], minlength=split.vocabulary.num_predicates)[1:]
    digests = {
        "annotations": split.digest(),
        "counts": data_digest(counts.tolist()),
        "class names": data_digest(split.vocabulary.as_json()),
        "image sizes": arrays_digest([split.sizes]),
    }
    if cfg.DATASETS.NOVEL:  # the model lacks those, so its numbers say nothing of the whole set
        digests = {"annotations": annotations_digest(split), "novel names": _novel_digest(cfg)}
    return Content(shown(cfg.DATASETS.TRAIN), digests | _image_aspects(split) if schema.reads_pixels(cfg) else digests)


def _validation_set(cfg: CfgNode, split: Split) -> Content:
    return replace(data_content(cfg, [split]), name=shown(cfg.DATASETS.VAL))


@cache
def _software() -> dict[str, str]:
    """The versions, and the commit if the package runs from a git checkout."""
    software = {"version": __version__, "torch": str(torch.__version__)}
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        software["git"] = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return software
