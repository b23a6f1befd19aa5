"""Scene-Graph-Benchmark's and PySGG's tensor names, translated to ours."""

from collections.abc import Mapping
from typing import TypeGuard

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError

Renames = Mapping[str, str | None]  # a part of a name to its replacement, applied in order; None drops the tensor

_UNION = "roi_heads.relation.union_feature_extractor"
_SHARED: Renames = {
    "backbone.body.stem.": "backbone.body.",
    **{f"fpn.fpn_inner{level + 1}.": f"fpn.inner_blocks.{level}.0." for level in range(4)},
    **{f"fpn.fpn_layer{level + 1}.": f"fpn.layer_blocks.{level}.0." for level in range(4)},
    "backbone.": "detector.backbone.",
    "rpn.anchor_generator.": "detector.rpn.",
    "rpn.head.conv.": "detector.rpn.conv.",
    "rpn.head.cls_logits.": "detector.rpn.objectness.",
    "rpn.head.bbox_pred.": "detector.rpn.regressor.",
    "roi_heads.box.feature_extractor.": "detector.box_head.mlp.",
    "roi_heads.box.predictor.cls_score.": "detector.box_head.classifier.",
    "roi_heads.box.predictor.bbox_pred.": "detector.box_head.regressor.",
    "roi_heads.attribute.": None,  # the published detector has an attribute head, which no relation model reads
    "roi_heads.relation.rel_pn_thres": None,
    "roi_heads.relation.box_feature_extractor.": "object_features.mlp.",
    f"{_UNION}.feature_extractor.pooler.reduce_channel.0.": "union_features.reduce.",
    f"{_UNION}.feature_extractor.": "union_features.mlp.",
    f"{_UNION}.rect_conv.0.": "union_features.masks.conv1.",
    f"{_UNION}.rect_conv.2.": "union_features.masks.norm1.",
    f"{_UNION}.rect_conv.4.": "union_features.masks.conv2.",
    f"{_UNION}.rect_conv.6.": "union_features.masks.norm2.",
    "roi_heads.relation.predictor.freq_bias.obj_baseline.weight": "fusion.frequency_bias",
    "roi_heads.relation.predictor.": "head.",
}
_LONG_TRAINED = 10**6  # batches, for a batch norm whose file has no count


def _renamed(name: str, renames: Renames) -> str | None:
    for old, new in renames.items():
        if old in name:
            if new is None:
                return None
            name = name.replace(old, new, 1)
    return name


def _is_state_dict(state: object) -> TypeGuard[dict[str, Tensor]]:
    if not isinstance(state, dict):
        return False
    return all(isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in state.items())


def upstream_weights(content: object) -> dict[str, Tensor]:
    """The tensors of a file or of a bare state dict. Those of the head still need `complete_translation`."""
    state = content.get("model", content) if isinstance(content, dict) else None
    if not _is_state_dict(state):
        raise InputError("is not a checkpoint: it holds no table of named tensors")
    if not any("roi_heads." in name for name in state):
        raise InputError("is not a checkpoint of this framework, Scene-Graph-Benchmark or PySGG: it has no RoI heads")
    weights = {}
    for name, tensor in state.items():
        ours = _renamed(name.removeprefix("module."), _SHARED)
        if ours is not None:
            weights[ours] = tensor
    return weights


def complete_translation(
    weights: Mapping[str, Tensor], head_names: Renames, wanted: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Rename the head's tensors, and fit all to the `wanted` state where the two differ only in form."""
    translated = {name: torch.tensor(_LONG_TRAINED) for name in wanted if name.endswith("num_batches_tracked")}
    for name, tensor in weights.items():
        ours = _renamed(name, head_names) if name.startswith("head.") else name
        if ours is not None:
            is_1x1_convolution = tensor.ndim == 3 and ours in wanted and wanted[ours].ndim == 2
            translated[ours] = tensor.squeeze(2) if is_1x1_convolution else tensor
    return translated
