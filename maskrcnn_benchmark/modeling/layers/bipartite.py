"""One step of gated message passing between objects and pairs (Li et al., MSDN, 2017; BGNN, 2021)."""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.structures.objects import Pairs


class Gate(nn.Sequential):
    """Scales a source's features by one number, judged from the target and the source."""

    def __init__(self, width: int):
        super().__init__(nn.LayerNorm(2 * width), nn.ReLU(), nn.Linear(2 * width, 128), nn.Sigmoid())

    def message(self, target: Tensor, source: Tensor) -> Tensor:
        return source * self(torch.cat([target, source], 1)).mean(1, keepdim=True)


class Update(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.of_message, self.of_state = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        return self.of_message(message.relu()) + self.of_state(state.relu())


class BipartiteStep(nn.Module):
    def __init__(self, width: int, updates_nodes: bool):
        """A last step whose nodes nobody reads need not update them."""
        super().__init__()
        self.from_subject, self.from_object, self.edge_update = Gate(width), Gate(width), Update(width)
        self.updates_nodes = updates_nodes
        if updates_nodes:
            self.to_subject, self.to_object, self.node_update = Gate(width), Gate(width), Update(width)

    def forward(
        self, nodes: Tensor, edges: Tensor, pairs: Pairs, sent: Tensor, updated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Both updates read the old state.

        `sent` [P, 1] scales what a pair sends, and 0 leaves it out of the average. `updated` [P, 1] masks its update.
        """
        subjects, objects = pairs.of_subject(nodes), pairs.of_object(nodes)
        to_edges = (self.from_subject.message(edges, subjects) + self.from_object.message(edges, objects)) / 2
        new_edges = edges + updated * self.edge_update(to_edges, edges)
        if not self.updates_nodes:
            return nodes, new_edges
        as_subject = _mean_incoming(self.to_subject.message(subjects, edges), sent, pairs.subjects, len(nodes))
        as_object = _mean_incoming(self.to_object.message(objects, edges), sent, pairs.objects, len(nodes))
        return nodes + self.node_update((as_subject + as_object) / 2, nodes), new_edges


def _mean_incoming(messages: Tensor, sent: Tensor, receivers: Tensor, num_nodes: int) -> Tensor:
    return group_sum(messages * sent, receivers, num_nodes) / group_sum(sent > 0, receivers, num_nodes).clamp(min=1)
