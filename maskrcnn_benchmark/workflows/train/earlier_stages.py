"""The stages before the final one: earlier models, trained in OUTPUT_DIR/stages, and what is derived from them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_resize
from maskrcnn_benchmark.assembly.first_state import StageResults
from maskrcnn_benchmark.assembly.loader import load_model
from maskrcnn_benchmark.assembly.run_data import RunData
from maskrcnn_benchmark.assembly.start import first_model
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.devices import Runtime, by_image
from maskrcnn_benchmark.common.distributed import from_first_process
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.config.settings import output_folder
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.debias.staged.base import FinalStage, ImageOutputs, Workshop, checked_final_stage
from maskrcnn_benchmark.engine.evaluation import map_images
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.statistics import DatasetStats

logger = logging.getLogger(__name__)

T = TypeVar("T")


def run_earlier_stages(
    cfg: CfgNode, data: RunData, runtime: Runtime, train_stage: Callable[[CfgNode], object]
) -> StageResults:
    """Let the staged method and the loss prepare the final stage. Earlier models are trained as they ask for them."""
    if not schema.has_first_stage(cfg):
        return StageResults()
    split, stats = data.training.split, data.stats
    models = _EarlierModels(cfg, stats, runtime, train_stage)
    rng = np.random.default_rng([cfg.SEED, *b"stages"])
    output = output_folder(cfg)
    workshop = Workshop(
        split, stats, runtime.device, rng, models.first_model, models.train, schema.has_frequency(cfg), output
    )
    method = schema.STAGES.part(cfg).build()
    final: FinalStage = from_first_process(checked_final_stage(method, workshop))

    start = None
    if method.trains != "new_model":
        first = models.first_model().checkpoint
        assert first.run is not None
        unobserved = replace(first.run, training={"scorers": {}})  # what scorers saw of it no longer holds
        start = Checkpoint(first.path, {**first.weights, **(final.weights or {})}, unobserved)
    if final.relations is not None:
        _log_changes(split, final.relations)
    if method.has_loss or schema.loss_needs_first_model(cfg):
        return StageResults(final.relations, start, partial(_prepare_loss, workshop))
    logger.info("Final stage")
    return StageResults(final.relations, start)


@dataclass(frozen=True)
class _TrainedModel:
    """An EarlierModel, loaded from its checkpoint whenever its outputs are needed."""

    cfg: CfgNode
    checkpoint: Checkpoint
    stats: DatasetStats
    runtime: Runtime

    @property
    def weights(self) -> Mapping[str, Tensor]:
        return self.checkpoint.weights

    @property
    def has_background(self) -> bool:
        return schema.HEAD.entry(self.cfg).part.has_background

    @property
    def has_frequency(self) -> bool:
        return schema.has_frequency(self.cfg)

    def collect(self, split: Split, keep: Callable[[ImageOutputs], T]) -> list[T]:
        return list(self.stream(split, keep))

    def stream(self, split: Split, keep: Callable[[ImageOutputs], T]) -> Iterator[T]:
        # That check is for tests, and a run's record does not have it, so it must not steer the training.
        unchecked = with_values(self.cfg, {f"{RELATION}.LIGHT.CHECK_GEOMETRY": False})
        model = load_model(unchecked, self.checkpoint, self.stats, self.runtime)
        assert isinstance(model, TwoStage)
        prepared = PreparedSplit(split, build_resize(self.cfg, training=False))
        with closing(map_images(model, prepared, partial(self._kept, model, keep))) as kept:
            for _, item in kept:
                yield item

    def _kept(
        self, model: TwoStage, keep: Callable[[ImageOutputs], T], batch: Batch, records: list[ImageRecord]
    ) -> list[T]:
        output = model.on_annotations(batch)
        relations, counts = output.relations, output.pairs.segments.counts
        if not relations.predicate_logits.isfinite().all():
            raise InputError(f"{self.checkpoint.path}: its output is NaN or infinite; check its weights and DTYPE")
        pairs = by_image(output.pairs.within_images(output.objects), counts)
        logits = by_image(relations.predicate_logits, counts)
        visual = by_image(relations.visual, counts)
        features = by_image(relations.pair_features.float(), counts)
        object_features = None
        if output.head.object_features is not None:
            object_features = by_image(output.head.object_features.float(), output.objects.segments.counts)
        kept = []
        for n, record in enumerate(records):
            of_objects = None if object_features is None else object_features[n]
            kept.append(keep(ImageOutputs(record, pairs[n], logits[n], visual[n], features[n], of_objects)))
        return kept


class _EarlierModels:
    """The models that a method may ask for. Each is trained when it is first needed, or found finished."""

    def __init__(self, cfg: CfgNode, stats: DatasetStats, runtime: Runtime, train_stage: Callable[[CfgNode], object]):
        self.cfg = cfg
        self.stats = stats
        self.runtime = runtime
        self.train_stage = train_stage
        self._first: _TrainedModel | None = None

    def first_model(self, *, with_frequency: bool = True) -> _TrainedModel:
        if self._first is not None:
            return self._first
        is_continued = schema.STAGES.entry(self.cfg).part.trains != "new_model"
        if given := first_model(self.cfg):
            self._first = self._given_model(given, is_continued)
        elif is_continued:
            self._first = self._trained(_stage_config(self.cfg, "cross_entropy", same_task=True))
        else:
            self._first = self.train("cross_entropy", with_frequency=with_frequency)
        return self._first

    def train(self, loss: str, *, with_frequency: bool = True, rate_factor: float = 1.0) -> _TrainedModel:
        """Each departure from the run's config goes into the folder's name, so no two stages share one."""
        stage = _stage_config(self.cfg, loss, same_task=False)
        if not with_frequency and schema.has_frequency(stage):
            stage = _without_frequency(stage)
        if rate_factor != 1:
            output = f"{stage.OUTPUT_DIR}_lr_x{rate_factor:g}"
            stage = with_values(stage, {"SOLVER.BASE_LR": stage.SOLVER.BASE_LR * rate_factor, "OUTPUT_DIR": output})
        return self._trained(stage)

    def _trained(self, stage: CfgNode) -> _TrainedModel:
        loss = stage.MODEL.ROI_RELATION_HEAD.LOSS.NAME
        if schema.has_first_stage(stage):
            raise InputError(f"an earlier stage cannot train with {loss}, which needs an earlier stage itself")
        logger.info(f"Earlier stage: {loss}, in {stage.OUTPUT_DIR}")
        self.train_stage(stage)
        return _TrainedModel(stage, read_checkpoint(output_folder(stage) / FINAL), self.stats, self.runtime)

    def _given_model(self, checkpoint: Checkpoint, is_continued: bool) -> _TrainedModel:
        """One that only gives its outputs may have any head. One that is trained on must be this run's model."""
        with blame(checkpoint.path):
            if checkpoint.run is None or not schema.kind_in(checkpoint.run.config).has_head:
                raise InputError("a first model must be a relation model that was trained with this framework")
            if checkpoint.run.stats.vocabulary != self.stats.vocabulary:
                raise InputError("has other classes than the training set, or has them in another order")
        if is_continued:
            checkpoint.check_same_model(schema.resolved(self.cfg))
        logger.info(f"The first model is {checkpoint.path}")
        of_machine = {key: schema.lookup(self.cfg, key) for key in schema.keys_with(Role.MACHINE)}
        values = checkpoint.run.config | of_machine | {schema.SCORER.key: "softmax"}
        return _TrainedModel(load_config(None, base=values, for_training=False), checkpoint, self.stats, self.runtime)


def _prepare_loss(workshop: Workshop, model: Model) -> None:
    """It learns on the CPU, and all processes take what the first one's has learned."""
    assert isinstance(model, TwoStage) and model.objective is not None
    loss = model.objective.loss
    loss.cpu().prepare(workshop)
    loss.load_state_dict(from_first_process(loss.state_dict()))
    loss.to(workshop.device)
    logger.info("Final stage")


def _stage_config(cfg: CfgNode, loss: str, same_task: bool) -> CfgNode:
    """The run's own config without its debiasing. A model that is trained on keeps its task and its fusion."""
    smooths = cfg.MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS and LOSSES[loss].part.allows_label_smoothing
    values = {
        "OUTPUT_DIR": str(output_folder(cfg) / "stages" / loss),
        f"{RELATION}.LOSS.NAME": loss,
        f"{RELATION}.LABEL_SMOOTHING_LOSS": smooths,
        f"{RELATION}.SAMPLER.NAME": "uniform",
        f"{RELATION}.STAGES.NAME": "single",
        f"{RELATION}.STAGES.FIRST_MODEL": "",
        "TEST.RELATION.SCORER.NAME": "softmax",
        "TEST.RELATION.PAIR_SHORTLIST": 0,
        "TEST.RELATION.RELATION_NMS": False,
    }
    if same_task:
        return with_values(cfg, values | {schema.FUSION: schema.fusion_of(cfg)})
    predcls = {f"{RELATION}.USE_GT_BOX": True, f"{RELATION}.USE_GT_OBJECT_LABEL": True, "DATASETS.DETECTIONS": ""}
    return with_values(cfg, values | predcls)


def _without_frequency(stage: CfgNode) -> CfgNode:
    try:
        return with_values(stage, {f"{RELATION}.PREDICT_USE_BIAS": False, "OUTPUT_DIR": f"{stage.OUTPUT_DIR}_no_freq"})
    except InputError as refusal:  # from the `check` of a part that needs FREQ
        logger.warning(f"The next stage keeps FREQ: {refusal}")
        return stage


def _log_changes(split: Split, relations: Ragged) -> None:
    before = _predicate_counts(split.relations, split)
    after = _predicate_counts(relations, split)
    for name, old, new in zip(split.vocabulary.predicates, before, after, strict=True):
        logger.debug(f"{name}: {old:,} relations become {new:,}")
    gained, lost = (after - before).clip(min=0).sum(), (before - after).clip(min=0).sum()
    logger.info(
        f"The training set's {before.sum():,} relations become {after.sum():,}: some predicates gain {gained:,} "
        f"and others lose {lost:,}; log.txt lists them"
    )


def _predicate_counts(relations: Ragged, split: Split) -> np.ndarray:
    _, _, predicates = relations.rows.T
    return np.bincount(predicates, minlength=split.vocabulary.num_predicates)[1:]
