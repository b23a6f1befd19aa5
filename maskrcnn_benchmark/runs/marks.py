"""What a reader must know about a result before comparing it with another. Each mark is described here alone."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any

from maskrcnn_benchmark.common import parsing


def _mark(default: int, label: str, caution: str, counts_images: bool = False) -> Any:
    """`label` goes into a row's name, and `caution` below its figures, with the mark's value in the braces."""
    return field(default=default, metadata={"label": label, "caution": caution, "counts_images": counts_images})


@dataclass(frozen=True)
class ResultMarks:
    """The marks of one image's prediction or of many. They have the same names in every file that carries them."""

    pair_shortlist: int = _mark(0, "approximate", "Approximate: only a shortlist of {:,} pairs per image was scored")
    relation_nms: bool = _mark(False, "relation NMS", "With relation NMS, which raises the recall of any model")
    training_images: int = _mark(
        0, "on training images", "Too high: the model was trained on {:,} of these images", counts_images=True
    )
    validation_images: int = _mark(
        0,
        "on validation images",
        "May be too high: the model was validated on {:,} of these images",
        counts_images=True,
    )
    images_without_detections: int = _mark(
        0, "detections missing", "Too low: {:,} of these images had no detections, and score 0", counts_images=True
    )
    random_backbone: bool = _mark(False, "random backbone", "Too low: the frozen backbone had no pretrained weights")
    novel_names_seen: int = _mark(
        0, "saw novel names", "Too high: the model, or one that it comes from, was trained with {:,} of the novel names"
    )
    names_lacking: int = _mark(
        0, "lacks names", "The model lacks {:,} of the classes and predicates, and their relations count as missed"
    )
    images_left_out: int = _mark(
        0, "seen images left out", "Not the whole test set: {:,} images that the model has seen are left out"
    )
    only_likely: bool = _mark(
        False, "likely only", "Too low: this table has only the likely relations; score the predictions.json beside it"
    )
    # Of another model's output
    images_without_answer: int = _mark(
        0, "answers missing", "Too low: {:,} of these images have no usable answer, and score 0", counts_images=True
    )
    copies_kept: bool = _mark(False, "copies kept", "Copies of a box count as objects, so no graph constraint holds")
    names_by_synonyms: bool = _mark(False, "synonyms", "Synonyms count as the true names")
    names_by_encoder: bool = _mark(False, "similar names", "Names that a text encoder finds similar count as true")

    @classmethod
    def from_fields(cls, content: Mapping[str, Any]) -> "ResultMarks":
        values: dict[str, Any] = {}
        for mark in fields(cls):
            if content.get(mark.name):
                values[mark.name] = True if mark.type is bool else parsing.whole_number(content[mark.name], mark.name)
        return cls(**values)

    def to_fields(self) -> dict[str, Any]:
        """The marks that apply, by name."""
        return {mark.name: value for mark, value in self._applying()}

    def on_name(self, name: str, method: str = "") -> str:
        """The name with the labels that it lacks. A method's title says if this is only an approximation of it."""
        labels = ["approximate"] if "approximate" in method else []
        labels += [mark.metadata["label"] for mark, _ in self._applying()]
        missing = [label for label in dict.fromkeys(labels) if label.casefold() not in name.casefold()]
        return f"{name} ({', '.join(missing)})" if missing else name

    @property
    def cautions(self) -> list[str]:
        return [mark.metadata["caution"].format(value) for mark, value in self._applying()]

    @property
    def is_held_out(self) -> bool:
        """Whether none of the images, and no novel name, has shaped the model."""
        return not (self.training_images or self.validation_images or self.novel_names_seen)

    def together_with(self, other: "ResultMarks") -> "ResultMarks":
        """The marks of the images of both."""
        values = {}
        for mark, value in other._applying():
            so_far = getattr(self, mark.name)
            values[mark.name] = so_far + value if mark.metadata["counts_images"] else max(so_far, value)
        return replace(self, **values)

    def of_subset(self, num_images: int) -> "ResultMarks":
        """The marks do not say which images they count, so a subset may hold any of them."""
        counts = [(mark.name, value) for mark, value in self._applying() if mark.metadata["counts_images"]]
        return self.from_fields(self.to_fields() | {name: min(count, num_images) for name, count in counts})

    def _applying(self) -> list[tuple[Field[Any], Any]]:
        return [(mark, value) for mark in fields(self) if (value := getattr(self, mark.name))]
