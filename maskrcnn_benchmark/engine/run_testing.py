"""Testing a checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import with_kept_defaults, with_training_of
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import dump_config
from maskrcnn_benchmark.config.no_effect import log_idle_options
from maskrcnn_benchmark.data.seen_images import image_marks, seen_ids
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data, records
from maskrcnn_benchmark.engine.build_system import load_system, model_vocabulary
from maskrcnn_benchmark.engine.inference import evaluate
from maskrcnn_benchmark.engine.result_folders import METRICS, new_result
from maskrcnn_benchmark.engine.runtime import Runtime, logging_to, start_runtime
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.report.tables import format_per_predicate, format_result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError, first_few
from maskrcnn_benchmark.structures.files import write_json, write_text
from maskrcnn_benchmark.structures.record import Content, Record
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TestedModel:
    """What a result says about its weights."""

    path: Path
    step: int | None
    weights: Content
    training: Record | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TestedModel":
        path, run = checkpoint.path, checkpoint.run
        if run is None:
            return cls(path, None, records.weights_content(path, path.name), None)
        return cls(path, run.step, records.weights_content(path, run.saved_as), records.record_of_run(run))


def run_testing(cfg: CfgNode, weight_is_explicit: bool) -> None:
    """`weight_is_explicit`: MODEL.WEIGHT was given on the command line."""
    checkpoint, cfg = checkpoint_to_test(cfg, weight_is_explicit)
    model = TestedModel.of(checkpoint)
    with start_runtime(cfg) as runtime, logging_to(Path(cfg.OUTPUT_DIR).expanduser()):
        names = build_data.dataset_names(cfg, cfg.DATASETS.TO_TEST.upper() or "TEST")
        splits = [build_data.build_catalog(cfg).read(name) for name in names]
        marks = marks_of_training(cfg, checkpoint)
        if cfg.DATASETS.TO_TEST not in ("train", "val"):
            refuse_training_images(splits, marks, checkpoint.path)
        system, held_out = load_for_testing(cfg, checkpoint, splits, runtime)
        for split, output in zip(held_out, build_data.result_folders(cfg, names), strict=True):
            seen = seen_ids(split.source.split, marks)
            test_and_save(cfg, system, split, runtime, output, model, training_images=len(seen))


def checkpoint_to_test(cfg: CfgNode, weight_is_explicit: bool) -> tuple[Checkpoint, CfgNode]:
    checkpoint = read_checkpoint(_weights_to_test(cfg, weight_is_explicit))
    return checkpoint, as_trained(cfg, checkpoint)


def load_for_testing(
    cfg: CfgNode, checkpoint: Checkpoint, splits: list[Split], runtime: Runtime
) -> tuple[System, list[build_data.HeldOut]]:
    logger.info(f"Testing {checkpoint.path}")
    log_idle_options(cfg, Role.TEST)
    warn_of_edited_plugins(cfg, checkpoint)
    stats = _statistics(cfg, checkpoint, model_vocabulary(checkpoint, splits[0].vocabulary, cfg.MODEL.RELATION_ON))
    held_out = [build_data.build_held_out(cfg, split, stats) for split in splits]
    return load_system(cfg, stats, checkpoint, runtime.device), held_out


def as_trained(cfg: CfgNode, checkpoint: Checkpoint) -> CfgNode:
    """The config with the checkpoint's own way of training."""
    if checkpoint.run is None:
        return cfg
    return with_training_of(with_kept_defaults(cfg, checkpoint.run.origin.kept_defaults), checkpoint.run.config)


def warn_of_edited_plugins(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    record = checkpoint.run.origin.record if checkpoint.run else None
    trained_with = {file.name: file for file in record.plugins} if record else {}
    for file in records.plugin_contents(cfg):
        if trained_with.get(file.name, file) != file:
            logger.warning(f"The plug-in {file.name} has been edited since training; the run's plugins/ has a copy")


def marks_of_training(cfg: CfgNode, checkpoint: Checkpoint) -> np.ndarray:
    """Those that the checkpoint holds. For one without any, those of the training set, if that is at hand."""
    if checkpoint.run is not None and checkpoint.run.origin.training_images is not None:
        return checkpoint.run.origin.training_images.numpy()
    if cfg.DATASETS.TRAIN:
        with suppress(InputError):
            return image_marks(build_data.build_catalog(cfg).read_together(cfg.DATASETS.TRAIN)).ravel()
    return np.zeros(0, np.int64)


def refuse_training_images(splits: Sequence[Split], marks: np.ndarray, weights: Path) -> None:
    for split in splits:
        if seen := seen_ids(split, marks):
            raise InputError(
                f"{split.name}: image {first_few(seen)} is also in the training set of {weights}. "
                "`sgg test` with DATASETS.TO_TEST train scores the training set, and marks the result"
            )


def test_and_save(
    cfg: CfgNode,
    system: System,
    held_out: build_data.HeldOut,
    runtime: Runtime,
    output: Path,
    model: TestedModel,
    training_images: int = 0,
) -> Result:
    """`training_images` is how many of the split's images the model was trained on."""
    system.check_ready()
    if rank() > 0:
        return evaluate(cfg, system, held_out, runtime)
    test = records.test_record(cfg, records.test_inputs(cfg, model.weights, held_out.source.split))
    with new_result(output) as staging:
        result = evaluate(cfg, system, held_out, runtime, keep_in=staging)
        result |= {"weights": str(model.path), "step": model.step, "seed": cfg.SEED, "training_images": training_images}
        if cfg.MODEL.RELATION_ON:
            result |= _method_of(cfg, system.stats)
            logger.debug("Recall by predicate\n" + format_per_predicate(result))
        result["record"] = records.result_record(model.training, test).to_dict()
        write_text(staging / "config.yml", dump_config(cfg))
        write_json(staging / METRICS, result)
    logger.info(f"{format_result(result)}\nSaved in {output / METRICS}")
    return result


def _method_of(cfg: CfgNode, stats: DatasetStats) -> Result:
    relation, test = cfg.MODEL.ROI_RELATION_HEAD, cfg.TEST.RELATION
    return {
        "head": relation.PREDICTOR,
        "loss": relation.LOSS.NAME,
        "sampler": relation.SAMPLER.NAME,
        "stages": relation.STAGES.NAME,
        "scorer": test.SCORER.NAME,
        "scorer_options": schema.SCORER.arguments(cfg),
        "pair_shortlist": test.PAIR_SHORTLIST or None,
        "relation_nms": test.RELATION_NMS,
        "training_counts": stats.predicate_counts[1:].tolist() if stats.is_known else None,
    }


def _weights_to_test(cfg: CfgNode, weight_is_explicit: bool) -> Path:
    output, detector = Path(cfg.OUTPUT_DIR).expanduser(), cfg.MODEL.PRETRAINED_DETECTOR_CKPT
    if cfg.MODEL.WEIGHT and not schema.wants_imagenet(cfg):
        last = None if weight_is_explicit else folder.last_checkpoint(output)
        run = last and read_checkpoint(last).run
        if run and run.config["MODEL.WEIGHT"] == cfg.MODEL.WEIGHT:
            raise InputError(
                f"the config's MODEL.WEIGHT, {cfg.MODEL.WEIGHT}, is what the run in {output} started from. "
                f"Say on the command line which to test: MODEL.WEIGHT {last} is the trained model"
            )
        return folder.checkpoint_at(cfg.MODEL.WEIGHT)
    if last := folder.last_checkpoint(output):
        return last
    if detector:  # Scene-Graph-Benchmark's test commands name the trained model's folder here
        return folder.checkpoint_at(detector)
    raise InputError(f"nothing to test: {output} holds no checkpoint, and MODEL.WEIGHT names none")


def _statistics(cfg: CfgNode, checkpoint: Checkpoint, vocabulary: Vocabulary) -> DatasetStats:
    """The checkpoint's own; for a file without any, those of the training set if that is at hand."""
    if checkpoint.run is not None and checkpoint.run.stats.vocabulary == vocabulary:
        return checkpoint.run.stats
    catalog = build_data.build_catalog(cfg)
    if cfg.MODEL.RELATION_ON and cfg.DATASETS.TRAIN and all(catalog.has(name) for name in cfg.DATASETS.TRAIN):
        return count_statistics(catalog.read_together(cfg.DATASETS.TRAIN).in_vocabulary(vocabulary))
    return DatasetStats.unknown(vocabulary)
