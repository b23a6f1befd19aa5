"""Keys of Scene-Graph-Benchmark and PySGG that are not ours: renamed, without effect, or fixed."""

from typing import Any

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.values import coerce

RELATION = "MODEL.ROI_RELATION_HEAD"

Flat = dict[str, Any]  # by dotted key


def _under(node: str, names: str) -> set[str]:
    """The dotted keys of the `names`, which are separated by spaces, in the section `node`."""
    return {f"{node}.{name}" for name in names.split()}


def _fixed_at(value: Any, node: str, names: str) -> Flat:
    """Those keys, each with `value`."""
    return dict.fromkeys(_under(node, names), value)


_PROPOSAL = f"{RELATION}.RELATION_PROPOSAL_MODEL"
_BGNN = f"{RELATION}.BGNN_MODULE"
_GPSNET = f"{RELATION}.GPSNET_MODULE"
_GRCNN = f"{RELATION}.GRCNN_MODULE"
_KERN = f"{RELATION}.KERN_MODULE"
_MSDN = f"{RELATION}.MSDN_MODULE"

_RENAMED = {
    f"{RELATION}.FREQUENCY_BAIS": f"{RELATION}.PREDICT_USE_BIAS",
    f"{RELATION}.DATA_RESAMPLING_PARAM.REPEAT_FACTOR": f"{RELATION}.SAMPLER.BILEVEL.REPEAT_FACTOR",
    f"{RELATION}.DATA_RESAMPLING_PARAM.INSTANCE_DROP_RATE": f"{RELATION}.SAMPLER.BILEVEL.INSTANCE_DROP_RATE",
    f"{_PROPOSAL}.FOCAL_LOSS_ALPHA": f"{_BGNN}.FOCAL_LOSS_ALPHA",
    f"{_PROPOSAL}.FOCAL_LOSS_GAMMA": f"{_BGNN}.FOCAL_LOSS_GAMMA",
    f"{_PROPOSAL}.PRETRAIN_RELNESS_MODULE": f"{_BGNN}.PRETRAIN_ESTIMATOR",
    f"{_PROPOSAL}.PRETRAIN_ITER_RELNESS_MODULE": f"{_BGNN}.PRETRAIN_ITERS",
}
_RESAMPLING = f"{RELATION}.DATA_RESAMPLING"
_OBJECT_LOSS = f"{RELATION}.REL_OBJ_MULTI_TASK_LOSS"

# Settings of parts that a fixed key keeps switched off, or of PySGG's own variant of IMP.
_IGNORED_SUBTREES = (
    *_under("MODEL", "FBNET. GROUP_NORM. RETINANET. VGG. ROI_ATTRIBUTE_HEAD. ROI_KEYPOINT_HEAD. ROI_MASK_HEAD."),
    f"{RELATION}.IMP_MODULE.",
)
_IGNORED = {
    *"AMP_VERBOSE PATHS_CATALOG PATHS_DATA DEBUG GLOBAL_BUFFER_ON".split(),
    "DATALOADER.ASPECT_RATIO_GROUPING",
    "MODEL.FLIP_AUG",
    "MODEL.RPN.FPN_POST_NMS_PER_BATCH",
    *_under("MODEL.RESNETS", "DEFORMABLE_GROUPS WITH_MODULATED_DCN"),
    *_under("MODEL.ROI_BOX_HEAD", "NUM_CLASSES CONV_HEAD_DIM DILATION NUM_STACKED_CONVS"),
    *_under("SOLVER", "CLIP_NORM PRINT_GRAD_FREQ UPDATE_SCHEDULE_DURING_LOAD"),
    *_under("TEST", "ALLOW_LOAD_FROM_CACHE DETECTIONS_PER_IMG EXPECTED_RESULTS EXPECTED_RESULTS_SIGMA_TOL"),
    *_under("TEST", "SAVE_PROPOSALS RELATION.MULTIPLE_PREDS RELATION.SYNC_GATHER"),
    *_under("TEST.BBOX_AUG", "H_FLIP MAX_SIZE SCALES SCALE_H_FLIP"),
    *_under(RELATION, "NUM_CLASSES REL_PROP EVALUATE_REL_PROPOSAL DATA_RESAMPLING_PARAM.REPEAT_DICT_DIR REPEAT_DICT"),
    *_under(RELATION, "REPEAT_FACTOR BODY_REPEAT_FACTOR TAIL_REPEAT_FACTOR BODY_CATE_DROP_RATE HEAD_CATE_DROP_RATE"),
    *_under(_BGNN, "EDGE_FEATURES_REPRESENTATION MP_VALID_PAIRS_NUM"),
    *_under(_GPSNET, "ITERATE_MP_PAIR_REFINE MP_VALID_PAIRS_NUM"),
    *_under(_KERN, "INST_PRIOR_MATRIX_DIR REL_PRIOR_MATRIX_DIR"),  # counted from the training set instead
    f"{_GRCNN}.MP_VALID_PAIRS_NUM",
    f"{_MSDN}.EDGE_FEATURES_REPRESENTATION",
    *_under(_PROPOSAL, "EVAL_MODEL_AUC FIX_MODEL_AT_ITER PAIR_NUMS_AFTER_FILTERING"),
}

_OFF = {
    *_under("MODEL", "ATTRIBUTE_ON KEYPOINT_ON MASK_ON RETINANET_ON RPN_ONLY CLS_AGNOSTIC_BBOX_REG"),
    *_under("MODEL", "FPN.USE_GN FPN.USE_RELU ROI_BOX_HEAD.USE_GN"),
    "TEST.BBOX_AUG.ENABLED",
    "DATASETS.LOAD_PRECOMPUTE_DETECTION_BOX",
    *_under(RELATION, "CAUSAL.SEPARATE_SPATIAL CLASSIFIER_WEIGHT_SCALE FIX_CLASSIFIER_WEIGHT"),
    *_under(RELATION, "FIX_FEATURE REMOVE_TAIL_CLASSES RE_INITIALIZE_CLASSIFIER USE_BINARY_LOSS"),
    f"{RELATION}.USE_GT_OBJ_LABEL_FOR_EMBEDDING",
}
# The one value that we have for each.
_FIXED: dict[str, Any] = {
    **dict.fromkeys(_OFF, False),
    **_fixed_at(0.0, "INPUT", "BRIGHTNESS CONTRAST HUE SATURATION VERTICAL_FLIP_PROB_TRAIN"),
    **_fixed_at(True, "MODEL", "RPN.USE_FPN ROI_HEADS.USE_FPN"),
    **_fixed_at(True, f"{RELATION}.CAUSAL", "AUXILIARY_LOSS OBJ_PAIR_LABEL_FREQUENCY_BIAS_BRANCH"),
    "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
    "MODEL.RESNETS.RES5_DILATION": 1,
    "MODEL.RESNETS.STAGE_WITH_DCN": (False,) * 4,
    "MODEL.RESNETS.STEM_FUNC": "StemWithFixedBatchNorm",
    "MODEL.RESNETS.TRANS_FUNC": "BottleneckWithFixedBatchNorm",
    "MODEL.RPN.RPN_HEAD": "SingleConvRPNHead",
    "MODEL.ROI_BOX_HEAD.FEATURE_EXTRACTOR": "FPN2MLPFeatureExtractor",
    "MODEL.ROI_BOX_HEAD.PREDICTOR": "FPNPredictor",
    "TEST.RELATION.IOU_THRESHOLD": 0.5,
    f"{RELATION}.FEATURE_EXTRACTOR": "RelationFeatureExtractor",
    f"{RELATION}.CLASSIFIER": "linear",
    f"{RELATION}.DATA_RESAMPLING_METHOD": "bilvl",
    f"{RELATION}.OBJECT_CLASSIFICATION_MANNER": "replace",
}
_GRAPH_INPUTS: dict[str, Any] = {
    **_fixed_at(True, RELATION, "GEOMETRIC_FEATURES WORD_EMBEDDING_FEATURES"),
    f"{RELATION}.EDGE_FEATURES_REPRESENTATION": "fusion",
}


# These matter to one head alone, and the group after them to BGNN while it estimates confidences.
_FIXED_FOR_HEAD = {
    "BGNNPredictor": _GRAPH_INPUTS
    | _fixed_at(False, _BGNN, "APPLY_GT SHARE_PARAMETERS_EACH_ITER SKIP_CONNECTION_ON_OUTPUT SPLIT_GRAPH4OBJ_REL"),
    "GPSNetPredictor": _GRAPH_INPUTS | _fixed_at(False, _GPSNET, "MP_ON_VALID_PAIRS RELNESS_MP_WEIGHTING"),
    "AGRCNNPredictor": _GRAPH_INPUTS | _fixed_at(False, _GRCNN, "MP_ON_VALID_PAIRS RELNESS_MP_WEIGHTING"),
    "MSDNPredictor": _GRAPH_INPUTS | _fixed_at(False, _MSDN, "APPLY_GT"),
    "KERNPredictor": _fixed_at(False, _KERN, "AVERAGE_GRAPH_SUMMARY FUSE_PAIRWISE_OBJ_FEATURES"),
}
_FIXED_FOR_CONFIDENCE: dict[str, Any] = {
    **_fixed_at(True, _BGNN, "MP_ON_VALID_PAIRS RELNESS_MP_WEIGHTING"),
    **_fixed_at(False, _BGNN, "GATING_WITH_RELNESS_LOGITS SHARE_RELATED_MODEL_ACROSS_REFINE_ITER"),
    **_fixed_at(True, _PROPOSAL, "SET_ON VISUAL_FEATURES_ON"),
    **_fixed_at(False, _PROPOSAL, "IGNORE_FOREGROUND_BOXES_PAIRS USE_SAME_LABEL_WITH_CLSER"),
    f"{_PROPOSAL}.USE_RELATEDNESS_FOR_PREDICTION_RANKING": False,
    f"{_PROPOSAL}.METHOD": "RelAwareRelFeature",
    f"{_PROPOSAL}.PRE_CLSER_LOSS": "focal_fgbg_norm",
    f"{_PROPOSAL}.REL_AWARE_PREDICTOR_TYPE": "hybrid",
    f"{_BGNN}.RELNESS_MP_WEIGHTING_SCORE_RECALIBRATION_METHOD": "learnable_scaling",
}
FIXED = _FIXED | _FIXED_FOR_CONFIDENCE
for _fixed_for_one_head in _FIXED_FOR_HEAD.values():
    FIXED |= _fixed_for_one_head
_NOT_PASSED_ON = {*_RENAMED, _RESAMPLING, _OBJECT_LOSS, *_IGNORED}
# The scripts of SCR's repository pass these. They cannot be translated, since its code turns SCR on without any key.
_FORK_KEYS = tuple(_under(RELATION, "RECT_BOX_EMB LOSS.USE_NBDT_LOSS LOSS.USE_CLASS_BALANCED_LOSS LOSS.NBDT. LOSS.CB_"))
FORK_ADVICE = (
    f"Leave out the keys of SCR's and CogTree's repositories: here {RELATION}.LOSS.NAME scr (or cogtree, or "
    "class_balanced) chooses the loss, and configs/paper has the published recipes."
)


def our_name(key: str) -> str:
    """Our key for one of theirs. Most are the same."""
    return _RENAMED.get(key, key)


def is_ignored(key: str) -> bool:
    """Whether the key is accepted, but has no effect here."""
    return key in _IGNORED or key.startswith(_IGNORED_SUBTREES)


def is_fork_key(key: str) -> bool:
    """Whether the key is one that SCR's or CogTree's repository adds."""
    return key.startswith(_FORK_KEYS)


def translate(layer: Flat) -> Flat:
    """One file's keys, or the command line's, under our names. Fixed keys stay, for `refuse_unsupported`."""
    ours = {}
    for key, value in layer.items():
        if key not in _NOT_PASSED_ON and not key.startswith(_IGNORED_SUBTREES):
            ours[key] = value
    for old, new in _RENAMED.items():
        if old in layer:
            ours[new] = layer[old]
    if _OBJECT_LOSS in layer:
        ours |= {f"{head}.CLASSIFY_OBJECTS": layer[_OBJECT_LOSS] for head in (_BGNN, _GPSNET, _GRCNN, _MSDN)}
    if _RESAMPLING in layer:
        with blame(_RESAMPLING):
            resamples = coerce(layer[_RESAMPLING], False)
        ours.setdefault(f"{RELATION}.SAMPLER.NAME", "bilevel" if resamples else "uniform")
    # A config that a run saved has every key, so its "cuda" is their default and not a choice.
    if "PATHS_CATALOG" in layer and ours.get("MODEL.DEVICE") == "cuda":
        ours["MODEL.DEVICE"] = "auto"
    return ours


def refuse_unsupported(values: Flat) -> None:
    """Refuse a fixed key that has another value than the one which we implement."""
    head = values[f"{RELATION}.PREDICTOR"]
    fixed = _FIXED | _FIXED_FOR_HEAD.get(head, {})
    if head == "BGNNPredictor" and values[f"{_BGNN}.RELATION_CONFIDENCE_AWARE"]:
        fixed |= _FIXED_FOR_CONFIDENCE
    for key, supported in sorted(fixed.items()):
        if values[key] != supported:
            raise InputError(f"{key} {values[key]} is not supported; only {supported} is")
