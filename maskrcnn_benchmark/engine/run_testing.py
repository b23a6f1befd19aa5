"""Testing a checkpoint."""

import logging
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import training_method
from maskrcnn_benchmark.config.loading import dump_config, with_values
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data
from maskrcnn_benchmark.engine.build_system import load_system, model_vocabulary
from maskrcnn_benchmark.engine.inference import evaluate
from maskrcnn_benchmark.engine.runtime import Runtime, logging_to, start_runtime
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.report.tables import format_per_predicate, format_result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import write_json, write_text
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def run_testing(cfg: CfgNode, weight_is_explicit: bool) -> list[Result]:
    """`weight_is_explicit`: MODEL.WEIGHT was given on the command line."""
    checkpoint, cfg = checkpoint_to_test(cfg, weight_is_explicit)
    with start_runtime(cfg) as runtime, logging_to(Path(cfg.OUTPUT_DIR).expanduser()):
        names = build_data.dataset_names(cfg, cfg.DATASETS.TO_TEST.upper() or "TEST")
        splits = [build_data.build_catalog(cfg).read(name) for name in names]
        system, held_out = load_for_testing(cfg, checkpoint, splits, runtime)
        step = checkpoint.run.step if checkpoint.run else None
        return [
            test_and_save(cfg, system, split, runtime, own, checkpoint.path, step)
            for split, own in zip(held_out, build_data.result_folders(cfg, names), strict=True)
        ]


def checkpoint_to_test(cfg: CfgNode, weight_is_explicit: bool) -> tuple[Checkpoint, CfgNode]:
    checkpoint = read_checkpoint(_weights_to_test(cfg, weight_is_explicit))
    return checkpoint, as_trained(cfg, checkpoint)


def load_for_testing(
    cfg: CfgNode, checkpoint: Checkpoint, splits: list[Split], runtime: Runtime
) -> tuple[System, list[build_data.HeldOut]]:
    logger.info(f"Testing {checkpoint.path}")
    stats = _statistics(cfg, checkpoint, model_vocabulary(checkpoint, splits[0].vocabulary, cfg.MODEL.RELATION_ON))
    held_out = [build_data.build_held_out(cfg, split, stats) for split in splits]
    return load_system(cfg, stats, checkpoint, runtime.device), held_out


def as_trained(cfg: CfgNode, checkpoint: Checkpoint) -> CfgNode:
    """The config with the checkpoint's own way of training. A fusion that it sets stays, and must fit."""
    if checkpoint.run is None:
        return cfg
    fusion = cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION
    chosen = {f"{schema.RELATION}.PRIOR_FUSION": fusion} if fusion else {}
    return with_values(cfg, training_method(checkpoint.run.config) | chosen)


def test_and_save(
    cfg: CfgNode,
    system: System,
    held_out: build_data.HeldOut,
    runtime: Runtime,
    output: Path,
    weights: Path,
    step: int | None,
) -> Result:
    system.check_ready()
    result = evaluate(cfg, system, held_out, runtime, keep_in=output)
    result |= {"weights": str(weights), "step": step, "seed": cfg.SEED}
    if cfg.MODEL.RELATION_ON:
        relation = cfg.MODEL.ROI_RELATION_HEAD
        result |= {"head": relation.PREDICTOR, "loss": relation.LOSS.NAME, "scorer": cfg.TEST.RELATION.SCORER.NAME}
        result |= {"sampler": relation.SAMPLER.NAME, "stages": relation.STAGES.NAME}
        result["scorer_options"] = schema.SCORER.arguments(cfg)
        result["pair_shortlist"] = cfg.TEST.RELATION.PAIR_SHORTLIST or None
        result["training_counts"] = system.stats.predicate_counts[1:].tolist() if system.stats.is_known else None
        logger.debug("Recall by predicate\n" + format_per_predicate(result))
    if rank() == 0:
        (output / "metrics.json").unlink(missing_ok=True)  # old figures must never stand beside the new config
        write_text(output / "config.yml", dump_config(cfg))
        write_json(output / "metrics.json", result)
    logger.info(f"{format_result(result)}\nSaved in {output / 'metrics.json'}")
    return result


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
