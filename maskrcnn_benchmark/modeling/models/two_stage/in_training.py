"""The model as a loss sees it: something to ask for widths, to run again, and to copy as a teacher."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import nn

from maskrcnn_benchmark.common.distributed import copy_from_first_process
from maskrcnn_benchmark.debias.losses.base import Classifier, Edit
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm
from maskrcnn_benchmark.modeling.relation.model import ModelInput, RelationModel
from maskrcnn_benchmark.structures.objects import Pairs
from maskrcnn_benchmark.structures.outputs import RelationOutput


class Student:
    """A ModelInTraining. It is no nn.Module, so a loss that keeps it does not come to own the model's weights."""

    def __init__(self, model: RelationModel, num_steps: int, find_pair_dim: Callable[[], int]):
        self.module = model
        self.head: nn.Module = model.head
        self.classifier: Classifier | None = model.loss_classifier
        self.num_steps = num_steps
        self._find_pair_dim = find_pair_dim

    @cached_property
    def pair_dim(self) -> int:
        return self._find_pair_dim()

    def new_teacher(self) -> "Teacher":
        return Teacher(self)

    def __call__(
        self,
        output: RelationOutput,
        *,
        pairs: Pairs | None = None,
        edit_objects: Edit | None = None,
        edit_unions: Edit | None = None,
    ) -> RelationOutput:
        inputs = replace(_input_of(output, pairs), edit_objects=edit_objects, edit_unions=edit_unions)
        return self.module(inputs).relations


class Teacher(nn.Module):
    """A copy of the model that no gradient trains. It runs as in a test, without dropout and blind to the targets.

    As an attribute of a loss, it is saved for resuming, and is neither tested nor exported.
    """

    def __init__(self, model: Student):
        super().__init__()
        self._student = model
        self.copy = deepcopy(model.module).requires_grad_(False).eval()
        self.copy.head.uses_test_options = False  # a run's record does not have them

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, output: RelationOutput, *, pairs: Pairs | None = None) -> RelationOutput:
        """Its own output for the objects of `output`, and for its pairs unless others are given."""
        inputs = _input_of(output, pairs)
        objects = replace(inputs.percept.objects, targets=None, draws=None)
        bare_pairs = Pairs(inputs.pairs.segments, inputs.pairs.subjects, inputs.pairs.objects)
        return self.copy(ModelInput(replace(inputs.percept, objects=objects), bare_pairs)).relations

    @torch.no_grad()
    def follow(self, decay: float) -> None:
        """Make each weight `decay` times itself plus the rest of the model's. Buffers are copied."""
        student = self._student.module
        torch._foreach_lerp_(list(self.copy.parameters()), list(student.parameters()), 1 - decay)
        for ours, theirs in zip(self.copy.buffers(), student.buffers(), strict=True):
            ours.copy_(theirs)
        # These statistics differ between processes, and only the first one's teacher is saved.
        for module in self.copy.modules():
            if isinstance(module, LocalBatchNorm):
                copy_from_first_process(module.buffers())


def _input_of(output: RelationOutput, pairs: Pairs | None) -> ModelInput:
    """The input that gave `output`, without any features that were computed from it."""
    inputs = output.model_input
    assert isinstance(inputs, ModelInput)
    percept = replace(inputs.percept, object_features=None)
    return replace(inputs, percept=percept, pairs=output.pairs if pairs is None else pairs)
