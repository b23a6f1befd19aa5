"""What `sgg predict` writes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.common.output_folder import OutputFolder
from maskrcnn_benchmark.evaluation.formats.json_predictions import json_prediction_writer
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.formats import csv_text
from maskrcnn_benchmark.report.plots import save_figure
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction

logger = logging.getLogger(__name__)

_COLUMNS = ("image", "rank", "subject", "predicate", "object", "score", "subject_box", "object_box", "picture")


@dataclass(frozen=True)
class Extras:
    drawn_relations: int  # 0 draws no pictures
    features: bool


def file_stems(ids: Sequence[str]) -> dict[str, str]:
    """A name for each image that stays in its folder, and differs from the others on any file system."""
    stems = [re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", image_id)[:60] for image_id in ids]
    stems = [re.sub(r"(?<=.)\.(jpe?g|png|gif|bmp|tiff?|webp)$", "", stem, flags=re.I) for stem in stems]
    counts = Counter(stem.casefold() for stem in stems)
    return {
        image_id: stem if counts[stem.casefold()] == 1 and "~" not in stem else f"{stem}~{number}"
        for number, (image_id, stem) in enumerate(zip(ids, stems, strict=True))
    }


class PredictionFiles:
    """The files for one split. Making it checks that none would replace a file of the user's."""

    def __init__(self, folder: Path, split: Split, extras: Extras, other_inputs: Sequence[Path]):
        self.output, self.split, self.extras = OutputFolder(folder, "predictions"), split, extras
        self.stems = file_stems(split.ids.tolist())
        names = ["predictions.json", "classes.json", "triplets.csv"]
        if extras.drawn_relations:
            names += [self._picture(image_id) for image_id in self.stems]
        if extras.features:
            names += [self._features(image_id) for image_id in self.stems]
        self.output.check_free(names, inputs=[*other_inputs, *filter(None, split.file_names())])

    def write(
        self,
        graphs: Iterable[tuple[ImageRecord, Prediction]],
        task: Task,
        read_image: Callable[[ImageRecord], Image.Image],
    ) -> None:
        classes = self.split.vocabulary.as_json()
        with (
            self.output.replacing() as staging,
            # Without the byte-order mark, a spreadsheet garbles accents.
            (staging / "triplets.csv").open("w", encoding="utf-8-sig", errors="replace") as table,
            json_prediction_writer(staging / "predictions.json", {"task": task, **classes}) as write_graph,
        ):
            write_json(staging / "classes.json", classes)
            table.write(csv_text([_COLUMNS]))
            for record, graph in graphs:
                named = NamedGraph.of(graph, self.split.vocabulary, record.size)
                write_graph(record.id, graph)
                table.write(csv_text(self._rows(record.id, named)))
                if self.extras.drawn_relations:
                    figure = draw_graph(named, _photograph(record, read_image), self.extras.drawn_relations)
                    save_figure(figure, staging / self._picture(record.id))
                if graph.object_features is not None and graph.pair_features is not None:
                    path = staging / self._features(record.id)
                    path.parent.mkdir(exist_ok=True)
                    np.savez(path, id=record.id, objects=graph.object_features, pairs=graph.pair_features)

    def _picture(self, image_id: str) -> str:
        return f"pictures/{self.stems[image_id]}.jpg"

    def _features(self, image_id: str) -> str:
        return f"features/{self.stems[image_id]}.npz"

    def _rows(self, image_id: str, graph: NamedGraph) -> Iterator[tuple[object, ...]]:
        picture = self._picture(image_id) if self.extras.drawn_relations else ""
        for rank, (triplet, relation) in enumerate(zip(graph.triplets(), graph.relations, strict=True), 1):
            score = float(f"{relation.score:.4g}")
            yield image_id, rank, *triplet[:3], score, relation.subject, relation.object, picture


def _photograph(record: ImageRecord, read_image: Callable[[ImageRecord], Image.Image]) -> Image.Image | None:
    try:
        return read_image(record) if record.file else None
    except InputError as error:  # only a model without pixels gets this far
        logger.warning(f"Drawn without its photograph: {error}")
        return None
