"""The trade-off between recall and mean recall over a range of a scorer's option, from one pass over each split."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.data.catalog import shared_images
from maskrcnn_benchmark.debias.scorer import Scorer
from maskrcnn_benchmark.engine import build_data, records
from maskrcnn_benchmark.engine.inference import in_original_pixels, map_images
from maskrcnn_benchmark.engine.read_runs import read_curve
from maskrcnn_benchmark.engine.result_folders import aside_name
from maskrcnn_benchmark.engine.run_testing import (
    TestedModel,
    checkpoint_to_test,
    load_for_testing,
    marks_of_training,
    refuse_training_images,
)
from maskrcnn_benchmark.engine.runtime import Runtime, from_first_process, logging_to, start_runtime
from maskrcnn_benchmark.engine.systems import RelationSystem
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH
from maskrcnn_benchmark.report.curves import Curve, Goal, format_curve
from maskrcnn_benchmark.report.plots import save_figure, trade_off_figure
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import write_json
from maskrcnn_benchmark.structures.outputs import OutputFolder
from maskrcnn_benchmark.structures.record import TEST_SET, WEIGHTS, Difference, ResultRecord
from maskrcnn_benchmark.structures.scene_graph import SceneGraph

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Range:
    scorer: str | None  # None takes the config's if that has an option, and otherwise the mixture scorer
    option: str | None  # None takes the scorer's only one
    low: float
    high: float
    count: int


def curve_file(cfg: CfgNode, scorer: str) -> Path:
    return Path(cfg.OUTPUT_DIR).expanduser() / "curves" / f"{scorer}.json"


def run_curve(cfg: CfgNode, weight_is_explicit: bool, span: Range, goal: Goal) -> Curve:
    """The value is chosen before the test split is scored."""
    if not cfg.MODEL.RELATION_ON:
        raise InputError("a curve needs a relation model, and MODEL.RELATION_ON is False")
    checkpoint, cfg = checkpoint_to_test(cfg, weight_is_explicit)
    scorer = span.scorer or (cfg.TEST.RELATION.SCORER.NAME if schema.SCORER.entry(cfg).options else "mixture")
    cfg = with_values(cfg, {schema.SCORER.key: scorer})
    key, values = _option_key(cfg, span.option), np.linspace(span.low, span.high, span.count).round(10).tolist()
    configs = [with_values(cfg, {key: value}) for value in values]

    with start_runtime(cfg) as runtime, logging_to(Path(cfg.OUTPUT_DIR).expanduser()):
        catalog = build_data.build_catalog(cfg)
        splits = [catalog.read_together(build_data.dataset_names(cfg, "VAL")), *map(catalog.read, cfg.DATASETS.TEST)]
        if leak := next(filter(None, (shared_images(splits[0], split, "validation") for split in splits[1:])), None):
            raise InputError(f"{leak}, so a value would be chosen on test images")
        refuse_training_images(splits[1:], marks_of_training(cfg, checkpoint), checkpoint.path)
        path, record = curve_file(cfg, scorer), _record(cfg, TestedModel.of(checkpoint), splits, key)
        if path.exists():
            read_curve(path)  # refuse now if it is a file of the user's
        system, (validation, *tests) = load_for_testing(cfg, checkpoint, splits, runtime)
        assert isinstance(system, RelationSystem)
        goal.check(validation.evaluator().metric_names())
        scorers = [schema.SCORER.build(config, system.stats).to(runtime.device) for config in configs]
        if system.scorer.observes:
            for each in scorers:
                each.load_state_dict(system.scorer.state_dict())

        on_validation = _evaluate_each(cfg, system, scorers, validation, runtime)
        chosen = goal.choose([result["metrics"] for result in on_validation])
        by_split = [on_validation, *(_evaluate_each(cfg, system, scorers, test, runtime) for test in tests)]
        traces = [{**results[chosen], "points": [each["metrics"] for each in results]} for results in by_split]
        curve = Curve(scorer, key, values, goal, chosen, traces, str(checkpoint.path), record)
        if rank() == 0:
            _save(curve, path)
        logger.info(f"{format_curve(curve)}\nSaved in {path}, with a plot")
    return curve


def _record(cfg: CfgNode, model: TestedModel, splits: Sequence[Split], varied_key: str) -> ResultRecord:
    """`splits` are the validation split, and then the test splits."""
    data = {
        WEIGHTS: model.weights,
        records.VALIDATION_SET: records.data_content(cfg, splits[:1]),
        TEST_SET: records.data_content(cfg, splits[1:]),
    }
    return records.result_record(model.training, records.test_record(cfg, data).without([varied_key]))


def _save(curve: Curve, path: Path) -> None:
    """A curve of other weights, settings, data or values moves aside, as a result does."""
    plot = path.with_suffix(".png")
    if path.exists():
        earlier = read_curve(path)
        differences = earlier.record.differences(curve.record)
        if (earlier.key, earlier.values) != (curve.key, curve.values):
            differences.append(Difference(earlier.key, f"{earlier.values[0]:g}-{earlier.values[-1]:g}", None))
        if differences:
            aside = path.rename(aside_name(path, differences))
            if plot.exists():
                plot.rename(aside.with_suffix(".png"))
            logger.info(f"The earlier curve is now in {aside}")
    adopted = [path.name, plot.name] if path.exists() else []
    with OutputFolder(path.parent, path.stem, adopted).replacing() as staging:
        write_json(staging / path.name, asdict(curve), indent=None)
        lines = {trace["split"]: trace["points"] for trace in curve.traces}
        save_figure(trade_off_figure({}, lines, curve.goal.rank), staging / plot.name)


def _option_key(cfg: CfgNode, wanted: str | None) -> str:
    options = schema.SCORER.options(schema.SCORER.entry(cfg))
    numbers = {key.rpartition(".")[2]: key for key, option in options.items() if isinstance(option.default, float)}
    name = wanted.upper() if wanted else next(iter(numbers)) if len(numbers) == 1 else ""
    if name not in numbers:
        choice = f"--option must be one of {', '.join(numbers)}" if numbers else "it has no number to vary"
        raise InputError(f"the scorer {cfg.TEST.RELATION.SCORER.NAME}: {choice}")
    return numbers[name]


def _evaluate_each(
    cfg: CfgNode, system: RelationSystem, scorers: Sequence[Scorer], held_out: build_data.HeldOut, runtime: Runtime
) -> list[Result]:
    def compute(batch: Batch, records: list[ImageRecord]) -> Iterator[list[SceneGraph]]:
        by_scorer = [
            [
                in_original_pixels(graph, record, sample, system.task).top(LIST_LENGTH)
                for graph, record, sample in zip(graphs, records, batch.samples, strict=True)
            ]
            for graphs in system.decode(system.network(batch), scorers)
        ]
        return map(list, zip(*by_scorer, strict=True))

    evaluators = [held_out.evaluator() for _ in scorers] if rank() == 0 else []
    with closing(map_images(cfg, system, held_out.source, runtime, compute)) as images:
        for image, graphs in images:
            for evaluator, graph in zip(evaluators, graphs, strict=False):
                evaluator.add(image, graph)
    return from_first_process([evaluator.result() for evaluator in evaluators])
