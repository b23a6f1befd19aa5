"""Trains the ready model on three public data sets. It takes about half an hour on one core, and less from the cache.

python scripts/train_ready_model.py datasets maskrcnn_benchmark/ready_model

The first folder holds the data that the model's card describes. The head learns from annotations without pixels, then
the detector's top from the photographs, and last the head learns from what that detector finds.
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from ready_model_data import (
    CLASSES,
    PREDICATES,
    Source,
    all_names,
    listed,
    log_rates,
    read_sources,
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
from maskrcnn_benchmark.common.devices import Runtime, by_image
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
from maskrcnn_benchmark.modeling.perception.per_object import HubDetector
from maskrcnn_benchmark.modeling.perception.per_object.top_loss import detection_losses
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Detections
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of

# All settings were chosen on validation photographs.
MODEL = {
    f"{RELATION}.CONTEXT_DROPOUT_RATE": 0.1,
    f"{RELATION}.LIGHT.CHECK_GEOMETRY": True,
    "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": 0.5,
    "SOLVER.WEIGHT_DECAY": 0.1,
    "SOLVER.TO_VAL": False,
}
GIVEN_OBJECTS = {f"{RELATION}.USE_GT_BOX": True, f"{RELATION}.USE_GT_OBJECT_LABEL": True}
HEAD = {"SOLVER.IMS_PER_BATCH": 24, "SOLVER.BASE_LR": 0.0001, "SOLVER.MAX_ITER": 6000, "SOLVER.WARMUP_ITERS": 100}
TOP = {"SOLVER.IMS_PER_BATCH": 8, "SOLVER.BASE_LR": 0.000125, "SOLVER.MAX_ITER": 900, "SOLVER.WARMUP_ITERS": 30}
TOGETHER = {"SOLVER.IMS_PER_BATCH": 12, "SOLVER.BASE_LR": 0.00003, "SOLVER.MAX_ITER": 600, "SOLVER.WARMUP_ITERS": 30}
PRIOR_SHARE = 0.5  # of a class's log frequency, from which the top's offset for it starts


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


class Training:
    """The model for all names together, and the three stages that train it. The data sets take turns, a step each."""

    def __init__(self, cfg: CfgNode, sources: list[Source]):
        self.cfg, self.sources = cfg, sources
        self.annotations = [source.annotations for source in sources]
        self.names = all_names(self.annotations)
        # Only VRD's photographs are not among the annotations too, and an image counts once.
        splits = [*self.annotations, *(source.photographs for source in sources)]
        images = {}
        for image in itertools.chain.from_iterable(split.in_vocabulary(self.names) for split in splits):
            images.setdefault((image.id, image.labels.tobytes()), image)
        self.together = Split.of("all", self.names, list(images.values()))
        self.stats = with_balanced_counts(count_statistics(self.together), self.annotations)

        runtime = Runtime(torch.device("cpu"))
        runtime.seed(cfg.SEED)
        self.model: TwoStage = new_model(cfg, self.stats, runtime)
        self.model.start_training(self.stats)
        self.model.objective.loss = self.loss = WithinDataSet(self.names, self.annotations)

    def train_head(self) -> None:
        cfg = with_values(self.cfg, HEAD)
        loaders = self._annotation_loaders(cfg)
        self._run("The head", cfg, lambda number, turn: self._on_annotations(loaders[turn].build(number), turn))

    def train_top(self) -> None:
        """Each photograph is searched for the names of its own data set, as in a test."""
        cfg, top = with_values(self.cfg, TOP), self.model.perception.top
        top.add_prior(PRIOR_SHARE * log_rates(self.names.objects, self.annotations))
        loaders, perceptions = self._photograph_loaders(cfg), self._perceptions()

        def loss(number: int, turn: int) -> Tensor:
            batch, perception = loaders[turn].build(number), perceptions[turn]
            rows = top.class_rows[labels_of(perception.spec.vocabulary.objects, self.names.objects) - 1]
            inputs = perception.candidates(batch), perception.queries
            return sum(detection_losses(torch.func.functional_call(top, {"class_rows": rows}, inputs), batch).values())

        self._run("The top", cfg, loss)

    def train_together(self) -> None:
        """The head learns how far to trust a detection. The annotations keep it from forgetting."""
        cfg = with_values(self.cfg, TOGETHER)
        photographs, perceptions = self._photograph_loaders(cfg), self._perceptions()
        annotations = self._annotation_loaders(with_values(cfg, {"SOLVER.IMS_PER_BATCH": 24, "SEED": cfg.SEED + 1}))

        def loss(number: int, turn: int) -> Tensor:
            of_annotations = self._on_annotations(annotations[turn].build(number), turn)
            batch = self._with_detections(photographs[turn].build(number), perceptions[turn])
            return of_annotations + sum(self.model.losses(batch).values())

        self._run("The head, on detections", cfg, loss)

    def save(self, output: Path) -> None:
        marks = [Images(split).public_marks for split in self.annotations]
        marks += [Images(source.photographs).marks for source in self.sources]
        record = records.training_record(self.cfg, self.together, None)
        origin = Origin(record, KeptSettings(), detector_is_trained=True, seen=Seen(np.unique(np.concatenate(marks))))
        steps = sum(stage["SOLVER.MAX_ITER"] for stage in (HEAD, TOP, TOGETHER))
        run = SavedRun({}, self.stats, steps, {"scorers": {}}, origin, FINAL)
        default_names = Vocabulary(listed(CLASSES, self.names.objects), listed(PREDICATES, self.names.predicates))
        output.mkdir(parents=True, exist_ok=True)
        write_model_folder(output, slim_checkpoint(self.cfg, self.model, Checkpoint(output, {}, run), default_names))

    def _run(self, title: str, cfg: CfgNode, loss: Callable[[int, int], Tensor]) -> None:
        """`loss` is given the number of a batch and of its data set. What it does not reach stays as it is."""
        settings, steps = training_settings(cfg), cfg.SOLVER.MAX_ITER
        optimiser, schedule = Optimiser(settings.optimiser, self.model.train()), Schedule(settings.schedule)
        for step in progress(range(steps), title, steps, "step"):
            optimiser.backward(loss(*divmod(step, len(self.sources))))
            optimiser.step(schedule.factor(step))

    def _on_annotations(self, batch: Batch, turn: int) -> Tensor:
        model, self.loss.data_set = self.model, turn
        return model.objective(model.relation_model, model.perceive(batch, Task.PREDCLS), batch)["predicates"]

    def _annotation_loaders(self, cfg: CfgNode) -> list[TrainingBatches]:
        cfg = with_values(cfg, GIVEN_OBJECTS)
        prepared = (prepare_training_split(cfg, split, self.names) for split in self.annotations)
        return [build_training_batches(cfg, split, self.stats) for split in prepared]

    def _photograph_loaders(self, cfg: CfgNode) -> list[TrainingBatches]:
        """Each is numbered by its own names."""
        splits = [source.photographs for source in self.sources]
        prepared = (prepare_training_split(cfg, split, split.vocabulary) for split in splits)
        return [build_training_batches(cfg, each, count_statistics(each.split)) for each in prepared]

    def _perceptions(self) -> list[HubDetector]:
        """Copies of the detector as it is now, for the names of each data set."""
        return [self.model.for_names(source.photographs.vocabulary).perception for source in self.sources]

    @torch.no_grad()
    def _with_detections(self, batch: Batch, perception: HubDetector) -> Batch:
        """The batch with what the perception finds, and numbered by all names."""
        names = perception.spec.vocabulary
        classes = np.append(0, labels_of(names.objects, self.names.objects))
        predicates = np.append(0, labels_of(names.predicates, self.names.predicates))
        found = perception(batch, Task.SGDET, with_maps=False).objects
        columns = (by_image(rows, found.segments.counts) for rows in (found.boxes, found.labels, found.scores))
        samples = []
        for sample, boxes, labels, scores in zip(batch.samples, *columns, strict=True):
            relations = np.column_stack([sample.relations[:, :2], predicates[sample.relations[:, 2]]])
            detections = Detections(boxes, classes[labels], scores)
            samples.append(replace(sample, labels=classes[sample.labels], relations=relations, detections=detections))
        return replace(batch, samples=tuple(samples))


def new_training(data: Path, with_vrd: bool, overrides: list[str]) -> Training:
    sources = read_sources(data, with_vrd)
    values = MODEL | {"DATASETS.TRAIN": [name for source in sources for name in source.names]}
    values |= dict(zip(overrides[::2], overrides[1::2], strict=True))
    return Training(with_revisions(with_values(load_config("configs/photos.yaml"), values), None), sources)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--without-vrd", action="store_true", help="to measure it on a vocabulary that it never saw")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for all stages")
    arguments = parser.parse_intermixed_args()

    training = new_training(arguments.data, not arguments.without_vrd, arguments.overrides)
    training.train_head()
    training.train_top()
    training.train_together()
    training.save(arguments.output)


if __name__ == "__main__":
    main()
