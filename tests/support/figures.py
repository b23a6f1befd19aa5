"""Comparing a run's figures with known ones: those of the docs, or those kept in expected/.

A test file that names this module in `pytest_plugins` gets its fixtures. PYTEST_DONT_REWRITE
"""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read, weights
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F

EXPECTED = Path(__file__).parent / "expected"
TWO_STEPS = ["SOLVER.MAX_ITER", 2, "SOLVER.LOG_PERIOD", 1, "SOLVER.CHECKPOINT_PERIOD", 1]


def assert_percentages(metrics, expected, within):
    """`expected` and `within` are in percent, as in the docs' tables."""
    found = {name: 100 * metrics[name] for name in expected}
    assert found == pytest.approx(expected, abs=within), f"{found} is not within {within} of {expected}"


def distance(first, second):
    """Between two models' weights."""
    steps = [(second[name] - first[name]).flatten() for name in first if name.endswith("weight")]
    return torch.cat(steps).double().norm().item()


def logged_figures(run):
    """The losses, the gradient's norm and the learning rate, each named with its step."""
    events = EventAccumulator(str(run)).Reload()
    return {
        f"{tag.removeprefix('train/')} {event.step}": event.value
        for tag in events.Tags()["scalars"]
        if tag.startswith("train/") and tag != "train/loss"  # which is the sum of the others
        for event in events.Scalars(tag)
    }


def training_figures(run):
    """What a run with TWO_STEPS logged, and how far its second step moved the weights."""
    return logged_figures(run) | {"update": distance(weights(run, "model_0000001.pth"), weights(run))}


@pytest.fixture
def steady_dropout(monkeypatch):
    """Its masks differ between kinds of processor. So it only scales, which still shows where it acts and how much."""
    attention = F.scaled_dot_product_attention

    def dropout(features, p=0.5, training=True, inplace=False):
        return features * (1 - p) if training else features

    def steady_attention(*arguments, dropout_p=0.0, **options):
        return dropout(attention(*arguments, **options), dropout_p)

    monkeypatch.setattr(F, "dropout", dropout)
    monkeypatch.setattr(F, "scaled_dot_product_attention", steady_attention)


@pytest.fixture
def assert_as_expected(request, steady_dropout):
    """Compares a dict of figures with this test's entry in expected/, by default to 0.1%. See the README there."""
    file, test = EXPECTED / f"{request.path.stem}.json", request.node.name

    def compare(figures, within=1e-3):
        kept = read(file) if file.exists() else {}
        if os.environ.get("SGG_WRITE_EXPECTED"):
            kept[test] = {name: float(f"{value:.6g}") for name, value in figures.items()}
            lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(kept.items())]
            file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            pytest.skip("its expected figures were written")
        assert test in kept, f"{file.name} has no figures for this test; see the README beside it"
        differing = {
            name: (figures.get(name), kept[test].get(name))
            for name in figures | kept[test]
            if figures.get(name) != pytest.approx(kept[test].get(name), rel=within, abs=1e-7)
        }
        assert not differing, f"found, and expected: {differing}"

    return compare


@pytest.fixture(scope="session")
def fixed_hub(hub, tmp_path_factory):
    """Three of the `hub` fixture's models, with weights that do not depend on how transformers initialises them."""
    root = tmp_path_factory.mktemp("fixed_hub")
    for name in ("owlvit", "detr", "text"):
        fix_weights(shutil.copytree(hub / name, root / name))
    return root


def fix_weights(folder):
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            drawn = np.random.default_rng(zlib.crc32(name.encode())).normal(is_scale, 0.2, tensor.shape)
            tensors[name] = torch.tensor(drawn, dtype=tensor.dtype)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
