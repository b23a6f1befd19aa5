"""The stages before the final one: earlier models, trained in OUTPUT_DIR/stages, and what is derived from them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, RunRecord, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import check_same_model
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.data.loader import Source
from maskrcnn_benchmark.debias.stages import ImageOutputs, Workshop, confusion_of
from maskrcnn_benchmark.engine.build_data import build_resize
from maskrcnn_benchmark.engine.build_system import load_system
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
    def of_run(cls, run: RunRecord) -> "Derived":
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


def run_earlier_stages(
    cfg: CfgNode, split: Split, stats: DatasetStats, runtime: Runtime, train: Callable[[CfgNode], object]
) -> Derived:
    """`train` runs a config to its end, or finds it finished."""
    if not schema.has_first_stage(cfg):
        return Derived()
    method = schema.STAGES.build(cfg)
    given, continues = cfg.MODEL.ROI_RELATION_HEAD.STAGES.FIRST_MODEL, method.trains != "new_model"

    def trained(loss: str, same_task: bool = False) -> StoredModel:
        own = _stage_config(cfg, loss, same_task)
        logger.info(f"Earlier stage: {loss}, in {own.OUTPUT_DIR}")
        train(own)
        return StoredModel(own, read_checkpoint(Path(own.OUTPUT_DIR) / folder.FINAL), stats, runtime)

    @cache
    def first_model() -> StoredModel:
        return _given_model(cfg, continues, stats, runtime) if given else trained("cross_entropy", continues)

    rng = np.random.default_rng([cfg.SEED, *b"stages"])
    final = method.prepare(Workshop(split, stats, runtime.device, rng, first_model, trained))
    confusion = confusion_of(first_model(), split) if schema.needs_confusion(cfg) else None
    final, confusion = from_first_process((final, confusion))
    start = None
    if continues:
        first = first_model().checkpoint
        assert first.run is not None
        unobserved = replace(first.run, training={"scorers": {}})  # what scorers saw of it no longer holds
        start = Checkpoint(first.path, {**first.weights, **(final.weights or {})}, unobserved)
    if final.relations is not None:
        logger.info(_changes(split, final.relations))
    logger.info("Final stage")
    return Derived(final.relations, start, confusion)


def _stage_config(cfg: CfgNode, loss: str, same_task: bool) -> CfgNode:
    """The run's own config without its debiasing. A model that is trained on keeps its task and its fusion."""
    values = {
        "OUTPUT_DIR": str(Path(cfg.OUTPUT_DIR).expanduser() / "stages" / loss),
        f"{RELATION}.LOSS.NAME": loss,
        f"{RELATION}.SAMPLER.NAME": "uniform",
        f"{RELATION}.STAGES.NAME": "single",
        f"{RELATION}.STAGES.FIRST_MODEL": "",
        "TEST.RELATION.SCORER.NAME": "softmax",
        "TEST.RELATION.PAIR_SHORTLIST": 0,
    }
    if same_task:
        return with_values(cfg, values | {f"{RELATION}.PRIOR_FUSION": schema.fusion_of(cfg)})
    predcls = {f"{RELATION}.USE_GT_BOX": True, f"{RELATION}.USE_GT_OBJECT_LABEL": True, "DATASETS.DETECTIONS": ""}
    return with_values(cfg, values | predcls)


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
    of_machine = {key: value for key, value in schema.flatten(cfg).items() if key.startswith(schema.OF_THE_MACHINE)}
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
