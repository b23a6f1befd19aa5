"""The files that a training run reads, so that all the missing ones can be named at once."""

from collections.abc import Iterable
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.start import starting_point
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import keys_in_use
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import SHIPPED
from maskrcnn_benchmark.data import sources
from maskrcnn_benchmark.data.readers.word_vectors import word_vector_file
from maskrcnn_benchmark.data.sources import Need
from maskrcnn_benchmark.runs.record import NOVEL
from maskrcnn_benchmark.structures.novel import OVSGTR


def needs_of(cfg: CfgNode, with_tests: bool = True) -> list[Need]:
    """Each once. A run that has begun no longer needs what it started from; the Hub's networks download themselves."""
    values = schema.flatten(cfg)
    in_use = keys_in_use(values, ~Role.NONE)
    catalog = build_catalog(cfg)
    needs = []
    for name in data_sets_of(cfg, with_tests):
        needs += catalog.parts(name)
    for key in ("DATASETS.DETECTIONS", "TEST.ZERO_SHOT_TRIPLETS"):
        if key in in_use and values[key]:
            needs.append(_named_by(key, catalog.file_of(values[key])))
    if cfg.DATASETS.NOVEL and cfg.DATASETS.NOVEL.lower() not in OVSGTR:
        needs.append(_named_by(NOVEL, catalog.file_of(cfg.DATASETS.NOVEL)))
    has_begun = any(Path(cfg.OUTPUT_DIR).expanduser().glob("model_*.pth"))
    if not has_begun:
        needs += _needs_of_first_step({key: values[key] for key in in_use}, cfg)
    return list(dict.fromkeys(needs))


def data_sets_of(cfg: CfgNode, with_tests: bool = True) -> list[str]:
    names = list(cfg.DATASETS.TRAIN)
    if cfg.SOLVER.TO_VAL and not cfg.DATASETS.OVERFIT:
        names += cfg.DATASETS.VAL
    if with_tests and not cfg.DATASETS.OVERFIT:
        names += cfg.DATASETS.TEST
    return list(dict.fromkeys(names))


def _needs_of_first_step(in_use: schema.Flat, cfg: CfgNode) -> list[Need]:
    start_key = schema.DETECTOR_WEIGHTS if schema.wants_imagenet(cfg) or not cfg.MODEL.WEIGHT else "MODEL.WEIGHT"
    keys = [start_key, schema.FIRST_MODEL]
    needs = []
    if start_key == schema.DETECTOR_WEIGHTS or _is_only_a_detector(
        cfg
    ):  # otherwise the weights have all that these give
        keys.append(schema.BODY_WEIGHTS)
        if in_use.get("GLOVE_DIR"):
            file = word_vector_file(Path(cfg.GLOVE_DIR).expanduser(), cfg.MODEL.ROI_RELATION_HEAD.EMBED_DIM)
            needs.append(Need(file, "GLOVE_DIR", f'{sources.GLOVE}; GLOVE_DIR "" starts from random embeddings'))
    for key in keys:
        location = in_use.get(key)
        if location and "://" not in location:
            needs.append(_named_by(key, Path(location).expanduser()))
    return needs


def _is_only_a_detector(cfg: CfgNode) -> bool:
    """Whether MODEL.WEIGHT is known to hold no relation model."""
    if "://" in cfg.MODEL.WEIGHT:
        return False
    try:
        return starting_point(cfg, verify=False).detector_only
    except InputError:
        return False


def _named_by(key: str, path: Path) -> Need:
    return Need(path, key.removeprefix(f"{schema.RELATION}."), sources.source_of(path) or _recipe_of(path))


def _recipe_of(checkpoint: Path) -> str:
    """How to get a checkpoint that a shipped config writes, as configs/X.yaml does into checkpoints/X."""
    if not checkpoint.is_relative_to("checkpoints"):
        return ""
    config = checkpoint.parent.relative_to("checkpoints").as_posix() + ".yaml"
    return f"Train configs/{config} first" if (SHIPPED / config).is_file() else ""


def listed(missing: Iterable[Need]) -> str:
    """One message for all that is missing."""
    lines = [str(need) for need in dict.fromkeys(missing)]
    if len(lines) == 1:
        return lines[0]
    return "\n  ".join([f"{len(lines)} files or folders are missing:", *lines])


def refuse_missing(cfg: CfgNode, with_tests: bool) -> None:
    """Raise one error for all that is missing. A single file of the user's is left to its reader, which says more."""
    missing = [need for need in needs_of(cfg, with_tests) if not need.is_met]
    if len(missing) > 1 or any(need.source for need in missing):
        raise InputError(listed(missing))
