"""The LSTM has a backward pass of its own, which must be the derivative of its forward pass."""

import pytest
import torch

from maskrcnn_benchmark.modeling.heads.shared.highway_lstm import Cell, Feedback, Levels, highway_lstm, spans_of

WIDTH = 3
# Two roots. Nodes 2 and 3 are the children of 0, node 4 is the right child of 1, and 5 the left child of 3.
SPANS = spans_of([2, 3, 1])
PARENTS = torch.tensor([[6], [6], [0], [0], [1], [3]])
CHILDREN = torch.tensor([[2, 3], [6, 4], [6, 6], [5, 6], [6, 6], [6, 6]])


def numbers(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_from_the_leaves():
    torch.manual_seed(0)
    cell = Cell(write=0, output=1, forget=(2, 3), candidate=4, mix=5, carried=6)

    def hidden(inputs, weight):
        return highway_lstm(cell, Levels(SPANS[::-1], CHILDREN), inputs, weight)[0]

    assert torch.autograd.gradcheck(hidden, (numbers(6, 7 * WIDTH), numbers(6 * WIDTH, 2 * WIDTH)))


@pytest.mark.parametrize("with_dropout", [False, True])
def test_from_the_roots_with_labels_fed_back(with_dropout):
    torch.manual_seed(0)
    cell = Cell(write=0, forget=(1,), candidate=2, output=3, mix=4, carried=5)
    classifier = torch.nn.Linear(WIDTH, 4).double()
    mask = 2.0 * torch.randint(2, (6, WIDTH), dtype=torch.float64) if with_dropout else None

    def hidden(inputs, weight, table):
        feedback = Feedback(table, classifier, lambda logits, span: logits.argmax(1))
        return highway_lstm(cell, Levels(SPANS, PARENTS), inputs, weight, mask, feedback)[0]

    assert torch.autograd.gradcheck(hidden, (numbers(6, 6 * WIDTH), numbers(5 * WIDTH, WIDTH), numbers(5, 6 * WIDTH)))
