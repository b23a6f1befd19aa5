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
    """Computes the change of a node or an edge, from its message and its state."""

    def __init__(self, width: int):
        super().__init__()
        self.of_message = nn.Linear(width, width)
        self.of_state = nn.Linear(width, width)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        return self.of_message(message.relu()) + self.of_state(state.relu())


class BipartiteStep(nn.Module):
    """Updates each edge from its two nodes, and each node from its edges. Both updates read the old state.

    A last step whose nodes nobody reads need not update them.
    """

    def __init__(self, width: int, updates_nodes: bool):
        super().__init__()
        self.updates_nodes = updates_nodes
        self.from_subject = Gate(width)
        self.from_object = Gate(width)
        self.edge_update = Update(width)
        if updates_nodes:
            self.to_subject = Gate(width)
            self.to_object = Gate(width)
            self.node_update = Update(width)

    def forward(
        self, nodes: Tensor, edges: Tensor, pairs: Pairs, sent: Tensor, updated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new [N, width] nodes and [P, width] edges.

        `sent` [P, 1] scales what a pair sends, and 0 leaves it out of the average. `updated` [P, 1] masks its update.
        """
        subjects = pairs.of_subject(nodes)
        objects = pairs.of_object(nodes)
        to_edges = (self.from_subject.message(edges, subjects) + self.from_object.message(edges, objects)) / 2
        new_edges = edges + updated * self.edge_update(to_edges, edges)
        if not self.updates_nodes:
            return nodes, new_edges

        as_subject = _mean_incoming(self.to_subject.message(subjects, edges), sent, pairs.subjects, len(nodes))
        as_object = _mean_incoming(self.to_object.message(objects, edges), sent, pairs.objects, len(nodes))
        new_nodes = nodes + self.node_update((as_subject + as_object) / 2, nodes)
        return new_nodes, new_edges


def _mean_incoming(messages: Tensor, sent: Tensor, receivers: Tensor, num_nodes: int) -> Tensor:
    """[N, width] the mean of the [P, width] messages that are sent to each node; zeros if there are none."""
    totals = group_sum(messages * sent, receivers, num_nodes)
    num_senders = group_sum(sent > 0, receivers, num_nodes)
    return totals / num_senders.clamp(min=1)
