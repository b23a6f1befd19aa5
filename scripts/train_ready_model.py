"""Trains the ready model on three public data sets. It takes about 15 minutes on one core, and 4 from the cache.

python scripts/train_ready_model.py datasets maskrcnn_benchmark/ready_model

The first folder holds the data that the model's card describes. The head learns from annotations without pixels, and
the detector's top from the photographs. Run finish_ready_model.py afterwards.
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from ready_model_data import (
    CLASSES,
    PREDICATES,
    all_names,
    listed,
    log_rates,
    plain_form,
    read_data,
    with_balanced_counts,
)
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.checkpoint.model_folder import write_model_folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.extend import PairTargets, RelationLoss, RelationOutput
from maskrcnn_benchmark.inference.export.slim import slim_checkpoint
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.modeling.perception.per_object.top_loss import detection_losses
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of

# All settings were chosen on validation photographs.
MODEL = {
    f"{RELATION}.CONTEXT_DROPOUT_RATE": 0.1,
    f"{RELATION}.LIGHT.CHECK_GEOMETRY": True,
    "MODEL.HUB_DETECTOR.TOP_LR_FACTOR": 1.0,  # the top has a stage, and so a rate, of its own
    "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": 0.5,
    "SOLVER.WEIGHT_DECAY": 0.1,
    "SOLVER.TO_VAL": False,
}
GIVEN_OBJECTS = {f"{RELATION}.USE_GT_BOX": True, f"{RELATION}.USE_GT_OBJECT_LABEL": True}
HEAD = {"SOLVER.IMS_PER_BATCH": 24, "SOLVER.BASE_LR": 0.0001, "SOLVER.MAX_ITER": 6000, "SOLVER.WARMUP_ITERS": 100}
TOP = {"SOLVER.IMS_PER_BATCH": 8, "SOLVER.BASE_LR": 0.00006, "SOLVER.MAX_ITER": 900, "SOLVER.WARMUP_ITERS": 30}
PLAIN_SHARE = 0.3  # of the steps, in which "wearing" is called "wear"
PRIOR_SHARE = 0.5  # of a class's log frequency, from which the top's offset for it starts
UNANNOTATED = 0.7  # doubles the odds of every detection, since these data sets leave many objects without a box


class WithinDataSet(RelationLoss):
    """Cross-entropy among the predicates of the batch's own data set.

    "wear" of one data set thus never competes with "wearing" of another, and any list of names gets a calibrated
    choice. The data sets annotate different shares of their pairs, so all but the first shift the background's logit.
    """

    def __init__(self, vocabulary: Vocabulary, splits: list[Split]):
        super().__init__()
        self.is_foreign = torch.ones(len(splits), vocabulary.num_predicates, dtype=torch.bool)
        for number, split in enumerate(splits):
            self.is_foreign[number, [0, *labels_of(split.vocabulary.predicates, vocabulary.predicates)]] = False
        self.background_bias = nn.Parameter(torch.zeros(len(splits)))
        self.data_set = 0

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        logits = output.predicate_logits.masked_fill(self.is_foreign[self.data_set], -torch.inf)
        shift = self.background_bias[self.data_set] if self.data_set else 0
        return F.cross_entropy(torch.cat([logits[:, :1] + shift, logits[:, 1:]], 1), targets.predicates)


def train_head(cfg: CfgNode, model: TwoStage, splits: list[Split]) -> None:
    """On annotated boxes and labels alone."""
    cfg = with_values(cfg, HEAD | GIVEN_OBJECTS)
    model.objective.loss = within_data_set = WithinDataSet(model.vocabulary, splits)
    loaders = [batches_of(cfg, split, model.vocabulary) for split in splits]
    vectors = model.relation_model.head.predicate_vectors.weight  # [R, E]
    as_listed = vectors.clone()
    plain_forms = [plain_form(name) for name in model.vocabulary.predicates]
    encode = TextEncoder(cfg.TEXT_ENCODER)
    as_plain = torch.cat([as_listed[:1], *(encode([name], vectors.shape[1])[1:] for name in plain_forms)])

    def loss(batch: Batch, data_set: int) -> Tensor:
        within_data_set.data_set = data_set
        vectors.copy_(torch.where(torch.rand(len(vectors), 1) < PLAIN_SHARE, as_plain, as_listed))
        return model.objective(model.relation_model, model.perceive(batch, Task.PREDCLS), batch)["predicates"]

    take_turns("Training the head", cfg, model, loaders, loss)
    vectors.copy_(as_listed)


def train_top(cfg: CfgNode, model: TwoStage, splits: list[Split]) -> None:
    """Each photograph is searched for the names of its own data set, as it would be in a test."""
    cfg, top = with_values(cfg, TOP), model.perception.top
    loaders = [batches_of(cfg, split, split.vocabulary) for split in splits]
    detectors = [model.for_names(split.vocabulary).perception for split in splits]

    def loss(batch: Batch, data_set: int) -> Tensor:
        detector = detectors[data_set]
        rows = top.class_rows[labels_of(splits[data_set].vocabulary.objects, model.vocabulary.objects) - 1]
        found = torch.func.functional_call(top, {"class_rows": rows}, (detector.candidates(batch), detector.queries))
        return sum(detection_losses(found, batch).values())

    take_turns("Training the top", cfg, model, loaders, loss)


def batches_of(cfg: CfgNode, split: Split, names: Vocabulary) -> TrainingBatches:
    prepared = prepare_training_split(cfg, split, names)
    return build_training_batches(cfg, prepared, count_statistics(prepared.split))


def take_turns(
    title: str, cfg: CfgNode, model: TwoStage, loaders: list[TrainingBatches], loss: Callable[[Batch, int], Tensor]
) -> None:
    """The data sets take turns, a step each. What the loss does not reach stays as it is."""
    settings, steps = training_settings(cfg), cfg.SOLVER.MAX_ITER
    optimiser, schedule = Optimiser(settings.optimiser, model.train()), Schedule(settings.schedule)
    for step in progress(range(steps), title, steps, "step"):
        batch_number, data_set = divmod(step, len(loaders))
        optimiser.backward(loss(loaders[data_set].build(batch_number), data_set))
        optimiser.step(schedule.factor(step))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--without-vrd", action="store_true", help="to measure it on a vocabulary that it never saw")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="other than those in HEAD and TOP")
    arguments = parser.parse_intermixed_args()

    data = read_data(arguments.data, with_vrd=not arguments.without_vrd)
    vocabulary = all_names(data.annotations)
    images = itertools.chain.from_iterable(split.in_vocabulary(vocabulary) for split in data.annotations)
    together = Split.of("all", vocabulary, list(images))
    stats = with_balanced_counts(count_statistics(together), data.annotations)

    values = MODEL | {"DATASETS.TRAIN": data.names}
    values |= dict(zip(arguments.overrides[::2], arguments.overrides[1::2], strict=True))
    cfg = with_revisions(with_values(load_config("configs/photos.yaml"), values), None)
    runtime = Runtime(torch.device("cpu"))
    runtime.seed(cfg.SEED)
    model = new_model(cfg, stats, runtime)
    model.start_training(stats)
    train_head(cfg, model, data.annotations)
    model.perception.top.add_prior(PRIOR_SHARE * log_rates(vocabulary.objects, data.annotations))
    train_top(cfg, model, data.photographs)
    model.perception.top.raise_level(UNANNOTATED)

    marks = [Images(together).public_marks, *(Images(split).marks for split in data.photographs)]
    seen = Seen(training=np.unique(np.concatenate(marks)))
    origin = Origin(records.training_record(cfg, together, None), KeptSettings(), detector_is_trained=True, seen=seen)
    run = SavedRun({}, stats, HEAD["SOLVER.MAX_ITER"] + TOP["SOLVER.MAX_ITER"], {"scorers": {}}, origin, FINAL)
    default_names = Vocabulary(listed(CLASSES, vocabulary.objects), listed(PREDICATES, vocabulary.predicates))
    arguments.output.mkdir(parents=True, exist_ok=True)
    slim = slim_checkpoint(cfg, model, Checkpoint(arguments.output, {}, run), default_names)
    write_model_folder(arguments.output, slim)


if __name__ == "__main__":
    main()
