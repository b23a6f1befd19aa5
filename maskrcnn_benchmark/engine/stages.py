"""The stages before the final one: earlier models, trained in OUTPUT_DIR/stages, and what is derived from them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, SavedRun, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import check_same_model
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.data.loader import Source
from maskrcnn_benchmark.debias.loss import LOSSES
from maskrcnn_benchmark.debias.stages import ImageOutputs, Workshop, confusion_of
from maskrcnn_benchmark.engine.build_data import build_resize
from maskrcnn_benchmark.engine.build_system import check_label_smoothing, load_system
from maskrcnn_benchmark.engine.inference import map_images
from maskrcnn_benchmark.engine.prediction_model import without_its_loss
from maskrcnn_benchmark.engine.runtime import Runtime, from_first_process
from maskrcnn_benchmark.engine.systems import RelationSystem
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.graph import by_image
from maskrcnn_benchmark.structures.statistics import DatasetStats

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Derived:
    """What the earlier stages leave. The final stage's checkpoints hold all of it, so a resumed run skips them."""

    relations: Ragged | None = None
    start: Checkpoint | None = None
    confusion: np.ndarray | None = None  # [R, R] for the loss

    @classmethod
    def of_run(cls, run: SavedRun) -> "Derived":
        stored = run.training["relations"]
        return cls(stored and Ragged(**{name: tensor.numpy().copy() for name, tensor in stored.items()}))


@dataclass(frozen=True)
class StoredModel:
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
        system = load_system(self.cfg, self.stats, self.checkpoint, self.runtime.device)
        assert isinstance(system, RelationSystem)

        def compute(batch: Batch, records: list[ImageRecord]) -> Iterator[T]:
            output = system.network(batch, on_annotations=True)
            objects, pairs, relations = output.objects, output.pairs, output.relations
            if not relations.predicate_logits.isfinite().all():
                raise InputError(f"{self.checkpoint.path}: its output is NaN or infinite; check its weights and DTYPE")
            of_pairs = (relations.predicate_logits, relations.visual, relations.pair_features.float())
            columns = [by_image(rows, pairs.segments.counts) for rows in (pairs.within_images(objects), *of_pairs)]
            own = output.head.object_features
            of_objects = [None] * len(records) if own is None else by_image(own.float(), objects.segments.counts)
            return (keep(ImageOutputs(*fields)) for fields in zip(records, *columns, of_objects, strict=True))

        source = Source(split, build_resize(self.cfg, training=False))
        with closing(map_images(self.cfg, system, source, self.runtime, compute)) as kept:
            return [item for _, item in kept]


class _EarlierModels:
    """The models that a method may ask for. Each is trained when it is first needed."""

    def __init__(self, cfg: CfgNode, stats: DatasetStats, runtime: Runtime, run: Callable[[CfgNode], object]):
        self.cfg, self.stats, self.runtime, self.run = cfg, stats, runtime, run
        self._first: StoredModel | None = None

    def first_model(self) -> StoredModel:
        if self._first is not None:
            return self._first
        method = schema.STAGES.entry(self.cfg).part
        continues = method.trains != "new_model"
        if self.cfg.MODEL.ROI_RELATION_HEAD.STAGES.FIRST_MODEL:
            self._first = _given_model(self.cfg, continues, self.stats, self.runtime)
        elif continues:
            self._first = self._trained(_stage_config(self.cfg, "cross_entropy", same_task=True))
        else:
            self._first = self.train("cross_entropy", with_frequency=method.first_model_has_frequency)
        return self._first

    def train(self, loss: str, *, with_frequency: bool = True, rate_factor: float = 1.0) -> StoredModel:
        """Each departure from the run's config goes into the folder's name, so no two stages share one."""
        stage = _stage_config(self.cfg, loss, same_task=False)
        if not with_frequency and schema.has_frequency(stage):
            stage = _without_frequency(stage)
        if rate_factor != 1:
            rate, output = stage.SOLVER.BASE_LR * rate_factor, f"{stage.OUTPUT_DIR}_lr_x{rate_factor:g}"
            stage = with_values(stage, {"SOLVER.BASE_LR": rate, "OUTPUT_DIR": output})
        return self._trained(stage)

    def _trained(self, stage: CfgNode) -> StoredModel:
        logger.info(f"Earlier stage: {stage.MODEL.ROI_RELATION_HEAD.LOSS.NAME}, in {stage.OUTPUT_DIR}")
        self.run(stage)
        return StoredModel(stage, read_checkpoint(Path(stage.OUTPUT_DIR) / folder.FINAL), self.stats, self.runtime)


def run_earlier_stages(
    cfg: CfgNode, split: Split, stats: DatasetStats, runtime: Runtime, train: Callable[[CfgNode], object]
) -> Derived:
    """`train` runs a config to its end, or finds it finished."""
    check_label_smoothing(cfg)
    if not schema.has_first_stage(cfg):
        return Derived()
    method = schema.STAGES.build(cfg)
    models = _EarlierModels(cfg, stats, runtime, train)
    rng = np.random.default_rng([cfg.SEED, *b"stages"])
    workshop = Workshop(split, stats, runtime.device, rng, models.first_model, models.train, schema.has_frequency(cfg))
    final = method.prepare(workshop)
    confusion = confusion_of(models.first_model(), split) if schema.needs_confusion(cfg) else None
    final, confusion = from_first_process((final, confusion))
    start = None
    if method.trains != "new_model":
        first = models.first_model().checkpoint
        assert first.run is not None
        unobserved = replace(first.run, training={"scorers": {}})  # what scorers saw of it no longer holds
        start = Checkpoint(first.path, {**first.weights, **(final.weights or {})}, unobserved)
    if final.relations is not None:
        logger.info(_changes(split, final.relations))
    logger.info("Final stage")
    return Derived(final.relations, start, confusion)


def _stage_config(cfg: CfgNode, loss: str, same_task: bool) -> CfgNode:
    """The run's own config without its debiasing. A model that is trained on keeps its task and its fusion."""
    smooths = cfg.MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS and LOSSES[loss].part.allows_label_smoothing
    values = {
        "OUTPUT_DIR": str(Path(cfg.OUTPUT_DIR).expanduser() / "stages" / loss),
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
        return with_values(cfg, values | {f"{RELATION}.PRIOR_FUSION": schema.fusion_of(cfg)})
    predcls = {f"{RELATION}.USE_GT_BOX": True, f"{RELATION}.USE_GT_OBJECT_LABEL": True, "DATASETS.DETECTIONS": ""}
    return with_values(cfg, values | predcls)


def _without_frequency(stage: CfgNode) -> CfgNode:
    try:
        return with_values(stage, {f"{RELATION}.PREDICT_USE_BIAS": False, "OUTPUT_DIR": f"{stage.OUTPUT_DIR}_no_freq"})
    except InputError as refusal:  # from the `check` of a part that needs FREQ
        logger.warning(f"The next stage keeps FREQ: {refusal}")
        return stage


def _given_model(cfg: CfgNode, continues: bool, stats: DatasetStats, runtime: Runtime) -> StoredModel:
    """One that only gives its outputs may have any head; one that is trained on must be this run's model."""
    with blame(f"{RELATION}.STAGES.FIRST_MODEL"):
        checkpoint = read_checkpoint(folder.checkpoint_at(cfg.MODEL.ROI_RELATION_HEAD.STAGES.FIRST_MODEL))
    checkpoint = without_its_loss(checkpoint)
    with blame(checkpoint.path):
        if checkpoint.run is None or not checkpoint.has_relation_model:
            raise InputError("a first model must be a relation model that was trained with this framework")
        if checkpoint.run.stats.vocabulary != stats.vocabulary:
            raise InputError("has other classes than the training set, or has them in another order")
        if continues:
            check_same_model(cfg, checkpoint.run.config)
    of_machine = {key: schema.lookup(cfg, key) for key in schema.machine_keys()}
    logger.info(f"The first model is {checkpoint.path}")
    own = load_config(None, base=checkpoint.run.config | of_machine | {"TEST.RELATION.SCORER.NAME": "softmax"})
    return StoredModel(own, checkpoint, stats, runtime)


def _changes(split: Split, relations: Ragged) -> str:
    before, after = (
        np.bincount(own.rows[:, 2], minlength=split.vocabulary.num_predicates)[1:].tolist()
        for own in (split.relations, relations)
    )
    for name, old, new in zip(split.vocabulary.predicates, before, after, strict=True):
        logger.debug(f"{name}: {old:,} relations become {new:,}")
    gained = sum(max(0, new - old) for old, new in zip(before, after, strict=True))
    return (
        f"The training set's {sum(before):,} relations become {sum(after):,}: some predicates gain {gained:,} "
        f"and others lose {gained + sum(before) - sum(after):,}; log.txt lists them"
    )
