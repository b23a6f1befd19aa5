"""Linear maps with the initialisations and shortcuts that the heads share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.structures.objects import Pairs


def xavier_linear(width_in: int, width_out: int, bias: bool = True) -> nn.Linear:
    """A linear layer with Xavier-normal weights and a bias of zero."""
    layer = nn.Linear(width_in, width_out, bias)
    nn.init.xavier_normal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def kaiming_linear(width_in: int, width_out: int) -> nn.Linear:
    """A linear layer with uniform weights of variance 1 / width_in, and a bias of zero."""
    layer = nn.Linear(width_in, width_out)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer


def two_layers(width_in: int, hidden: int, width_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width_in, hidden), nn.ReLU(), nn.Linear(hidden, width_out))


def widening(width_in: int, width_out: int) -> nn.Module:
    """A map from one width to another, or nothing if they are the same."""
    return nn.Identity() if width_in == width_out else xavier_linear(width_in, width_out)


def role_projection(width: int) -> nn.Linear:
    """A linear layer from an object's context to its two roles: the subject half, then the object half."""
    layer = nn.Linear(width, 2 * width)
    nn.init.normal_(layer.weight, std=10 / width**0.5)
    nn.init.zeros_(layer.bias)
    return layer


def joined_roles(roles: Tensor, pairs: Pairs) -> Tensor:
    """[N, 2 * width] to [P, 2 * width]: the subject's first half, and the object's second."""
    as_subject, as_object = roles.chunk(2, dim=1)
    return torch.cat([pairs.of_subject(as_subject), pairs.of_object(as_object)], 1)


class PairLinear(nn.Linear):
    """A linear map of [subject; object], computed once per object instead of once per pair."""

    def __init__(self, width_each: int, width_out: int):
        super().__init__(2 * width_each, width_out)
        nn.init.xavier_normal_(self.weight)
        nn.init.zeros_(self.bias)

    def of_pairs(self, as_subject: Tensor, as_object: Tensor, pairs: Pairs) -> Tensor:
        """[P, width_out], from each object's [N, width_each] feature as a subject and as an object."""
        subject_weight, object_weight = self.weight.chunk(2, dim=1)
        from_subjects = pairs.of_subject(F.linear(as_subject, subject_weight, self.bias))
        return from_subjects.add_(pairs.of_object(F.linear(as_object, object_weight)))

    def of_roles(self, roles: Tensor, pairs: Pairs) -> Tensor:
        """As `of_pairs`, from [N, 2 * width_each] roles: the subject half, then the object half."""
        as_subject, as_object = roles.chunk(2, dim=1)
        return self.of_pairs(as_subject, as_object, pairs)


def idle(module: nn.Module) -> Tensor | int:
    """A zero that depends on every trainable parameter. Added to a loss, it gives each a gradient."""
    return sum(parameter.flatten()[:1].sum() * 0 for parameter in module.parameters() if parameter.requires_grad)
