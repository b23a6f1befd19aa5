"""Predicting with a checkpoint alone."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.checkpoint.folder import checkpoint_at
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.json_format import read_json_split
from maskrcnn_benchmark.engine.build_data import build_source
from maskrcnn_benchmark.engine.build_system import load_system, model_vocabulary
from maskrcnn_benchmark.engine.inference import predict_split
from maskrcnn_benchmark.engine.run_testing import as_trained
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.evaluation.json_predictions import write_json_predictions
from maskrcnn_benchmark.structures.annotations import Ragged, Split, Task
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import write_json
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_UPSTREAM_RELATIONS = "configs/e2e_relation_X_101_32_8_FPN_1x.yaml"
_UPSTREAM_DETECTOR = "configs/e2e_relation_detector_X_101_32_8_FPN_1x.yaml"


def run_prediction(
    weights: str, images: Path, output: Path, top_k: int, config_file: str | None, overrides: Sequence[str]
) -> None:
    checkpoint = read_checkpoint(checkpoint_at(weights))
    cfg, split = _config(checkpoint, config_file, overrides), read_json_split(images)
    task = schema.task_of(cfg)
    if task.boxes_given and not len(split.boxes.rows):
        raise InputError(
            f"{images}: has no boxes, which {task} needs. "
            f"For SGDet, set {schema.RELATION}.USE_GT_BOX and USE_GT_OBJECT_LABEL to False"
        )
    vocabulary = model_vocabulary(checkpoint, split.vocabulary, cfg.MODEL.RELATION_ON)
    if task is not Task.PREDCLS and not cfg.DATASETS.DETECTIONS and not split.vocabulary.has_names_of(vocabulary):
        logger.warning(f"{images} has other classes than the model, so the labels are those of classes.json")
        split = _unlabelled(split, vocabulary)
    if shortlist := cfg.TEST.RELATION.PAIR_SHORTLIST:
        logger.warning(f"Approximate: only a shortlist of {shortlist:,} pairs per image is scored")
    known = checkpoint.run is not None and checkpoint.run.stats.vocabulary == vocabulary
    stats = checkpoint.run.stats if checkpoint.run and known else DatasetStats.unknown(vocabulary)

    with start_runtime(cfg) as runtime:
        source = build_source(cfg, split, vocabulary, training=False)
        system = load_system(cfg, stats, checkpoint, runtime.device)
        with closing(predict_split(cfg, system, source, runtime, top_k)) as graphs:
            named = ((str(split.ids[image]), graph.translated(vocabulary, split.vocabulary)) for image, graph in graphs)
            if rank() == 0:
                write_json_predictions(output / "predictions.json", named)
                write_json(output / "classes.json", split.vocabulary.as_json())
            for _ in graphs:  # the other processes only take part
                pass
    logger.info(f"{task} predictions for {len(split):,} images are in {output / 'predictions.json'}")


def _config(checkpoint: Checkpoint, config_file: str | None, overrides: Sequence[str]) -> CfgNode:
    if checkpoint.run is not None:
        own = {key: value for key, value in checkpoint.run.config.items() if not key.startswith(schema.OF_THE_MACHINE)}
        return as_trained(load_config(config_file, overrides, own), checkpoint)
    beside = checkpoint.path.with_name("config.yml")
    usual = _UPSTREAM_RELATIONS if checkpoint.has_relation_model else _UPSTREAM_DETECTOR
    config_file = config_file or (str(beside) if beside.is_file() else usual)
    logger.info(f"{checkpoint.path} holds no config; using {config_file}")
    return load_config(config_file, overrides)


def _unlabelled(split: Split, vocabulary: Vocabulary) -> Split:
    """For a task that reads no labels."""
    relations = Ragged(split.relations.rows[:0], split.relations.starts * 0)
    return replace(
        split, vocabulary=vocabulary, labels=replace(split.labels, rows=split.labels.rows * 0), relations=relations
    )
