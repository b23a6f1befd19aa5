"""The two pages of the Python API. What is listed here must stay from release to release."""

import maskrcnn_benchmark as package
from maskrcnn_benchmark import extend
from maskrcnn_benchmark.common import registry
from maskrcnn_benchmark.config.schema import SEAMS
from maskrcnn_benchmark.debias.staged.base import EarlierModel, FirstModel, Trainer
from maskrcnn_benchmark.modeling.relation.fusion import Priors
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.named_graph import Relation, SceneObject
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments
from maskrcnn_benchmark.structures.vocabulary import Vocabulary
from reference.markdown import capitalised, description, table
from reference.members import describe_class, describe_function, fields_of

PROMISE = """\
These imports stay from release to release, and so do the attributes and methods on this page. A class that is not among
them is one that you are given, and never import. All other modules may change. Shapes use
[these letters](../architecture.md#shape-letters): N objects, P pairs, C object classes and R predicates, both with the
background at 0, and D and E for the widths of features and label embeddings."""

# By section, each class with its public members. The fields of an exported dataclass are all public, and not listed.
FOR_PROGRAMS = {
    "Predicting": {
        package.Predictor: "vocabulary task __init__ __call__ stream video track draw",
        package.NamedGraph: "likely above part unrelated labels sentences triplets to_dict from_dict to_networkx",
        SceneObject: "name score box id",
        Relation: "subject predicate object score predicate_score",
    },
    "Training": {
        package.Experiment: """cfg stats model loss steps_done __init__ batch loader draw forward step train evaluate
            write_outputs save""",
    },
    "Errors": {package.InputError: ""},
}
FOR_REGISTERING = {
    extend.Between: "",
    registry.Registry: "register",
    registry.Configurable: "check",
    extend.Setup: "",
}
FOR_PLUGINS = {
    "Data": {
        extend.DatasetStats: """frequency_matrix frequency_logits class_pair_counts frequency_table co_occurrence
            relation_counts new_predicates""",
        Vocabulary: "objects predicates num_objects num_predicates",
        extend.Task: "PREDCLS SGCLS SGDET",
        extend.Batch: "num_images",
        Sample: "image_id size pixels boxes labels relations",
    },
    "Models": {
        extend.Model: """tasks reads_pixels inference_options training_options borrowed_keys spec device vocabulary
            losses predict parameter_groups lr_factor after_step training_state load_training_state predict_with_each
            onnx_graphs""",
        extend.ModelSpec: "vocabulary",
        extend.Group: "",
        extend.Prediction: "",
    },
    "Heads": {
        extend.RelationHead: """embeds_labels refines_labels reads_objects reads_unions reads_scene union_dim
            predicate_loss_weight object_loss_weight uses_frequency trains_frequency has_background
            keeps_detected_labels exports_to_onnx scores_each_pair_alone max_pairs name_tables inference_options
            uses_test_options training_options has_body default_embed_dim feature_lr_factor output_layers
            classifier_is_linear unused_weights upstream_names forward lr_factor recount""",
        extend.HeadSpec: "num_classes num_predicates labels_given label_embedding predicate_embedding commit_labels",
        extend.Scene: "object_features union_features scene_map priors",
        Objects: """segments boxes image_sizes logits labels scores are_detections keeps_labels class_boxes proposals
            targets draws""",
        Pairs: "segments subjects objects targets supervised related draws of_subject of_object",
        Segments: "counts image pad unpad mask",
        Priors: "frequency embedding total",
        extend.HeadOutput: "",
    },
    "Losses and scorers": {
        extend.RelationLoss: """default_fusion allows_label_smoothing classifier_class forward of_objects
            needs_first_model prepare by_predicate after_step""",
        extend.PairWeighted: "pair_weights",
        extend.ClassWeighted: "__init__",
        extend.Scorer: "observes exports_to_onnx forward observe check_ready",
        extend.RelationOutput: "probabilities rows",
        extend.PairTargets: "",
        extend.ModelInTraining: "module head classifier num_steps pair_dim __call__ new_teacher",
        extend.Classifier: "scores_each_pair_alone forward recount",
        extend.ClassifierSpec: "",
    },
    "Perceptions": {
        extend.Perception: """finds_boxes classifies_boxes reads_pixels inference_options map_channels map_scales spec
            device detect feature_maps classify""",
        extend.PerceptionSpec: "",
        extend.Detections: "",
        extend.Pyramid: "__init__ maps",
    },
    "Samplers and staged methods": {
        extend.Sampler: "repeats thin",
        ImageRecord: "boxes labels relations",
        extend.StagedMethod: "trains frequency has_loss prepare build_loss extend_model before_training",
        extend.Workshop: "",
        Split: "relations",
        Ragged: "rows",
        FirstModel: "__call__",
        Trainer: "__call__",
        EarlierModel: "collect stream",
        extend.ImageOutputs: "annotated unannotated",
        extend.FinalStage: "",
    },
    "Loggers": {extend.Logger: "write close check_installed", extend.LoggedRun: ""},
}
SUMS = ("global_mean", "global_sum", "weighted_mean", "class_sums")


def page_for_programs() -> list[str]:
    blocks = [
        "# Python API",
        f"Import {_listed(package.__all__)} from `maskrcnn_benchmark`.\n"
        "To write a method of your own, see the [plug-in API](plug-in-api.md).",
        PROMISE,
    ]
    for title, classes in FOR_PROGRAMS.items():
        blocks += [f"## {title}", *_classes(classes)]
    blocks.append("## SCR in your own code")
    return blocks + [describe_function(name, getattr(package, name)) for name in ("scr_weights", "scr_loss")]


def page_for_plugins() -> list[str]:
    blocks = [
        "# Plug-in API",
        "Import what a plug-in needs from `maskrcnn_benchmark.extend`.\n"
        "[Adding your own method](../extending.md) shows it in use.",
        PROMISE,
        "## Registering a part",
        "Derive your class from a base class, and decorate it with `@REGISTRY.register(name)`.",
        _registries(),
        "These annotations give an option its range:",
        _ranges(),
        *_classes(FOR_REGISTERING),
    ]
    for title, classes in FOR_PLUGINS.items():
        blocks += [f"## {title}", *_classes(classes)]
    blocks += ["## Functions", describe_function("box_iou", extend.box_iou)]
    blocks.append("These take their sums over all processes, so that an update does not depend on the number of GPUs:")
    return blocks + [describe_function(name, getattr(extend, name)) for name in SUMS]


def _classes(members_by_class: dict[type, str]) -> list[str]:
    blocks = []
    for cls, members in members_by_class.items():
        is_exported = cls.__name__ in package.__all__ + extend.__all__
        blocks += describe_class(cls, members.split(), with_all_fields=is_exported)
    return blocks


def _registries() -> str:
    names = {getattr(extend, name): name for name in extend.__all__}
    rows = []
    for seam in SEAMS:
        base = seam.registry.base.__name__
        rows.append([f"`{names[seam.registry]}`", f"[{base}](#{base.lower()})", f"`{seam.key}`"])
    return table(["Registry", "Base class", "The key that names a part"], rows)


def _ranges() -> str:
    rows = []
    for name, field in fields_of(registry).items():
        if name in extend.__all__:
            rows.append([f"`{name}`", capitalised(description(field.comment, name))])
    return table(["Annotation", "Allowed values"], rows)


def _listed(names: list[str]) -> str:
    *first, last = [f"`{name}`" for name in names]
    return f"{', '.join(first)} and {last}"
