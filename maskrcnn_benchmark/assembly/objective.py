"""From a config and a model to what training minimises."""

import inspect

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.modeling.models import Model, SceneGraphModel
from maskrcnn_benchmark.modeling.objectives import DetectorObjective, Objective, RelationObjective
from maskrcnn_benchmark.modeling.relation.in_training import Student
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs
from maskrcnn_benchmark.structures.statistics import DatasetStats


def build_objective(cfg: CfgNode, model: Model, trained_on: DatasetStats) -> Objective:
    """`trained_on` counts the relations that the loss will see, which a staged method may have rewritten."""
    if isinstance(model, SceneGraphModel):
        return _relation_objective(cfg, model, trained_on).to(model.perception.device)
    assert model.perception.backbone is not None
    frozen = cfg.MODEL.BACKBONE
    model.perception.backbone.freeze_early_stages(frozen.FREEZE_CONV_BODY_AT, frozen.FREEZE_BATCH_NORM)
    return DetectorObjective(model)


def _relation_objective(cfg: CfgNode, model: SceneGraphModel, trained_on: DatasetStats) -> RelationObjective:
    relation, relation_model = cfg.MODEL.ROI_RELATION_HEAD, model.relation_model
    observers = {}
    for name in schema.SCORER.registry:
        scorer = schema.SCORER.part(cfg, name)
        if scorer.cls.observes:
            observers[name] = model.scorer if name == model.inference.scorer.name else scorer.build(model.spec.stats)
    choose_pairs = TrainingPairs(
        budget=relation.BATCH_SIZE_PER_IMAGE,
        positive_share=relation.POSITIVE_FRACTION,
        with_background=relation_model.head.has_background,
        per_relation=relation.NUM_SAMPLE_PER_GT_REL,
        match_iou=cfg.MODEL.ROI_HEADS.FG_IOU_THRESHOLD,
        require_overlap=relation.REQUIRE_BOX_OVERLAP,
        prefer_confident=relation.CONFIDENT_BACKGROUND,
    )
    loss = _loss(cfg, trained_on, Student(model, cfg.SOLVER.MAX_ITER))
    objective = RelationObjective(model, loss, observers, choose_pairs, relation.LABEL_SMOOTHING_LOSS)

    method = schema.STAGES.entry(cfg).part
    if method.frequency == "at_test":
        relation_model.fusion.leave_frequency_out_of_training()
    if method.trains == "output_layers":
        objective.train_only(("fusion.", *(f"head.{prefix}" for prefix in relation_model.head.output_layers)))
    elif method.trains == "nothing":
        objective.train_only(())
    return objective


def _loss(cfg: CfgNode, stats: DatasetStats, model: Student) -> RelationLoss:
    """The staged method's loss if it has one, or else the config's, which gets the model if it asks for it."""
    method = schema.STAGES.part(cfg)
    if method.cls.has_loss:
        return method.build().build_loss(stats, model)
    loss = schema.LOSS.part(cfg)
    arguments = inspect.signature(loss.cls).parameters.values()
    required = [each for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty]
    return loss.build(stats, model) if len(required) > 1 else loss.build(stats)
