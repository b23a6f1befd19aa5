"""The pair feature of MOTIFS and its descendants."""

from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene


class PairProduct(nn.Module):
    """A linear map of the subject's and the object's role, times the pair's union feature if `use_vision`."""

    def __init__(self, spec: HeadSpec, use_vision: bool = True):
        super().__init__()
        self.joint = PairLinear(spec.hidden_dim, spec.pooling_dim)
        self.widen: nn.Module | None = None
        if use_vision:
            same_width = spec.pooling_dim == spec.feature_dim
            self.widen = nn.Identity() if same_width else xavier_linear(spec.feature_dim, spec.pooling_dim)

    def forward(self, roles: Tensor, scene: Scene) -> Tensor:
        """[N, 2 * hidden] roles to [P, pooling_dim] pair features."""
        if self.widen is None:
            return self.joint.of_roles(roles, scene.pairs)
        unions = self.widen(scene.union_features)
        joint = self.joint.of_roles(roles, scene.pairs)
        if self.training:
            return joint * unions
        return joint.mul_(unions)  # in place, since a test takes all pairs
