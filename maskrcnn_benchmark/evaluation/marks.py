"""What a reader must know about a result before comparing it with another."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from maskrcnn_benchmark.common import parsing


@dataclass(frozen=True)
class ResultMarks:
    """The marks of one image's prediction or of many. They have the same names in every file that carries them."""

    training_images: int = 0  # how many of the images the model was trained on
    pair_shortlist: int = 0  # TEST.RELATION.PAIR_SHORTLIST, which makes the result approximate
    relation_nms: bool = False  # TEST.RELATION.RELATION_NMS
    validation_images: int = 0  # how many of the images also chose among its checkpoints
    images_without_detections: int = 0  # how many DATASETS.DETECTIONS lacks, so that they score 0
    random_backbone: bool = False  # the frozen backbone had no pretrained weights

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "ResultMarks":
        return cls(
            training_images=_optional_count(fields, "training_images"),
            pair_shortlist=_optional_count(fields, "pair_shortlist"),
            relation_nms=bool(fields.get("relation_nms")),
            validation_images=_optional_count(fields, "validation_images"),
            images_without_detections=_optional_count(fields, "images_without_detections"),
            random_backbone=bool(fields.get("random_backbone")),
        )

    def to_fields(self) -> dict[str, Any]:
        """The marks that apply, by name."""
        return {name: value for name, value in asdict(self).items() if value}

    def together_with(self, other: "ResultMarks") -> "ResultMarks":
        """The marks of the images of both."""
        return ResultMarks(
            training_images=self.training_images + other.training_images,
            pair_shortlist=max(self.pair_shortlist, other.pair_shortlist),
            relation_nms=self.relation_nms or other.relation_nms,
            validation_images=self.validation_images + other.validation_images,
            images_without_detections=self.images_without_detections + other.images_without_detections,
            random_backbone=self.random_backbone or other.random_backbone,
        )


def _optional_count(fields: Mapping[str, Any], name: str) -> int:
    if not fields.get(name):
        return 0
    return parsing.whole_number(fields[name], name)
