"""The DETRs that EGTR is built on: a new Deformable DETR, or a trained detector of the Hub."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

from torch import nn

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.modeling.perception.backbones.bodies import timm_model

Frozen = Literal["nothing", "stem", "backbone", "encoder", "detector"]

_BACKBONE = "model.backbone."
_ENCODER = (_BACKBONE, "model.encoder", "model.input_proj", "model.level_embed", "model.position_embedding")
_SECOND_STAGES = ("layer2.", "stages.1.", "stages_1.")
_HEAD_WIDTH = 32
_SIDE_LOGIT = -2.0  # boxes start at an eighth of the image


def new_deformable_detr(
    backbone: str,
    imagenet: bool,
    strides: Sequence[int],
    queries: int,
    width: int,
    layers: Sequence[int],
    dropout: float,
) -> tuple[Any, tuple[float, ...], tuple[float, ...]]:
    """Deformable DETR (Zhu et al., 2021) on a backbone of timm's, and the mean and deviation of that one's pixels."""
    import transformers  # takes seconds, and most runs do without it

    if width % _HEAD_WIDTH:
        raise InputError(f"MODEL.EGTR.WIDTH must be a multiple of {_HEAD_WIDTH}, not {width}")
    with blame("MODEL.EGTR.BACKBONE"):
        body = timm_model(backbone, imagenet, features_only=True)
    encoder_layers, decoder_layers = layers
    stages = _stages(body.feature_info.reduction(), list(strides))
    config = transformers.DeformableDetrConfig(
        backbone_config={
            "model_type": "timm_backbone",
            "backbone": backbone,
            "use_pretrained_backbone": False,
            "out_indices": stages,
        },
        num_feature_levels=len(strides),
        num_queries=queries,
        id2label={0: "object"},  # its own classifier is not used
        d_model=width,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        encoder_ffn_dim=4 * width,
        decoder_ffn_dim=4 * width,
        encoder_attention_heads=width // _HEAD_WIDTH,
        decoder_attention_heads=width // _HEAD_WIDTH,
        dropout=dropout,
        disable_custom_kernels=True,
    )
    network: Any = transformers.DeformableDetrForObjectDetection(config)

    # transformers gives all layers the same small weights, the backbone's too.
    own_body, weights = network.model.backbone.model, body.state_dict()
    own_body.load_state_dict({name: weights[name] for name in own_body.state_dict()})
    for name, layer in network.model.named_modules():
        is_of_attention = name.endswith(("sampling_offsets", "attention_weights"))  # those start as published
        if isinstance(layer, nn.Linear | nn.Conv2d) and not name.startswith("backbone") and not is_of_attention:
            nn.init.xavier_uniform_(layer.weight)
    nn.init.normal_(network.model.query_position_embeddings.weight)
    *hidden, last = network.bbox_embed[0].layers  # all decoder layers share them
    for layer in hidden:
        layer.reset_parameters()
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias[2:], _SIDE_LOGIT)
    return network, body.pretrained_cfg["mean"], body.pretrained_cfg["std"]


def _stages(of_backbone: list[int], strides: list[int]) -> list[int]:
    """The backbone's stages that have these strides. The network itself adds coarser levels, each at twice the last."""
    stages = [of_backbone.index(stride) for stride in strides if stride in of_backbone]
    last = of_backbone[max(stages, default=0)]
    wanted = [of_backbone[stage] for stage in sorted(set(stages))]
    wanted += [last * 2**level for level in range(1, len(strides) - len(wanted) + 1)]
    if not stages or strides != wanted:
        raise InputError(
            f"MODEL.EGTR.STRIDES must rise through some of the backbone's, {of_backbone}, and may then double; "
            f"{strides} does not"
        )
    return stages


def freeze(network: nn.Module, frozen: Frozen) -> None:
    """Each choice includes those before it. The stem goes with the first stage."""
    names = [name for name, _ in network.named_parameters()]
    backbone = [name for name in names if name.startswith(_BACKBONE)]
    stem = list(takewhile(lambda name: not any(stage in name for stage in _SECOND_STAGES), backbone))
    if frozen == "stem" and stem == backbone:
        raise InputError("MODEL.EGTR.FREEZE stem needs a backbone with stages, as a ResNet has; choose another value")
    encoder = [name for name in names if name.startswith(_ENCODER)]
    chosen = {"nothing": [], "stem": stem, "backbone": backbone, "encoder": encoder, "detector": names}[frozen]
    network.requires_grad_(True)
    for name in chosen:
        network.get_parameter(name).requires_grad_(False)


def is_slow_to_learn(parameter_name: str) -> bool:
    """Whether a parameter of the network takes the backbone's lower rate."""
    return any(part in parameter_name for part in (_BACKBONE, "reference_points", "sampling_offsets"))
