"""What a perception's features must be, whatever precision they were kept in."""

import pytest
import torch
from helpers import DETECTIONS, photos, sgg, weights

from maskrcnn_benchmark.extend import Pyramid

pytestmark = pytest.mark.xdist_group("hub")


@pytest.mark.parametrize("objects", [[], DETECTIONS, ["RH.USE_GT_BOX", True]], ids=["detected", "listed", "annotated"])
def test_cached_features_train_in_bfloat16(shapes, hub, tmp_path, objects):
    """They are stored in float16, which a CPU's autocast to bfloat16 refuses to join."""
    settings = [
        *("DTYPE", "bfloat16", "MODEL.HUB_DETECTOR.TOKENS", True, *objects),
        *("MODEL.BACKBONE.CONV_BODY", f"timm/{hub}/vit", "MODEL.BACKBONE.IMAGE_SIZE", 64),
        *("MODEL.FEATURE_CACHE.DIR", tmp_path / "cache", "MODEL.FEATURE_CACHE.LIMIT_GB", 1),
    ]
    for run in ("cold", "warm"):
        sgg("train", *photos(shapes, hub, tmp_path / run, *settings))
        assert any((tmp_path / "cache").iterdir())
    cold, warm = weights(tmp_path / "cold"), weights(tmp_path / "warm")
    assert cold["head.of_features.weight"].any()  # it starts at zero
    torch.testing.assert_close(cold, warm, atol=0, rtol=0)


def test_a_plug_ins_float16_maps_are_pooled_in_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        maps = Pyramid([[torch.full((4, 4, 1), value, dtype=torch.float16)] for value in (2, 3)], [1.0])
        pooled = maps.pool(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([1]), resolution=1, samples=1)
    assert pooled.item() == 3
