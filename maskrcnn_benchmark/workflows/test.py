"""`sgg test`: a checkpoint's metrics on each test set, saved with their record."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.assembly.evaluation_sets import build_evaluation_set
from maskrcnn_benchmark.assembly.loader import (
    WeightSource,
    checkpoint_for_config,
    load_model,
    model_vocabulary,
    seen_by,
    statistics_for_testing,
)
from maskrcnn_benchmark.assembly.start import has_random_backbone
from maskrcnn_benchmark.assembly.unseen_images import unseen_part
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.files import write_json, write_text
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.config_records import result_record
from maskrcnn_benchmark.config.in_use import method_name
from maskrcnn_benchmark.config.loading import dump_config
from maskrcnn_benchmark.config.settings import machine_settings, output_folder
from maskrcnn_benchmark.engine.evaluation import EvaluationSet, evaluate
from maskrcnn_benchmark.engine.runtime import logging_to, start_runtime
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.report.tables.results import format_per_predicate, format_result
from maskrcnn_benchmark.runs.record import Content, Record
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.result_folders import new_result
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.runs.stored import CONFIG, METRICS
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.subsets import lacked_by

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TestedWeights:
    """What a result says about the weights that it is of."""

    path: Path
    step: int | None  # None for another framework's file, and so is `training`
    content: Content
    training: Record | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TestedWeights":
        path, run = checkpoint.path, checkpoint.run
        if run is None or run.origin.record is None:
            return cls(path, None, records.weights_content(path, path.name), None)
        return cls(path, run.step, records.weights_content(path, run.saved_as), run.origin.record)

    def marking(self, cfg: CfgNode, evaluation_set: EvaluationSet) -> EvaluationSet:
        """The set with the marks that any result of these weights has."""
        marks = replace(evaluation_set.marks, random_backbone=has_random_backbone(cfg, self.training))
        return replace(evaluation_set, marks=marks)


def run_testing(cfg: CfgNode, weight_source: WeightSource) -> None:
    checkpoint, cfg = checkpoint_for_config(cfg, weight_source)
    weights = TestedWeights.of(checkpoint)
    with start_runtime(machine_settings(cfg)) as runtime, logging_to(output_folder(cfg)):
        names = dataset_names(cfg, cfg.DATASETS.TO_TEST.upper() or "TEST")
        tests = [Images(build_catalog(cfg).read(name)) for name in names]
        seen = seen_by(cfg, checkpoint)
        stats = statistics_of(cfg, checkpoint, tests[0])
        if cfg.DATASETS.TO_TEST not in ("train", "val"):
            tests = [unseen_part(cfg, images, stats.vocabulary, seen, checkpoint.path) for images in tests]
        logger.info(f"Testing {checkpoint.path}")
        evaluation_sets = [build_evaluation_set(cfg, images, stats, seen) for images in tests]
        model = load_model(cfg, checkpoint, stats, runtime)  # after the splits, since checking those is quicker
        for evaluation_set, output in zip(evaluation_sets, result_folders(cfg, names), strict=True):
            test_and_save(cfg, model, weights, evaluation_set, output)


def statistics_of(cfg: CfgNode, checkpoint: Checkpoint, images: Images) -> DatasetStats:
    """The model's names and counts. Another framework's file takes its names from the `images`."""
    vocabulary = model_vocabulary(checkpoint, images.split.vocabulary, schema.has_relations(cfg))
    return statistics_for_testing(cfg, checkpoint, vocabulary)


def test_and_save(
    cfg: CfgNode, model: Model, weights: TestedWeights, evaluation_set: EvaluationSet, output: Path
) -> Result:
    """Write the result into `output`."""
    model.check_ready()
    if rank() > 0:
        return evaluate(model, evaluation_set)
    test_record = records.test_record(cfg, records.test_inputs(cfg, weights.content, evaluation_set.recorded))
    record = result_record(weights.training, test_record)
    counts = evaluation_set.stats.predicate_counts[1:]
    with new_result(output) as staging:
        result = replace(
            evaluate(model, weights.marking(cfg, evaluation_set), keep_in=staging),
            record=record,
            method=method_name(record.settings),
            weights=str(weights.path),
            step=weights.step,
            seed=cfg.SEED,
            training_counts=counts.tolist() if counts.any() else None,
            lacking=lacked_by(evaluation_set.names, evaluation_set.split.vocabulary),
            parts=_parts_of(cfg) if schema.has_head(cfg) else {},
        )
        write_text(staging / CONFIG, dump_config(cfg))
        write_json(staging / METRICS, result.to_dict())
    if result.predicates:
        logger.debug("Recall by predicate\n" + format_per_predicate(result))
    logger.info(f"{format_result(result)}\nSaved in {output / METRICS}")
    return result


def _parts_of(cfg: CfgNode) -> dict[str, Any]:
    relation, test = cfg.MODEL.ROI_RELATION_HEAD, cfg.TEST.RELATION
    return {
        "head": relation.PREDICTOR,
        "loss": relation.LOSS.NAME,
        "sampler": relation.SAMPLER.NAME,
        "stages": relation.STAGES.NAME,
        "scorer": test.SCORER.NAME,
        "scorer_options": schema.SCORER.part(cfg).options,
        "pair_shortlist": test.PAIR_SHORTLIST or None,
        "relation_nms": test.RELATION_NMS,
    }
