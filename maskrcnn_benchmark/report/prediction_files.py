"""What `sgg predict` writes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from maskrcnn_benchmark.evaluation.json_predictions import write_json_predictions
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.formats import csv_text
from maskrcnn_benchmark.report.plots import save_figure
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import atomic_path, write_json
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.scene_graph import SceneGraph

logger = logging.getLogger(__name__)

_COLUMNS = ("image", "rank", "subject", "predicate", "object", "score", "subject_box", "object_box", "picture")


@dataclass(frozen=True)
class Extras:
    drawn_relations: int  # 0 draws no pictures
    features: bool


def file_names(ids: Sequence[str]) -> dict[str, str]:
    """A name for each image that stays in its folder, and differs from the others on any file system."""
    stems = [re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", own)[:60] for own in ids]
    stems = [re.sub(r"(?<=.)\.(jpe?g|png|gif|bmp|tiff?|webp)$", "", own, flags=re.I) for own in stems]
    counts = Counter(stem.casefold() for stem in stems)
    return {
        own: stem if counts[stem.casefold()] == 1 and "~" not in stem else f"{stem}~{number}"
        for number, (own, stem) in enumerate(zip(ids, stems, strict=True))
    }


def write_predictions(
    folder: Path,
    split: Split,
    graphs: Iterable[tuple[ImageRecord, SceneGraph]],
    extras: Extras,
    read_image: Callable[[ImageRecord], Image.Image],
) -> None:
    names = file_names(split.ids.tolist())

    def photograph(record: ImageRecord) -> Image.Image | None:
        try:
            return read_image(record) if record.file else None
        except InputError as error:  # only a model without pixels gets this far
            logger.warning(f"Drawn without its photograph: {error}")
            return None

    def with_extras(write_rows: Callable[[str], object]) -> Iterator[tuple[str, SceneGraph]]:
        for record, graph in graphs:
            named, name = NamedGraph.of(graph, split.vocabulary, record.size), names[record.id]
            picture = f"pictures/{name}.jpg" if extras.drawn_relations else ""
            rows = (
                (record.id, rank, *triplet[:3], float(f"{own.score:.4g}"), own.subject, own.object, picture)
                for rank, (triplet, own) in enumerate(zip(named.triplets(), named.relations, strict=True), 1)
            )
            write_rows(csv_text(rows))
            if picture:
                save_figure(draw_graph(named, photograph(record), extras.drawn_relations), folder / picture)
            if graph.object_features is not None and graph.pair_features is not None:
                with atomic_path(folder / "features" / f"{name}.npz", False) as partial, partial.open("wb") as file:
                    np.savez(file, id=record.id, objects=graph.object_features, pairs=graph.pair_features)
            yield record.id, graph

    # Without the byte-order mark, a spreadsheet garbles accents.
    with (
        atomic_path(folder / "triplets.csv") as partial,
        partial.open("w", encoding="utf-8-sig", errors="replace") as table,
    ):
        table.write(csv_text([_COLUMNS]))
        write_json_predictions(folder / "predictions.json", with_extras(table.write))
    write_json(folder / "classes.json", split.vocabulary.as_json())
