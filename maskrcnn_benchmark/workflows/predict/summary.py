"""What `sgg predict` tells the terminal of the graphs that it has made."""

import logging
from statistics import median_low

from maskrcnn_benchmark.common.errors import printable
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.named_graph import NamedGraph

logger = logging.getLogger(__name__)

_MOST_PRINTED = 3  # images; the graphs of more are better read in the table


class Summary:
    """Of the likely graphs of this process's new images."""

    def __init__(self) -> None:
        self.first: list[tuple[str, NamedGraph]] = []
        self.images = 0
        self.without_relations = 0
        self.best_unshown: list[float] = []  # for each of those, the score of the relation that came nearest

    def add(self, image_id: str, graph: NamedGraph) -> None:
        self.images += 1
        self.without_relations += not graph.relations
        if self.images <= _MOST_PRINTED:
            self.first.append((image_id, graph))

    def add_unshown(self, everything: NamedGraph) -> None:
        if everything.relations:
            self.best_unshown.append(max(relation.score for relation in everything.relations))

    def show(self, calibration: Calibration) -> None:
        if self.images <= _MOST_PRINTED:
            for image_id, graph in self.first:
                logger.info("\n".join([printable(image_id), *(_lines(graph) or ["  Nothing likely was found."])]))
        if 2 * self.without_relations > self.images:
            lower = median_low(self.best_unshown) / 2 if self.best_unshown else 0  # and so lower once it is rounded
            hint = f"; --min-score {lower:.1g} shows less likely relations, and many more objects" if lower else ""
            logger.info(f"Images with no likely relation: {self.without_relations:,} of {self.images:,}{hint}")
        if self.images and not calibration.images:
            logger.info("The scores are not calibrated, since the model has no calibration for this task and scorer")


def _lines(graph: NamedGraph) -> list[str]:
    scores = [edge.score for edge in graph.relations] + [graph.objects[row].score for row in graph.unrelated()]
    return [f"  {score:.2f}  {sentence}" for score, sentence in zip(scores, graph.sentences(), strict=True)]
