"""Reading the cases of reference/recent, and comparing within their tolerances."""

import runpy
from dataclasses import replace

import numpy as np
import torch
from helpers import REFERENCE, read

from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

build_weights = runpy.run_path(REFERENCE / "models/weights.py")["build_weights"]


def arrays(case, name):
    with np.load(REFERENCE / "recent" / case / f"{name}.npz") as file:
        return {key: torch.from_numpy(file[key]) for key in file}


def weights_of(case, manifest="manifest"):
    folder = REFERENCE / "recent" / case
    built = build_weights(read(folder / f"{manifest}.json"), read(folder / "case.json")["salt"])
    return {name: torch.from_numpy(array) for name, array in built.items()}


def stats_of(counts=None, pair_counts=None, classes=13, predicates=51):
    """`pair_counts` is [C, C, R] as FREQ has it, so with the 1 that is added to the background."""
    names = Vocabulary(tuple(f"c{n}" for n in range(1, classes)), tuple(f"p{n}" for n in range(1, predicates)))
    stats = DatasetStats.unknown(names)
    if pair_counts is not None:
        table = pair_counts.clone()
        table[..., 0] -= 1
        stats = replace(stats, frequency_codes=torch.arange(table.numel()), frequency_counts=table.flatten())
    return stats if counts is None else replace(stats, predicate_counts=counts.long())


def same_values(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), atol=1e-4, rtol=0)


def same_loss(actual, expected):
    torch.testing.assert_close(actual.item(), expected.item(), atol=1e-5 * max(1, expected.item()), rtol=0)


def same_gradient(actual, expected):
    assert expected.abs().max() > 0
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.abs().max().item(), rtol=0)
