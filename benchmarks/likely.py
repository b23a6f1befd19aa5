"""The ready model's likely graphs against annotations: precision, recall, and how often a score is right.

python -m benchmarks.likely datasets/vrd_photos/test.json datasets/more_photos/{vg,gqa}_test.json
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.evaluation.matching import Matcher, Matching, Triplets
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of

_BIN_EDGES = np.array([0.1, 0.2, 0.3, 0.4, 0.6])


def likely_graphs(file: Path) -> Iterator[tuple[NamedGraph, Matcher, Triplets]]:
    """Each photograph is searched for the names of its data set."""
    split = read_json_split(file)
    predictor = Predictor(classes=split.vocabulary.objects, predicates=split.vocabulary.predicates)
    for record in split:
        [predicted] = predictor.stream(record.file)
        likely = predicted.graph.likely()
        yield likely, Matcher(record, predicted.prediction, Matching.MANY_TO_ONE), triplets_of(likely, split.vocabulary)


def triplets_of(graph: NamedGraph, names: Vocabulary) -> Triplets:
    pairs = [(graph.objects[edge.subject].id, graph.objects[edge.object].id) for edge in graph.relations]
    predicates = labels_of([edge.predicate for edge in graph.relations], names.predicates)
    return Triplets(np.array(pairs, np.int64).reshape(-1, 2), predicates)


def print_reliability(kind: str, scored: list[tuple[float, bool]]) -> None:
    scores, is_annotated = np.array(scored).T
    bins = np.digitize(scores, _BIN_EDGES)
    for number in np.unique(bins):
        rows = bins == number
        print(
            f"{rows.sum():,} {kind} score {scores[rows].mean():.2f}, and {is_annotated[rows].mean():.0%} are annotated"
        )


def main() -> None:
    objects, relations = [], []
    for file in sys.argv[1:]:
        counts: Counter[str] = Counter()
        for likely, matcher, triplets in likely_graphs(Path(file)):
            on_pair = matcher.on_pair(triplets.pairs)  # [true, shown]
            counts.update(images=1, true=len(on_pair), shown=len(likely.relations))
            for kind, hits in (("pairs", on_pair), ("triplets", matcher.hits(triplets))):
                counts.update({f"right {kind}": hits.any(0).sum(), f"found {kind}": hits.any(1).sum()})
            objects += [(node.score, matcher.matches[:, node.id].any()) for node in likely.objects]
            relations += zip([edge.score for edge in likely.relations], on_pair.any(0), strict=True)
        print(f"{file}: {counts['shown'] / counts['images']:.1f} relations an image")
        for kind in ("triplets", "pairs"):
            precision, recall = counts[f"right {kind}"] / counts["shown"], counts[f"found {kind}"] / counts["true"]
            print(f"  {kind}: precision {precision:.1%}, recall {recall:.1%}")
    print_reliability("objects", objects)
    print_reliability("relations", relations)


if __name__ == "__main__":
    main()
