"""GloVe vectors for class names (Pennington et al., 2014)."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.common.torch_files import read_torch_file

logger = logging.getLogger(__name__)


def read_word_vectors(folder: Path, names: Sequence[str], width: int, phrases: bool = False) -> Tensor:
    """[1 + K, E] an embedding for the background and for each of the K names, where E is `width`.

    A name that GloVe lacks takes the vector of its longest word, or else a random one. With `phrases`, every name
    takes the mean of its words. Names that differ only in what GloVe lacks start at random too.
    """
    spellings = [_words(name) if phrases else _spellings(name) for name in names]
    wanted = {word for words in (*spellings, *map(_words, names)) for word in words}
    file = word_vector_file(folder, width)
    if not file.is_file():
        raise InputError(f'{file}: no such file; put GloVe there, or set GLOVE_DIR "" for random embeddings')
    vectors = _read_text(file, wanted, width) if file.suffix == ".txt" else _read_binary(file, wanted, width)

    table = torch.randn(len(names) + 1, width)
    confused = _confused(names, vectors)
    missing = []
    for label, (name, words) in enumerate(zip(names, spellings, strict=True), 1):
        found = [vectors[word] for word in words if word in vectors]
        if not found or name in confused:
            missing.append(name)
        elif phrases:
            table[label] = torch.stack(found).mean(0)
        else:
            table[label] = found[0]
    if missing:
        logger.warning(f"GloVe has no vector for {first_few(missing, 8)}; these start at random")
    return table


def word_vector_file(folder: Path, width: int) -> Path:
    """The text file, unless only Scene-Graph-Benchmark's copy of it is there."""
    text, binary = folder / f"glove.6B.{width}d.txt", folder / f"glove.6B.{width}d.pt"
    return binary if binary.is_file() and not text.is_file() else text


def _confused(names: Sequence[str], vectors: dict[str, Tensor]) -> set[str]:
    """The names that GloVe reads as it does another, since it lacks some of their words, or their capitals."""
    as_read = {name: " ".join(word for word in _words(name) if word in vectors) for name in names}
    counts = Counter(as_read.values())
    return {name for name, read in as_read.items() if counts[read] > 1 and read != name and name not in vectors}


def _spellings(name: str) -> list[str]:
    """What to look up, in order. GloVe 6B is in lower case."""
    return [name, name.lower(), max(_words(name), key=len)]


def _words(name: str) -> list[str]:
    return re.split(r"[\s_]+", name.lower())


def _read_text(path: Path, wanted: set[str], width: int) -> dict[str, Tensor]:
    vectors, line = {}, ""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            word, _, values = line.partition(" ")
            if word in wanted:
                try:
                    vectors[word] = torch.tensor([float(value) for value in values.split()]).view(width)
                except (ValueError, RuntimeError):
                    raise InputError(f"line {number} is not a word followed by {width} numbers") from None
                if not vectors[word].isfinite().all():
                    raise InputError(f"line {number} holds a NaN or an infinity")
        if not vectors and len(line.split(" ")) != 1 + width:  # a sound file may lack all names of another script
            raise InputError(f"has no word vectors; each line must be a word and {width} numbers, with spaces")
    return vectors


def _read_binary(path: Path, wanted: set[str], width: int) -> dict[str, Tensor]:
    """The copy that Scene-Graph-Benchmark caches: a word index, a table and its width."""
    match read_torch_file(path):
        case (dict() as row_of, Tensor() as table, _) if table.shape[1:] == (width,):
            return {word: table[row_of[word]] for word in wanted if word in row_of}
    raise InputError(f"{path}: does not hold word vectors of width {width}")
