"""Training and looking at a model from Python, a step at a time. See docs/notebook.md."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names
from maskrcnn_benchmark.assembly.evaluation_sets import build_evaluation_set
from maskrcnn_benchmark.assembly.first_state import StageResults, first_state
from maskrcnn_benchmark.assembly.loader import (
    config_for_weights,
    load_model,
    refuse_validating_on_seen,
    seen_by,
    statistics_for_testing,
    vocabulary_without_data,
)
from maskrcnn_benchmark.assembly.run_data import overfitted_images, read_run_data
from maskrcnn_benchmark.assembly.start import starting_point
from maskrcnn_benchmark.assembly.unseen_images import unseen_part
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import as_words, load_config
from maskrcnn_benchmark.config.plugins import forget_edited_plugins
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.loader import InferenceBatches, TrainingBatches
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.drawing.graphs import draw_sample
from maskrcnn_benchmark.engine.evaluation import EvaluationSet, evaluate
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.engine.training import take_step
from maskrcnn_benchmark.inference.raw_outputs import write_raw_outputs
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

File = str | os.PathLike[str]

_SPLITS = ("train", "val", "test")
_HISTORY = "it was trained from Python, where any step may have been another"


class Experiment:
    """A config's data and model in this process. It writes no file unless it is asked to.

    `overrides` are config values by dotted key. With `weights` it opens a trained model, as `sgg test` does, and takes
    no steps. `config_file` and `overrides` may then change how the model is tested. Without `weights`, the model is new
    or starts from MODEL.WEIGHT. A method with stages needs `sgg train`. docs/notebook.md has examples.

    A `split` is "train", "val" or "test", or the name or path of any data set. A test set is refused if the model was
    trained on its images.

    Like the commands, it sets two of torch's flags for the whole process: deterministic algorithms on a CPU, and no
    TF32 convolutions in float32 on a GPU.
    """

    cfg: CfgNode  # the config

    def __init__(
        self,
        config_file: File | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        weights: File | None = None,
    ):
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise InputError("an Experiment has one process; under torchrun, use `sgg train`")
        forget_edited_plugins()
        words = as_words(overrides)
        file = None if config_file is None else os.fspath(config_file)
        if weights is None:
            checkpoint, cfg = None, load_config(file, words)
        else:
            checkpoint, cfg = config_for_weights(os.fspath(weights), file, words)
        with start_runtime(machine_settings(cfg)) as runtime:
            self._runtime = runtime

        self._training: tuple[TrainingState, TrainingBatches] | None = None
        self._evaluation_sets: dict[str, EvaluationSet] = {}
        self._saved_files: set[Path] = set()
        self.cfg = cfg
        self._model = self._start_training(cfg) if checkpoint is None else self._open(checkpoint)

    @property
    def model(self) -> nn.Module:
        """All that is trained. For a two-stage model, its `head` is the relation head."""
        return self._two_stage().relation_model if self._model.has_head else self._model

    @property
    def loss(self) -> RelationLoss:
        """The predicate loss of a two-stage model that is being trained."""
        self._state()
        objective = self._two_stage().objective
        assert objective is not None
        return objective.loss

    @property
    def stats(self) -> DatasetStats:
        """The names, and the counts of the training set."""
        return self._model.spec.stats

    @property
    def steps_done(self) -> int:
        """The number of steps taken so far."""
        return self._state().step

    def batch(self, number: int = 0, split: str = "train") -> Batch:
        """Batch `number` of the split. That of "train" is what `sgg train` takes at step `number` + 1.

        Only a training batch has its relations.
        """
        batches, length = self._batches(split)
        is_endless = isinstance(batches, TrainingBatches)
        if number < 0 or (number >= length and not is_endless):
            raise InputError(f"{split} has no batch {number}; they count from 0, and it has {length:,}")
        return batches.build(number)

    def loader(self, split: str = "train") -> Iterator[Batch]:
        """The batches of one pass over the split."""
        batches, length = self._batches(split)
        return batches.load(range(length), self._runtime)

    def draw(self, batch: Batch, image: int = 0) -> Image.Image:
        """One image of a batch as the model gets it, with the boxes and the relations that it trains on."""
        return draw_sample(batch.samples[image], self.stats.vocabulary)

    def forward(self, batch: Batch, *, training: bool = False) -> RelationOutput:
        """The output as in a test. With `training`, as in a step: for sampled pairs, with targets and gradients."""
        model = self._two_stage().train(training)
        if not training:
            with torch.no_grad(), self._runtime.autocast():
                return model(batch, model.spec.task).relations
        batch = replace(batch, step=self._state().step + 1)
        assert model.objective is not None
        with self._runtime.autocast():
            output, _ = model.objective.run_model(model.relation_model, model.perceive(batch, model.spec.task), batch)
        return output.relations

    def step(self, batch: Batch | None = None) -> dict[str, float]:
        """Update the model on the batch, by default the next of training. Returns the losses by name."""
        state = self._state()
        if not state.optimiser.parameters:
            raise InputError("this model has nothing to train")
        if state.step >= self.cfg.SOLVER.MAX_ITER:
            raise InputError(f"the schedule has ended, at SOLVER.MAX_ITER {self.cfg.SOLVER.MAX_ITER}")
        if batch is None:
            batch = self.batch(state.step)
        return take_step(state, batch).losses

    def train(self, steps: int | None = None) -> list[dict[str, float]]:
        """Take `steps` steps, or all that the schedule has left. Returns the losses of each.

        The batches and the schedule are those of `sgg train`. Nothing is validated, so a plateau schedule never drops.
        """
        state = self._state()
        left = self.cfg.SOLVER.MAX_ITER - state.step if state.optimiser.parameters else 0
        if steps is not None and steps > left:
            raise InputError(f"only {left:,} steps are left until SOLVER.MAX_ITER {self.cfg.SOLVER.MAX_ITER}")
        numbers = range(state.step, state.step + (left if steps is None else steps))
        batches, _ = self._batches("train")
        loaded = batches.load(numbers, self._runtime)
        return [self.step(batch) for batch in progress(loaded, "Training", len(numbers), "step")]

    def evaluate(self, split: str = "val") -> dict[str, float | None]:
        """The metrics by name, as fractions."""
        self._model.check_ready()
        return evaluate(self._model, self._evaluation_set(split)).metrics

    def write_outputs(self, path: File, split: str = "val", *, features: bool = True, top_k: int | None = None) -> None:
        """Write the split's logits and features to an HDF5 file: of all pairs, or of each image's `top_k` best.

        Annotated pairs are always kept. It replaces only an earlier file of this kind. Before compression, a pair takes
        4 bytes for each predicate and 2 for each feature. That is 8.4 kB for MOTIFS on Visual Genome, where SGDet has
        6,320 pairs in an image, so pass `top_k=100` or `features=False` there.

        The tables are flat over the I images. `object_starts` and `pair_starts` are [I + 1], and the rows of image i
        are `starts[i]:starts[i + 1]`.

        `image_ids` [I], `object_classes` [C] and `predicate_classes` [R] hold text, which `.asstr()` reads. Class 0
        and predicate 0 are the background.

        `boxes` [N, 4], `labels` [N] and `scores` [N] are the predicted objects, in the image's own pixels.

        `pairs` [P, 2] has the subject and the object, counted within their image. `logits` [P, R] are in float32,
        after fusion and before any scorer.

        `object_features` [N, any] and `pair_features` [P, any] are in float16, if the model has them.

        If the task gives the boxes, `true_labels` [N] has the true classes, and `targets` [P] has each pair's last
        annotated predicate or 0. `relations` [M, 3] then has all annotated relations, with `relation_starts` [I + 1].
        """
        if top_k is not None and top_k < 0:
            raise InputError(f"top_k must be at least 0, not {top_k}")
        evaluation_set = self._evaluation_set(split)
        model = self._two_stage().for_names(evaluation_set.names)
        write_raw_outputs(model, evaluation_set.prepared, Path(path).expanduser(), features, top_k)

    def save(self, path: File) -> None:
        """Write a checkpoint for `Predictor`, `sgg test` or MODEL.WEIGHT. It replaces only a file that it saved."""
        target = Path(path).expanduser().resolve()
        if target.exists() and target not in self._saved_files:
            raise InputError(f"{path}: exists already; give the name of a new file")
        self._state().write(target)
        self._saved_files.add(target)

    def _start_training(self, cfg: CfgNode) -> Model:
        if schema.has_first_stage(cfg):
            raise InputError("this method has several stages; run them with `sgg train`, and open the run as `weights`")
        start = starting_point(cfg)
        self.cfg = start.config_to_go_on_with(cfg)
        data = read_run_data(self.cfg, start, with_tests=False)
        record = replace(data.record, history=(_HISTORY,))
        self._training = state, _ = first_state(self.cfg, start, data, record, StageResults(), self._runtime)
        self._seen = data.seen
        return state.model

    def _open(self, checkpoint: Checkpoint) -> Model:
        stats = statistics_for_testing(self.cfg, checkpoint, vocabulary_without_data(checkpoint, self.cfg))
        self._seen = seen_by(self.cfg, checkpoint)
        return load_model(self.cfg, checkpoint, stats, self._runtime)

    def _two_stage(self) -> TwoStage:
        if not isinstance(self._model, TwoStage):
            raise InputError(f"this needs a relation model of two stages, and not {self._model.registered_as}")
        return self._model

    def _state(self) -> TrainingState:
        if self._training is None:
            raise InputError("a model that is opened as `weights` is not trained; to go on from it, set MODEL.WEIGHT")
        return self._training[0]

    def _batches(self, split: str) -> tuple[TrainingBatches | InferenceBatches, int]:
        """The split's batches, and how many make one pass."""
        if split == "train" and self._training is not None:
            _, training = self._training
            return training, math.ceil(len(training.epoch) / training.batch_size)
        batches = InferenceBatches(self._evaluation_set(split).prepared, self.cfg.TEST.IMS_PER_BATCH)
        return batches, len(batches)

    def _evaluation_set(self, split: str) -> EvaluationSet:
        split = os.fspath(split)
        if split in self._evaluation_sets:
            return self._evaluation_sets[split]
        names = dataset_names(self.cfg, split.upper()) if split in _SPLITS else (split,)
        if split == "test" and len(names) > 1:
            raise InputError(f"there are several test sets; name one of {', '.join(names)}")
        as_read = build_catalog(self.cfg).read_together(names)
        if split == "train":
            as_read = overfitted_images(self.cfg, as_read) or as_read
        images = Images(as_read)
        if split == "val":
            refuse_validating_on_seen(images, self._seen, "this model")
        elif split != "train":
            images = unseen_part(self.cfg, images, self.stats.vocabulary, self._seen, "this model")
        self._evaluation_sets[split] = build_evaluation_set(self.cfg, images, self.stats, self._seen)
        return self._evaluation_sets[split]
