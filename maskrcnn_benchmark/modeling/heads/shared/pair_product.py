"""The pair feature of MOTIFS and its descendants."""

from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene


class PairProduct(nn.Module):
    """Lin[subject role; object role], times the union feature."""

    def __init__(self, spec: HeadSpec, use_vision: bool = True):
        super().__init__()
        self.joint = PairLinear(spec.hidden_dim, spec.pooling_dim)
        self.widen: nn.Module | None = None
        if use_vision:
            same = spec.pooling_dim == spec.feature_dim
            self.widen = nn.Identity() if same else xavier_linear(spec.feature_dim, spec.pooling_dim)

    def forward(self, roles: Tensor, scene: Scene) -> Tensor:
        """[N, 2 H] to [P, pooling_dim]."""
        unions = None if self.widen is None else self.widen(scene.union_features)
        joint = self.joint.of_roles(roles, scene.pairs)
        if unions is None:
            return joint
        return joint * unions if self.training else joint.mul_(unions)
