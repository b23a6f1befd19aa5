"""CogTree (Yu et al., Cognition Tree Loss for Unbiased Scene Graph Generation, IJCAI 2021).

Predicates that a biased model takes for the same one, their concept, form a family. The loss asks which family, then
whether it is the concept itself, then which of the others.
"""

from collections.abc import Mapping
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
from maskrcnn_benchmark.debias.staged.base import Workshop, confusion_of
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
    """[F] the concept of each foreground predicate, from [F, F] counts of true against predicted ones.

    A concept is its own most frequent prediction, and another's too. The rest join the concept most often predicted.
    """
    own, top, seen = np.arange(len(confusion)), confusion.argmax(1), confusion.any(1)
    concepts = np.intersect1d(own[seen & (top == own)], top[seen & (top != own)])
    popularity = confusion.sum(0)
    concepts = (
        concepts[np.argsort(-popularity[concepts], kind="stable")] if len(concepts) else popularity.argmax()[None]
    )
    return np.where(np.isin(own, concepts), own, concepts[confusion[:, concepts].argmax(1)])


@dataclass(frozen=True)
class _Node:
    leaves: np.ndarray  # [F] 1 for each predicate below
    mix: np.ndarray  # [F] their shares if every level is a plain mean of its children
    children: tuple["_Node", ...] = ()

    @classmethod
    def over(cls, children: list["_Node"]) -> "_Node":
        if len(children) == 1:
            return children[0]
        return cls(np.sum([c.leaves for c in children], 0), np.mean([c.mix for c in children], 0), tuple(children))

    @property
    def height(self) -> int:
        return 1 + max((child.height for child in self.children), default=0)

    def inner_nodes(self) -> list["_Node"]:
        return [self, *(node for child in self.children for node in child.inner_nodes())] if self.children else []


def _tree(concepts: np.ndarray) -> _Node:
    leaves, families = [_Node(row, row) for row in np.eye(len(concepts))], []
    for concept in np.unique(concepts):
        others = [leaves[member] for member in np.flatnonzero(concepts == concept) if member != concept]
        families.append(_Node.over([leaves[concept], *([_Node.over(others)] if others else [])]))
    root = _Node.over(families)
    return root if root.children else _Node(root.leaves, root.mix, (root,))


@LOSSES.register("cogtree", title="CogTree", keys={"lam": "LAMBDA"})
class CogTree(ClassWeighted):
    """Class-balanced loss plus `lam` x the tree's. An `induced` tree needs a first model, which the run trains.

    `form` chooses between the authors' code, which gave the published figures, and their paper's formula.
    """

    concepts: Tensor  # [F]
    # The tree has T inner nodes, which have K children in all.
    below: Tensor  # [K, F] the predicates under each child
    averages: Tensor  # [K, F] from the predicates' logits or weights to a child's
    parents: Tensor  # [K]
    heights: Tensor  # [T]
    alike: Tensor  # [T, T] whether two nodes have as many children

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
        self.form, self.lam = form, lam
        names = stats.vocabulary.predicates
        concepts = list(range(len(names)))
        if tree == "vg150":
            if not {"on", *_VG150_FAMILIES} <= set(names) <= set(VG150.predicates):
                raise InputError("COGTREE.TREE vg150 is for VG150's predicates; use induced for any others")
            family = {name: concept for concept, others in _VG150_FAMILIES.items() for name in (concept, *others)}
            concepts = [names.index(family.get(name, "on")) for name in names]
        self.register_buffer("concepts", torch.tensor(concepts))
        self.register_load_state_dict_post_hook(CogTree._lay_out)
        self._lay_out()

    @classmethod
    def needs_first_model(cls, options: Mapping[str, Any]) -> bool:
        return options["tree"] == "induced"

    def prepare(self, workshop: Workshop) -> None:
        self.induce_tree(confusion_of(workshop.first_model(), workshop.split))

    def induce_tree(self, confusion: np.ndarray) -> None:
        """`confusion` is [R, R]: how often a first model takes each true predicate, by row, for each other one."""
        self.concepts.copy_(torch.from_numpy(induce_concepts(confusion[1:, 1:])))
        self._lay_out()

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        with torch.autocast(self.below.device.type, enabled=False):
            of_tree = self.tree_loss(output.predicate_logits, targets.predicates)
        return super().forward(output, targets) + self.lam * of_tree

    def tree_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """It reads neither the unrelated pairs nor the background's logit."""
        num_nodes = len(self.heights)
        on_path = F.pad(self.below, (1, 0)).index_select(1, labels)  # [K, P]
        errors = -group_log_softmax(self.averages @ logits[:, 1:].T, self.parents, num_nodes) * on_path
        weights = self.averages @ (self.weights / self.weights.mean())[1:]  # [K]
        totals = global_sum(F.pad(on_path, (0, 0, 0, 1), value=1).sum(1))
        passages, num_pairs = totals[:-1], totals[-1]
        visits = group_sum(passages, self.parents, num_nodes)
        num_related = visits[0].clamp(min=1)  # all pass the root
        if self.form == "paper":
            return (weights @ errors / on_path.sum(0).clamp(min=1)).mean() * num_pairs / num_related
        share = self.alike @ visits / (self.alike @ (visits > 0).float()).clamp(min=1) / (num_related * num_nodes / 2)
        total_weight = group_sum(weights * passages, self.parents, num_nodes)
        factors = (1 + self.heights / 10) * share * (visits > 0) / total_weight.clamp(min=1e-20)
        return ((factors[self.parents] * weights) @ errors).mean() * num_pairs

    def _lay_out(self, *_: Any) -> None:
        nodes = _tree(self.concepts.cpu().numpy()).inner_nodes()
        children, sizes = [c for node in nodes for c in node.children], np.array([len(n.children) for n in nodes])
        below = np.array([child.leaves for child in children])
        tables = {
            "below": below,
            "averages": below / below.sum(1, keepdims=True) if self.form == "code" else [c.mix for c in children],
            "heights": [node.height for node in nodes],
            "alike": sizes[:, None] == sizes,
        }
        arrays = {name: np.array(table, np.float32) for name, table in tables.items()}
        for name, array in (arrays | {"parents": np.repeat(np.arange(len(nodes)), sizes)}).items():
            self.register_buffer(name, torch.from_numpy(array).to(self.concepts.device), persistent=False)
