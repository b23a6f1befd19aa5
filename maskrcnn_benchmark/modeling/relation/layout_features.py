"""Object and union features from labels and box geometry alone."""

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.structures.objects import Objects, Pairs


def expected_embedding(logits: Tensor, table: nn.Embedding) -> Tensor:
    """[N, E] the mean embedding under each object's label distribution, background included."""
    return logits.softmax(1) @ table.weight


class LayoutObjects(nn.Module):
    """[N, width] object features from each object's label distribution and box. It reads no feature maps."""

    def __init__(self, embedding: nn.Embedding, width: int):
        super().__init__()
        self.embedding = embedding
        self.label = nn.Linear(embedding.embedding_dim, width)
        self.box = NormalisedLinear(geometry.BOX_CODE_DIM, width)

    def forward(self, objects: Objects, _: object = None) -> Tensor:
        embeddings = expected_embedding(objects.logits, self.embedding)
        return F.relu(self.label(embeddings) + self.box(geometry.box_code(objects)))


class LayoutUnions(nn.Module):
    """[P, width] union features from each pair's two label distributions and its layout. It reads no feature maps."""

    def __init__(self, embedding: nn.Embedding, width: int, dropout: float):
        super().__init__()
        self.embedding = embedding
        self.labels = PairLinear(embedding.embedding_dim, width)
        self.layout = NormalisedLinear(geometry.LAYOUT_CODE_DIM, width)
        self.mix = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, objects: Objects, pairs: Pairs, _: object = None) -> Tensor:
        embeddings = self.dropout(expected_embedding(objects.logits, self.embedding))
        hidden = self.labels.of_pairs(embeddings, embeddings, pairs) + self.layout(geometry.layout_code(objects, pairs))
        return F.relu(self.mix(F.relu(hidden)))
