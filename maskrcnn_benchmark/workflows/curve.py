"""`sgg curve`: recall against mean recall over a range of a scorer's option, from one pass over each split."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names
from maskrcnn_benchmark.assembly.evaluation_sets import build_evaluation_set
from maskrcnn_benchmark.assembly.loader import (
    WeightSource,
    checkpoint_for_config,
    load_model,
    refuse_validating_on_seen,
    seen_by,
)
from maskrcnn_benchmark.assembly.unseen_images import unseen_part
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.distributed import from_first_process, rank
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.config_records import result_record
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.config.settings import machine_settings, output_folder
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.drawing.figures import save_figure
from maskrcnn_benchmark.engine.evaluation import EvaluationSet, in_original_pixels, map_images
from maskrcnn_benchmark.engine.runtime import logging_to, start_runtime
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.report.plots.trade_off import curve_figure
from maskrcnn_benchmark.report.tables.results import format_curve
from maskrcnn_benchmark.runs.curve import Curve, Goal, Trace, curve_file
from maskrcnn_benchmark.runs.folders import OutputFolder, aside_name
from maskrcnn_benchmark.runs.record import TEST_SET, VALIDATION_SET, WEIGHTS, ResultRecord
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.runs.stored import read_curve
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.workflows.test import TestedWeights, statistics_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Range:
    """The values to try."""

    scorer: str | None  # None takes the config's if that has an option, and otherwise the mixture scorer
    option: str | None  # None takes the scorer's first
    low: float
    high: float
    count: int


def run_curve(cfg: CfgNode, weight_source: WeightSource, span: Range, goal: Goal) -> Curve:
    """Choose a value on the validation split, and only then trace the test splits."""
    if not schema.uses(schema.flatten(cfg), schema.SCORER.key):
        raise InputError(f"a curve needs a relation model with a scorer, and {schema.KIND.entry(cfg).name} has none")
    checkpoint, cfg = checkpoint_for_config(cfg, weight_source)
    scorer = span.scorer or (cfg.TEST.RELATION.SCORER.NAME if schema.SCORER.entry(cfg).options else "mixture")
    cfg = with_values(cfg, {schema.SCORER.key: scorer})
    key = _option_key(cfg, span.option)
    values = np.linspace(span.low, span.high, span.count).round(10).tolist()
    scorer_parts = [schema.SCORER.part(with_values(cfg, {key: value})) for value in values]
    output = output_folder(cfg)
    path = curve_file(output, scorer)

    with start_runtime(machine_settings(cfg)) as runtime, logging_to(output):
        seen = seen_by(cfg, checkpoint)
        stats, splits = _read_splits(cfg, seen, checkpoint)
        weights = TestedWeights.of(checkpoint)
        record = _record(cfg, weights, [images.whole for images in splits], key)
        if path.exists():
            read_curve(path)  # refuse now if it is a file of the user's
        logger.info(f"Testing {checkpoint.path}")
        evaluation_sets = [build_evaluation_set(cfg, each, stats, seen, chooses=each is splits[0]) for each in splits]
        model = load_model(cfg, checkpoint, stats, runtime)
        validation, *tests = (weights.marking(cfg, evaluation_set) for evaluation_set in evaluation_sets)
        goal.check(validation.evaluator().metric_names())

        on_validation = _evaluate_each(model, scorer_parts, validation)
        chosen = goal.choose([result.metrics for result in on_validation])
        on_tests = [_evaluate_each(model, scorer_parts, test) for test in tests]
        traces = [Trace(results[chosen], [each.metrics for each in results]) for results in (on_validation, *on_tests)]
        curve = Curve(scorer, key, values, goal, chosen, traces, str(checkpoint.path), record)
        if rank() == 0:
            _save(curve, path)
        logger.info(f"{format_curve(curve)}\nSaved in {path}, with a plot")
    return curve


def _option_key(cfg: CfgNode, wanted: str | None) -> str:
    """The config key of the scorer's option to vary."""
    options = schema.SCORER.options(schema.SCORER.entry(cfg))
    key_of = {key.rpartition(".")[2]: key for key, option in options.items() if isinstance(option.default, float)}
    if wanted and wanted.upper() in key_of:
        return key_of[wanted.upper()]
    if not wanted and key_of:
        return next(iter(key_of.values()))
    problem = f"--option must be one of {', '.join(key_of)}" if key_of else "it has no number to vary"
    raise InputError(f"the scorer {cfg.TEST.RELATION.SCORER.NAME}: {problem}")


def _read_splits(cfg: CfgNode, seen: Seen, checkpoint: Checkpoint) -> tuple[DatasetStats, list[Images]]:
    """The model's statistics; the validation split, and then the test splits."""
    catalog, weights = build_catalog(cfg), checkpoint.path
    validation = Images(catalog.read_together(dataset_names(cfg, "VAL")))
    stats = statistics_of(cfg, checkpoint, validation)
    tests = [
        unseen_part(cfg, Images(catalog.read(name)), stats.vocabulary, seen, weights) for name in cfg.DATASETS.TEST
    ]
    for test in tests:
        other_set = f"the validation set {validation.split.name}"
        test.refuse(test.shared_with(validation), other_set, ", so a value would be chosen on test images")
    refuse_validating_on_seen(validation, seen, weights)
    return stats, [validation, *tests]


def _record(cfg: CfgNode, weights: TestedWeights, splits: Sequence[Split], varied_key: str) -> ResultRecord:
    validation, *tests = splits
    data = {
        WEIGHTS: weights.content,
        VALIDATION_SET: records.data_content(cfg, [validation]),
        TEST_SET: records.data_content(cfg, tests),
    }
    return result_record(weights.training, records.test_record(cfg, data).without([varied_key]))


def _evaluate_each(loaded: Model, parts: Sequence[Part[Scorer]], evaluation_set: EvaluationSet) -> list[Result]:
    """The split's result under each scorer."""
    model = loaded.for_names(evaluation_set.names)
    scorers = [part.build(model.spec.stats).to(model.device) for part in parts]
    for scorer in scorers:
        if scorer.observes:
            scorer.load_state_dict(model.get_submodule("scorer").state_dict())

    evaluators = [evaluation_set.evaluator() for _ in scorers] if rank() == 0 else []
    compute = partial(_predictions_by_image, model, scorers)
    with closing(map_images(model, evaluation_set.prepared, compute)) as images:
        for image, predictions in images:
            for number, evaluator in enumerate(evaluators):
                evaluator.add(image, evaluation_set.as_scored(image, predictions[number]))
    return from_first_process([replace(evaluator.result(), marks=evaluation_set.marks) for evaluator in evaluators])


def _predictions_by_image(
    model: Model, scorers: Sequence[Scorer], batch: Batch, image_records: list[ImageRecord]
) -> list[list[Prediction]]:
    """For each image, its prediction under each scorer."""
    by_image: list[list[Prediction]] = [[] for _ in image_records]
    for predictions in model.predict_with_each(batch, scorers):
        for number, prediction in enumerate(in_original_pixels(predictions, batch, image_records, model.spec.task)):
            by_image[number].append(prediction.top(LIST_LENGTH))
    return by_image


def _save(curve: Curve, path: Path) -> None:
    """An earlier curve moves aside as a result does, unless it is the same and its files have not been edited."""
    plots = [path.with_suffix(suffix) for suffix in (".png", ".pdf")]
    output = OutputFolder(path.parent, path.stem)
    differences = read_curve(path).differences(curve) if path.exists() else []
    existing = [file for file in (path, *plots) if file.exists()]
    written = output.written_earlier()
    if differences or any(file.name not in written for file in existing):
        aside = aside_name(path, differences, suffixes=(".json", ".png", ".pdf"))
        for file in existing:
            file.rename(aside.with_suffix(file.suffix))
        logger.info(f"The earlier curve is now in {aside}")
    with output.replacing() as staging:
        write_json(staging / path.name, curve.to_dict(), indent=None)
        figure = curve_figure(curve)
        for plot in plots:
            save_figure(figure, staging / plot.name)
