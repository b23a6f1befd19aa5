"""What a perception is built from."""

from dataclasses import dataclass
from pathlib import Path

from maskrcnn_benchmark.modeling.perception.backbones.bodies import PixelFormat, ResNetShape
from maskrcnn_benchmark.modeling.perception.box_mlp import Pooling
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class BackboneSpec:
    timm_name: str  # empty for one of Scene-Graph-Benchmark's ResNets
    resnet: ResNetShape  # read only without a `timm_name`, and so is `pixel_format`
    pixel_format: PixelFormat
    scales: tuple[float, ...]  # of the maps, against the image
    fpn_channels: int | None  # None has no FPN
    size_divisibility: int
    from_imagenet: bool  # a new model starts from ImageNet weights
    compiled: bool
    cache_folder: Path
    cache_bytes: int  # 0 has no feature cache


@dataclass(frozen=True)
class MatchingRule:
    """Which boxes train as foreground and as background."""

    foreground_iou: float
    background_iou: float
    budget: int  # boxes of an image
    positive_share: float


@dataclass(frozen=True)
class ProposalLimits:
    before_nms: int  # for each level
    after_nms: int  # for each level
    in_all: int


@dataclass(frozen=True)
class RPNSpec:
    hidden_channels: int
    strides: tuple[int, ...]
    anchor_sizes: tuple[int, ...]
    aspect_ratios: tuple[float, ...]
    train_limits: ProposalLimits
    test_limits: ProposalLimits
    nms_threshold: float
    min_size: int
    matching: MatchingRule
    straddle: int  # anchors that pass the image's edge by more pixels do not train; a negative value keeps all


@dataclass(frozen=True)
class DetectionFilter:
    score_threshold: float
    nms_threshold: float
    per_class: int
    per_image: int
    one_class_per_proposal: bool


@dataclass(frozen=True)
class FasterRCNNSpec:
    rpn: RPNSpec
    pooling: Pooling
    feature_dim: int
    delta_weights: tuple[float, ...]
    matching: MatchingRule
    keep: DetectionFilter
    proposes_truth: bool  # in training, the annotated boxes join the proposals


@dataclass(frozen=True)
class HubDetectorSpec:
    name: str  # on the Hub, or a folder
    prompts: tuple[str, ...]  # {} stands for a class name
    class_map: tuple[str, ...]  # entries such as "couch = sofa"
    image_size: int  # 0 takes the detector's own
    score_threshold: float
    nms_threshold: float
    max_detections: int
    gives_tokens: bool  # its tokens are features of the objects
    is_fast: bool = False  # its frozen trunk runs in int8 or in half precision
    trains: str = "none"  # or top, or all
    top_lr_factor: float = 1.0
    trunk_lr_factor: float = 1.0
    # The parts with weights of their own. They follow from `trains`, and from the weights that the model starts from.
    top_widths: tuple[int, int] | None = None  # of a token and of a name's query; None has no top
    has_own_network: bool = False


@dataclass(frozen=True)
class PerObjectSpec:
    detector: HubDetectorSpec | None
    timm_name: str  # of the backbone whose last map is averaged over each box; empty has none
    image_size: int  # of the backbone's square input; 0 takes its own
    adds_truth: bool  # in SGDet training, the annotated objects join the detections
    cache_folder: Path
    cache_bytes: int  # 0 has no cache


@dataclass(frozen=True)
class PerceptionSpec:
    """What every perception is built from."""

    vocabulary: Vocabulary  # has the class names
    max_detections: int  # of an image
    backbone: BackboneSpec | None  # its settings; None if the config names none
    faster_rcnn: FasterRCNNSpec  # its settings
    is_new: bool = True  # False if a checkpoint is about to replace its weights, so pretrained ones need not be read
    per_object: PerObjectSpec | None = None  # the settings of the perceptions that work per object
