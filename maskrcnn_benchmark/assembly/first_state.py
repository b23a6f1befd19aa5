"""From the data and the starting weights to the model, its optimiser and its batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_training_batches
from maskrcnn_benchmark.assembly.loader import load_model, new_model
from maskrcnn_benchmark.assembly.run_data import RunData
from maskrcnn_benchmark.assembly.start import Start
from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.structures.annotations import Ragged
from maskrcnn_benchmark.structures.vocabulary import absent_names


@dataclass(frozen=True)
class StageResults:
    """What earlier stages leave for the final one. Its checkpoints hold all of it, so a resumed run skips them."""

    relations: Ragged | None = None  # to train on, in place of the annotated ones
    start: Checkpoint | None = None  # weights to go on from
    prepare_loss: Callable[[Model], None] | None = None  # lets the model's loss learn from the first model


def first_state(
    cfg: CfgNode, start: Start, data: RunData, record: Record, earlier: StageResults, runtime: Runtime
) -> tuple[TrainingState, TrainingBatches]:
    """The state at step 0, or with the weights of a resumed run."""
    training = data.training
    stats = trained_on = data.stats
    if earlier.relations is not None:
        training = replace(training, split=replace(training.split, relations=earlier.relations))
        trained_on = count_statistics(training.split)
        # Zero-shot triplets, predicate groups and scorers keep to the annotations, so metrics keep their meaning.
        if schema.STAGES.entry(cfg).part.frequency == "rewritten":
            stats = replace(
                stats, frequency_codes=trained_on.frequency_codes, frequency_counts=trained_on.frequency_counts
            )

    kept, names = start.kept_settings(), data.names_of_start
    if earlier.start is not None:
        start, names = Start(earlier.start, detector_only=False), stats.vocabulary
    runtime.seed(cfg.SEED)
    if start.checkpoint is not None and start.resumed is not None:
        model = load_model(cfg, start.checkpoint, stats, runtime)
    else:
        model = new_model(cfg, stats, runtime, start.weights(cfg, names, stats))
    model.start_training(trained_on)
    if earlier.prepare_loss is not None:
        earlier.prepare_loss(model)

    origin = Origin(record, kept, _detector_is_trained(cfg, start, data), data.seen)
    validated_with = data.validation.record if data.validation else None
    state = TrainingState(model, training_settings(cfg), origin, validated_with, earlier.relations)
    return state, build_training_batches(cfg, training, trained_on)


def _detector_is_trained(cfg: CfgNode, start: Start, data: RunData) -> bool:
    if not schema.uses_faster_rcnn(cfg):
        return True  # the Hub's and a plug-in's come as they are
    if not schema.has_head(cfg):
        return start.checkpoint is not None or cfg.SOLVER.MAX_ITER > 0
    has_new_classes = absent_names(data.stats.vocabulary.objects, data.names_of_start.objects)
    return start.checkpoint is not None and start.checkpoint.detector_is_trained and not has_new_classes
