"""CogTree (Yu et al., Cognition Tree Loss for Unbiased Scene Graph Generation, IJCAI 2021).

Predicates that a biased model takes for the same one, their concept, form a family. The loss asks which family, then
whether it is the concept itself, then which of the others. The tree has no background, so within it predicates are
numbered from 0 to R - 2.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.grouped import group_log_softmax, group_sum
from maskrcnn_benchmark.common.registry import NonNegative
from maskrcnn_benchmark.debias.losses.base import LOSSES, Beta, ClassWeighted, class_balanced_weights
from maskrcnn_benchmark.debias.staged.base import Workshop
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150

# The authors' families. Every other predicate belongs to "on".
_VG150_FAMILIES = {
    "near": ("against", "along", "at", "behind", "between", "in front of", "playing", "under"),
    "has": ("covered in", "flying in", "for", "made of", "says", "with"),
    "holding": ("carrying", "using", "watching"),
    "wearing": ("wears",),
}


def induce_concepts(confusion: np.ndarray) -> np.ndarray:
    """[R - 1] the concept of each foreground predicate, from [R - 1, R - 1] counts of true against predicted ones.

    A concept is the most frequent prediction for itself, and for another predicate too. Each of the rest joins the
    concept that is most often predicted for it.
    """
    predicates = np.arange(len(confusion))
    top_prediction = confusion.argmax(1)
    occurs = confusion.any(1)
    recognised = predicates[occurs & (top_prediction == predicates)]
    attracting = top_prediction[occurs & (top_prediction != predicates)]
    concepts = np.intersect1d(recognised, attracting)

    times_predicted = confusion.sum(0)
    if len(concepts):
        # The most predicted comes first, and so wins a tie below.
        concepts = concepts[np.argsort(-times_predicted[concepts], kind="stable")]
    else:
        concepts = np.array([times_predicted.argmax()])
    likeliest_concept = concepts[confusion[:, concepts].argmax(1)]
    return np.where(np.isin(predicates, concepts), predicates, likeliest_concept)


def _vg150_concepts(names: Sequence[str]) -> list[int]:
    """The concept of each foreground predicate in the authors' tree."""
    has_all_concepts = {"on", *_VG150_FAMILIES} <= set(names)
    if not has_all_concepts or not set(names) <= set(VG150.predicates):
        raise InputError("COGTREE.TREE vg150 is for VG150's predicates; use induced for any others")
    concept_of = {}
    for concept, members in _VG150_FAMILIES.items():
        for name in (concept, *members):
            concept_of[name] = concept
    return [names.index(concept_of.get(name, "on")) for name in names]


@dataclass(frozen=True)
class _Node:
    """A node of the tree. A leaf is a predicate."""

    leaves: np.ndarray  # [R - 1] 1 for each predicate below
    mix: np.ndarray  # [R - 1] their shares if every level is a plain mean of its children
    children: tuple["_Node", ...] = ()

    @classmethod
    def over(cls, children: list["_Node"]) -> "_Node":
        """The parent of these nodes. An only child needs none, and stands for it."""
        if len(children) == 1:
            return children[0]
        leaves = np.sum([child.leaves for child in children], 0)
        mix = np.mean([child.mix for child in children], 0)
        return cls(leaves, mix, tuple(children))

    @property
    def height(self) -> int:
        """The number of levels from here down; 1 for a leaf."""
        return 1 + max((child.height for child in self.children), default=0)

    def inner_nodes(self) -> list["_Node"]:
        """The nodes from here down that have children, each before those below it."""
        if not self.children:
            return []
        nodes = [self]
        for child in self.children:
            nodes += child.inner_nodes()
        return nodes


def _tree(concepts: np.ndarray) -> _Node:
    """Build the root over the families. A family is over its concept's leaf and a group of its other members."""
    leaves = [_Node(one_hot, one_hot) for one_hot in np.eye(len(concepts))]
    families = []
    for concept in np.unique(concepts):
        others = [leaves[member] for member in np.flatnonzero(concepts == concept) if member != concept]
        children = [leaves[concept]]
        if others:
            children.append(_Node.over(others))
        families.append(_Node.over(children))
    root = _Node.over(families)
    if not root.children:  # there is only one predicate, and the loss still needs an inner node
        return _Node(root.leaves, root.mix, (root,))
    return root


@LOSSES.register("cogtree", title="CogTree", keys={"lam": "LAMBDA"})
class CogTree(ClassWeighted):
    """The class-balanced loss, plus a cross-entropy at each node on the tree's path to the true predicate.

    The tree groups the predicates that a biased model confuses with each other.

    Args:
        tree: `induced` builds the tree from the confusions of a first model, which the run trains. It works for any
            predicates. `vg150` is the authors' tree for VG150's predicates.
        form: `code` follows the authors' code, which gave the published figures. `paper` follows their formula.
        lam: A factor on the tree's loss.
        beta: The beta of the class-balanced weights, which both terms use.

    Details:
        - With `FORM code`, the tree's term and its gradient match the authors' code to 2e-5.
    """

    concepts: Tensor  # [R - 1] the concept of each predicate, from which the rest follows
    # The tree as tables. "nodes" counts its inner nodes, the root first, and K counts all their children.
    below: Tensor  # [K, R - 1] 1 for the predicates under each child
    averages: Tensor  # [K, R - 1] from the predicates' logits or weights to a child's
    parents: Tensor  # [K] the inner node above each child
    heights: Tensor  # [nodes]
    alike: Tensor  # [nodes, nodes] 1 where two nodes have as many children

    def __init__(
        self,
        stats: DatasetStats,
        *,
        tree: Literal["induced", "vg150"] = "induced",
        form: Literal["code", "paper"] = "code",
        lam: NonNegative = 1.0,
        beta: Beta = 0.999,
    ):
        super().__init__(class_balanced_weights(stats, beta))
        self.form = form
        self.lam = lam
        names = stats.vocabulary.predicates
        # An induced tree is flat until `prepare` or a checkpoint gives the concepts.
        concepts = _vg150_concepts(names) if tree == "vg150" else list(range(len(names)))
        self.register_buffer("concepts", torch.tensor(concepts))
        self.register_load_state_dict_post_hook(CogTree._lay_out)
        self._lay_out()

    @classmethod
    def needs_first_model(cls, options: Mapping[str, Any]) -> bool:
        return options["tree"] == "induced"

    def prepare(self, workshop: Workshop) -> None:
        self.concepts.copy_(torch.from_numpy(induce_concepts(workshop.confusion()[1:, 1:])))
        self._lay_out()

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        with torch.autocast(self.below.device.type, enabled=False):
            tree_loss = self.tree_loss(output.predicate_logits, targets.predicates)
        return super().forward(output, targets) + self.lam * tree_loss

    def tree_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The tree's term, from [P, R] logits. It reads neither the unrelated pairs nor the background's logit."""
        num_nodes = len(self.heights)
        # 1 where a child is on the path to a pair's predicate. The padding gives the background no path.
        on_path = F.pad(self.below, (1, 0)).index_select(1, labels)  # [K, P]

        # At each inner node on that path, a cross-entropy over the node's children.
        child_logits = self.averages @ logits[:, 1:].T  # [K, P]
        errors = -group_log_softmax(child_logits, self.parents, num_nodes) * on_path
        child_weights = self.averages @ (self.weights / self.weights.mean())[1:]  # [K]

        # Count over all processes. One more entry counts the pairs in the same exchange.
        totals = global_sum(F.pad(on_path.sum(1), (0, 1), value=len(labels)))
        child_visits, num_pairs = totals[:-1], totals[-1]
        node_visits = group_sum(child_visits, self.parents, num_nodes)
        num_related = node_visits[0].clamp(min=1)  # all pass the root

        # Either form ends in a mean over all pairs, as the trainer expects, which `num_pairs` turns into a sum.
        if self.form == "paper":
            path_lengths = on_path.sum(0).clamp(min=1)
            path_means = child_weights @ errors / path_lengths  # [P]
            return path_means.mean() * num_pairs / num_related

        # In the authors' code, a node's loss is the weighted mean over the pairs that visit it. It counts more the
        # higher the node is, and the more visits the visited nodes with as many children get on average.
        is_visited = node_visits > 0
        mean_visits = self.alike @ node_visits / (self.alike @ is_visited.float()).clamp(min=1)
        share = mean_visits / (num_related * num_nodes / 2)
        total_weight = group_sum(child_weights * child_visits, self.parents, num_nodes)
        node_factors = (1 + self.heights / 10) * share * is_visited / total_weight.clamp(min=1e-20)
        pair_losses = (node_factors[self.parents] * child_weights) @ errors  # [P]
        return pair_losses.mean() * num_pairs

    def _lay_out(self, *_: Any) -> None:
        """Derive the tree's tables from `concepts`. It also runs after a checkpoint is loaded."""
        nodes = _tree(self.concepts.cpu().numpy()).inner_nodes()
        children = [child for node in nodes for child in node.children]
        num_children = np.array([len(node.children) for node in nodes])
        below = np.array([child.leaves for child in children])
        if self.form == "code":  # a flat mean over all predicates below
            averages = below / below.sum(1, keepdims=True)
        else:  # a mean of the children's means
            averages = np.array([child.mix for child in children])

        tables = {
            "below": below.astype(np.float32),
            "averages": averages.astype(np.float32),
            "heights": np.array([node.height for node in nodes], np.float32),
            "alike": (num_children[:, None] == num_children).astype(np.float32),
            "parents": np.repeat(np.arange(len(nodes)), num_children),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table).to(self.concepts.device), persistent=False)
