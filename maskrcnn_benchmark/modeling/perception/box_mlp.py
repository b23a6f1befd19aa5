"""The network that turns a pooled box into a feature."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid


@dataclass(frozen=True)
class Pooling:
    """RoIAlign's grid."""

    resolution: int
    samples: int  # along each side of a bin


class BoxMLP(nn.Module):
    """Faster R-CNN's fc6 and fc7. Relation models train copies of the detector's."""

    def __init__(self, channels: int, pooling: Pooling, width: int):
        super().__init__()
        self.pooling = pooling
        self.fc6 = nn.Linear(channels * pooling.resolution**2, width)
        self.fc7 = nn.Linear(width, width)
        for layer in (self.fc6, self.fc7):
            nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)

    def pool(self, maps: Pyramid, boxes: Tensor, images: Tensor) -> Tensor:
        """[K, 4] boxes and their [K] images to [K, channels, resolution, resolution]."""
        return maps.pool(boxes, images, self.pooling.resolution, self.pooling.samples)

    def forward(self, pooled: Tensor) -> Tensor:
        """[K, channels, resolution, resolution] to [K, width]."""
        hidden = F.relu(self.fc6(pooled.flatten(1)), inplace=True)
        return F.relu(self.fc7(hidden), inplace=True)
