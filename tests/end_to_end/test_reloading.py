"""Loading a model again: heads that keep tensors of their own, and counts of another training set."""

import pytest
import torch
from helpers import NO_PIXELS, TASKS, TINY, launch, metrics, sgg, tiny, weights, words
from models import CPU

from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.loader import load_model
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.modeling.models.two_stage.making import recount

SGG = ["-m", "maskrcnn_benchmark"]
PLUGIN = """
from types import SimpleNamespace

import torch
from torch import nn

from maskrcnn_benchmark.extend import HEADS
from maskrcnn_benchmark.extend import HeadOutput
from maskrcnn_benchmark.extend import RelationHead


@HEADS.register("Keeper")
class Keeper(RelationHead):
    embeds_labels = refines_labels = False

    def __init__(self, spec, *, noisy: bool = False):
        super().__init__()
        count = spec.num_predicates
        self.classifier = nn.utils.parametrizations.weight_norm(nn.Linear(spec.feature_dim, count))
        self.scale = torch.linspace(1, 2, count)
        self.shifts = [torch.arange(count), {"more": torch.rand(count) if noisy else torch.ones(count)}]
        self.inner = nn.Identity()
        self.inner.factor = torch.full((count,), 3.0)
        self.hidden = SimpleNamespace(table=torch.eye(count))
        self.number = self.scale.sum().item()

    def forward(self, scene):
        features = scene.union_features
        logits = self.classifier(features) * self.scale * self.inner.factor @ self.hidden.table
        logits = logits + (self.shifts[0] + self.shifts[1]["more"]) / self.number
        return HeadOutput(logits, features, scene.objects.logits, scene.objects.labels)
"""


def with_plugin(shapes, folder, *overrides):
    (folder / "keeper.py").write_text(PLUGIN)
    plugin = ["PLUGINS", folder / "keeper.py", "RH.PREDICTOR", "Keeper"]
    return tiny(shapes, folder / "run", *NO_PIXELS, *plugin, *overrides)


def test_a_plugin_head_with_plain_tensors_tests_as_it_did_after_training(shapes, tmp_path):
    run = with_plugin(shapes, tmp_path)
    launch(*SGG, "train", *run)
    trained = metrics(tmp_path / "run")
    (tmp_path / "run/inference/test/metrics.json").unlink()
    launch(*SGG, "test", *run)
    assert metrics(tmp_path / "run") == trained


def test_a_random_tensor_that_was_not_saved_is_named(shapes, tmp_path):
    run = with_plugin(shapes, tmp_path, "RH.KEEPER.NOISY", True)
    launch(*SGG, "train", "--skip-test", *run)
    result = launch(*SGG, "test", *run, check=False)
    assert result.returncode == 1 and "`shifts.1.more`" in result.stderr and "register_buffer" in result.stderr


def test_recounting_replaces_the_counts_and_keeps_what_was_learned(shapes, tmp_path):
    model = [*NO_PIXELS, *TASKS["sgcls"], "RH.PREDICTOR", "KERNPredictor", "TEST.RELATION.SCORER.NAME", "dlfe"]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *model))
    cfg = load_config(TINY, words("DATASETS.ROOT", shapes, *model))
    stats = count_statistics(build_catalog(cfg).read("shapes/val.json"))
    loaded = load_model(cfg, read_checkpoint(tmp_path / "model_final.pth"), stats, Runtime(CPU))
    loaded.check_ready()

    recount(loaded)
    counts = stats.frequency_matrix().flatten(0, 1)
    shares = counts / counts.sum(1, keepdim=True)
    expected = {
        "fusion.frequency_bias": (shares + 0.001).log(),
        "head.prior": shares,
        "head.objects.prior": stats.co_occurrence(),
    }
    before, after = weights(tmp_path), loaded.weights()
    torch.testing.assert_close({name: after[name] for name in before if not before[name].equal(after[name])}, expected)
    with pytest.raises(InputError, match="this model has none"):  # what DLFE observed is forgotten
        loaded.check_ready()
