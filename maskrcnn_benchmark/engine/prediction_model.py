"""A model for predicting, from a checkpoint alone."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.checkpoint.folder import checkpoint_at
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.engine.build_data import build_catalog
from maskrcnn_benchmark.engine.build_system import load_system, model_vocabulary
from maskrcnn_benchmark.engine.inference import in_original_pixels
from maskrcnn_benchmark.engine.run_testing import as_trained, warn_of_edited_plugins
from maskrcnn_benchmark.engine.runtime import Runtime
from maskrcnn_benchmark.engine.systems import RelationSystem, System
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.scene_graph import SceneGraph
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_UPSTREAM_RELATIONS = "configs/e2e_relation_X_101_32_8_FPN_1x.yaml"
_UPSTREAM_DETECTOR = "configs/e2e_relation_detector_X_101_32_8_FPN_1x.yaml"


def checkpoint_and_config(
    weights: str, config_file: str | None, overrides: Sequence[str]
) -> tuple[Checkpoint, CfgNode]:
    checkpoint = without_its_loss(read_checkpoint(checkpoint_at(weights)))
    if checkpoint.run is not None:
        of_machine = schema.machine_keys()
        stored = {key: value for key, value in checkpoint.run.config.items() if key not in of_machine}
        cfg = as_trained(load_config(config_file, overrides, stored), checkpoint)
        warn_of_edited_plugins(cfg, checkpoint)
        return checkpoint, cfg
    beside = checkpoint.path.with_name("config.yml")
    usual = _UPSTREAM_RELATIONS if checkpoint.has_relation_model else _UPSTREAM_DETECTOR
    file = config_file or (str(beside) if beside.is_file() else usual)
    logger.info(f"{checkpoint.path} holds no config; using {file}")
    return checkpoint, load_config(file, overrides, trusted=config_file is not None)


def without_its_loss(checkpoint: Checkpoint) -> Checkpoint:
    """The loss and the sampler may be a plug-in's. All that remains of them is the fusion, which the weights show."""
    if checkpoint.run is None:
        return checkpoint
    plain = {key: schema.defaults()[key] for key in (schema.LOSS.key, schema.SAMPLER.key)}
    plain[f"{RELATION}.STAGES.FIRST_MODEL"] = ""
    plain[f"{RELATION}.PRIOR_FUSION"] = "smoothed" if "fusion.embedding_map.weight" in checkpoint.weights else "sum"
    return replace(checkpoint, run=replace(checkpoint.run, config=checkpoint.run.config | plain))


def load_for_prediction(cfg: CfgNode, checkpoint: Checkpoint, vocabulary: Vocabulary, runtime: Runtime) -> System:
    known = checkpoint.run is not None and checkpoint.run.stats.vocabulary == vocabulary
    stats = checkpoint.run.stats if checkpoint.run and known else DatasetStats.unknown(vocabulary)
    system = load_system(cfg, stats, checkpoint, runtime.device).eval()
    system.check_ready()
    if shortlist := cfg.TEST.RELATION.PAIR_SHORTLIST:
        logger.warning(f"Approximate: only a shortlist of {shortlist:,} pairs per image is scored")
    return system


def check_finds_boxes(cfg: CfgNode, checkpoint: Checkpoint, how_to_give_them: str) -> None:
    """Refuse a model that cannot predict on an image alone. One for PredCls or SGCls can, with a trained detector."""
    if schema.has_detector(cfg) and checkpoint.detector_is_trained:
        return
    cause = "its detector was never trained" if schema.has_detector(cfg) else "has no detector"
    raise InputError(
        f"{checkpoint.path}: is a {schema.task_of(cfg)} model and {cause}, so it needs boxes; {how_to_give_them}"
    )


def predict_batch(
    system: System, batch: Batch, records: Sequence[ImageRecord], top_k: int, with_features: bool
) -> Iterator[SceneGraph]:
    if with_features and not isinstance(system, RelationSystem):
        raise InputError("features come from a relation model, and this is a detector")
    graphs = system.predict(batch, with_features) if isinstance(system, RelationSystem) else system.predict(batch)
    for record, sample, graph in zip(records, batch.samples, graphs, strict=True):
        yield in_original_pixels(graph, record, sample, system.task).top(top_k)


def own_vocabulary(checkpoint: Checkpoint, cfg: CfgNode) -> Vocabulary:
    """Another framework's file has no names: they are those of the config's data if that is at hand, or VG150's."""
    if checkpoint.run is not None:
        return checkpoint.run.stats.vocabulary
    catalog = build_catalog(cfg)
    if name := next(filter(catalog.has, (*cfg.DATASETS.VAL, *cfg.DATASETS.TEST)), None):
        return model_vocabulary(checkpoint, catalog.read(name).vocabulary, cfg.MODEL.RELATION_ON)
    if len(checkpoint.weights.get("detector.box_head.classifier.bias", ())) != VG150.num_objects:
        raise InputError(
            f"{checkpoint.path}: holds no class names, and its classes are not VG150's; "
            "name a data set that has them in DATASETS.VAL"
        )
    return VG150
