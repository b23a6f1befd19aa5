"""The small trained part of a Hub detector: corrections to its candidates' logits and boxes. Ours.

It starts with the detector's own labels and boxes. What it learns of objects, of boxes and from the vectors of names
holds for any class. Only `class_rows` belongs to the trained ones, and a new name has zeros there.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates

_HIDDEN_DIM = 64
_CODE_DIM = 32  # of what a candidate and a class are compared by
_LAYOUT_DIM = 10
_RIVALRY = 0.5  # how much of its log share among the classes a logit gains, at the start
# These multiply tensors that start at zero, and so set how fast each learns. They were chosen on validation.
_CODE_GAIN, _OFFSET_GAIN, _MIX_GAIN, _BOX_GAIN = 3.0, 3.0, 10.0, 0.2


class Top(nn.Module):
    trunk_mark: Tensor  # tells the detector's weights from any others

    def __init__(self, token_width: int, query_width: int, num_classes: int, trunk_mark: int):
        """A closed detector has no queries, and so a `query_width` of 0."""
        super().__init__()
        self.register_buffer("trunk_mark", torch.tensor(trunk_mark))
        self.of_token = nn.Linear(token_width, 2 * _HIDDEN_DIM + _CODE_DIM)
        self.of_layout = nn.Linear(_LAYOUT_DIM, 2 * _HIDDEN_DIM + _CODE_DIM, bias=False)
        self.objectness = nn.Parameter(torch.zeros(_HIDDEN_DIM))
        self.box_shift = nn.Parameter(torch.zeros(4, _HIDDEN_DIM))
        # A class's code and its offset: a part that follows from its name, and a part of its own.
        self.of_query = nn.Parameter(torch.zeros(_CODE_DIM + 1, query_width))
        self.class_rows = nn.Parameter(torch.zeros(num_classes, _CODE_DIM + 1))
        self.mix = nn.Parameter(torch.zeros(4))

    @staticmethod
    def widths_in(weights: Mapping[str, Tensor], prefix: str) -> tuple[int, int]:
        """The widths of a token and of a query, from a top's saved tensors."""
        return weights[f"{prefix}of_token.weight"].shape[1], weights[f"{prefix}of_query"].shape[1]

    @torch.no_grad()
    def add_prior(self, offsets: Tensor) -> None:
        """Raise each class's logit by its [C - 1] offset."""
        self.class_rows[:, -1] += offsets / (_CODE_GAIN * _OFFSET_GAIN)

    @torch.no_grad()
    def raise_level(self, offset: float) -> None:
        """Raise the logits of all classes, those of new names too."""
        self.mix[-1] += offset / _MIX_GAIN

    def forward(self, candidates: Candidates, queries: Tensor) -> Candidates:
        """A batch of candidates, corrected. `queries` is [C - 1, query_width]."""
        with torch.autocast(queries.device.type, enabled=False):
            boxes, logits = candidates.boxes.clamp(0, 1), candidates.logits
            tokens = F.layer_norm(candidates.tokens.float(), candidates.tokens.shape[2:])
            hidden = self.of_token(tokens) + self.of_layout(_layout(boxes, logits).detach())
            for_objectness, for_box, codes = hidden.split([_HIDDEN_DIM, _HIDDEN_DIM, _CODE_DIM], 2)

            classes = _CODE_GAIN * (self.class_rows + queries @ self.of_query.T)  # [C - 1, code + 1]
            sharpness, lead, rivalry, level = _MIX_GAIN * self.mix
            behind_best = logits - logits.amax(1, keepdim=True)  # the image's best candidate for the class
            logits = logits + sharpness * logits + lead * behind_best
            logits = logits + F.linear(codes, classes[:, :-1], _OFFSET_GAIN * classes[:, -1])
            # Classes compete: "person" is likelier in a list of names that lacks "man" and "woman".
            logits = logits + (_RIVALRY + rivalry) * logits.log_softmax(2)
            logits = logits + level + (F.gelu(for_objectness) @ self.objectness)[..., None]

            sides = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
            boxes = boxes + _BOX_GAIN * sides * F.linear(F.gelu(for_box), self.box_shift)
        return Candidates(boxes, logits, candidates.tokens)


def _layout(boxes: Tensor, logits: Tensor) -> Tensor:
    """[B, K, 10] each box's corners and sides, and its best logit, alone and against the image's. All are near ±1."""
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
    best = logits.amax(2, keepdim=True)
    behind = best - best.amax(1, keepdim=True)
    return torch.cat([2 * boxes - 1, 2 * sides - 1, sides.log() / 2 + 1, best / 2 + 2, behind / 2 + 1], 2)
