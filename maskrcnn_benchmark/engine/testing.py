"""Testing a model on a split, and saving the result with its record."""

import logging
from dataclasses import dataclass
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import EvaluationSet, build_evaluation_set
from maskrcnn_benchmark.assembly.model import load_model
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.assembly.trained import model_vocabulary, statistics_for_testing
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.files import write_json, write_text
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import dump_config
from maskrcnn_benchmark.engine.inference import evaluate, result_marks
from maskrcnn_benchmark.engine.result_folders import METRICS, new_result
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.modeling.models import Model
from maskrcnn_benchmark.report.tables import format_per_predicate, format_result
from maskrcnn_benchmark.runs.record import Content, Record
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.statistics import DatasetStats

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
        record = None if run is None else records.record_of_run(run)
        if run is None or record is None:
            return cls(path, None, records.weights_content(path, path.name), None)
        return cls(path, run.step, records.weights_content(path, run.saved_as), record)


def load_for_testing(
    cfg: CfgNode, checkpoint: Checkpoint, splits: list[Split], runtime: Runtime
) -> tuple[Model, list[EvaluationSet]]:
    """The model, and the splits in its vocabulary. The splits are checked first, since that is quicker."""
    logger.info(f"Testing {checkpoint.path}")
    vocabulary = model_vocabulary(checkpoint, splits[0].vocabulary, cfg.MODEL.RELATION_ON)
    stats = statistics_for_testing(cfg, checkpoint, vocabulary)
    evaluation_sets = [build_evaluation_set(cfg, split, stats) for split in splits]
    return load_model(model_spec(cfg, stats), checkpoint, runtime), evaluation_sets


def test_and_save(
    cfg: CfgNode,
    model: Model,
    weights: TestedWeights,
    evaluation_set: EvaluationSet,
    output: Path,
    runtime: Runtime,
    training_images: int = 0,
) -> Result:
    """Write the result into `output`. `training_images` is how many of the split's images the model was trained on."""
    model.check_ready()
    if rank() > 0:
        return evaluate(cfg, model, evaluation_set, runtime)
    test_record = records.test_record(cfg, records.test_inputs(cfg, weights.content, evaluation_set.split))
    with new_result(output) as staging:
        result = evaluate(
            cfg, model, evaluation_set, runtime, keep_in=staging, marks=result_marks(cfg, training_images)
        )
        result["weights"] = str(weights.path)
        result["step"] = weights.step
        result["seed"] = cfg.SEED
        result["training_images"] = training_images
        if cfg.MODEL.RELATION_ON:
            result |= _method_of(cfg, evaluation_set.stats)
            logger.debug("Recall by predicate\n" + format_per_predicate(result))
        result["record"] = records.result_record(weights.training, test_record).to_dict()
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
        "scorer_options": schema.SCORER.part(cfg).options,
        "pair_shortlist": test.PAIR_SHORTLIST or None,
        "relation_nms": test.RELATION_NMS,
        "training_counts": stats.predicate_counts[1:].tolist() if stats.predicate_counts[1:].any() else None,
    }
