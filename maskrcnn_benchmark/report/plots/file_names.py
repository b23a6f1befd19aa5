"""Names for the files of figures, which say what each shows. LaTeX and every file system take them."""

import re
from collections import Counter
from collections.abc import Sequence

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.drawing.figures import shortened
from maskrcnn_benchmark.report.rows import split_title
from maskrcnn_benchmark.report.tables import protocol_in_words
from maskrcnn_benchmark.runs.stored import Run

_LONGEST = 120  # characters


def column_names(columns: Sequence[Sequence[Run]]) -> list[str]:
    """For the runs of each task and benchmark, the words that tell their figures from the others'."""
    if len(columns) == 1:
        return [""]
    results = [runs[0].result for runs in columns]
    plain = [f"{result.task} {split_title(result).removesuffix('.json')}" for result in results]
    names = []
    for name, result in zip(plain, results, strict=True):
        digest = data_digest([result.benchmark.content, result.predicate_counts, result.images])
        names.append(name if plain.count(name) == 1 else f"{name} {protocol_in_words(result)} {digest[:6]}")
    return names


def file_names(texts: Sequence[str]) -> list[str]:
    """One for each text. Texts that would share a name, as those in another script do, get their digests."""
    names = [re.sub(r"[^a-z0-9]+", "_", shortened(text.lower(), _LONGEST)).strip("_") for text in texts]
    counts = Counter(names)
    pairs = zip(names, texts, strict=True)
    return [name if counts[name] == 1 else f"{name}_{data_digest(text)[:6]}" for name, text in pairs]
