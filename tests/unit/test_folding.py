import pytest
import torch
from torch import nn

from maskrcnn_benchmark.modeling.perception.backbones.folding import folded_copy


class Body(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.wiring = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), wiring
        self.norm.running_mean += 0.5
        self.norm.running_var *= 4

    def forward(self, images):
        return [self.wiring(self.conv(images), self.norm)]


@pytest.mark.parametrize(
    ("wiring", "is_folded"),
    [
        (lambda maps, norm: norm(maps).relu_(), True),
        (lambda maps, norm: norm(maps) + maps, False),
        (lambda maps, norm: norm(maps.relu_()), False),
        (lambda maps, norm: norm(norm(maps)), False),
    ],
    ids=["plain", "shortcut", "changed_in_place", "used_twice"],
)
def test_only_what_changes_no_result_is_folded(wiring, is_folded):
    body, images = Body(wiring).eval(), torch.randn(1, 3, 8, 8)
    with torch.inference_mode():
        folded = folded_copy(body, torch.float32)
        torch.testing.assert_close(folded(images), body(images))
    assert isinstance(folded.norm, nn.Identity) == is_folded
    assert isinstance(body.norm, nn.BatchNorm2d)
