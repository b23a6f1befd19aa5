"""A Transformer block over flat rows, attending within each image."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.structures.objects import Segments


@dataclass(frozen=True)
class BlockShape:
    width: int
    heads: int
    key_dim: int
    value_dim: int
    inner_dim: int
    dropout: float


class AttentionBlock(nn.Module):
    """Post-norm (Vaswani et al., 2017). `nn.TransformerEncoderLayer` cannot set the size of a head."""

    def __init__(self, shape: BlockShape):
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.heads * shape.key_dim)
        self.key = nn.Linear(shape.width, shape.heads * shape.key_dim)
        self.value = nn.Linear(shape.width, shape.heads * shape.value_dim)
        for layer, size in ((self.query, shape.key_dim), (self.key, shape.key_dim), (self.value, shape.value_dim)):
            nn.init.normal_(layer.weight, std=(2 / (shape.width + size)) ** 0.5)
        self.output = xavier_linear(shape.heads * shape.value_dim, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width)
        self.expand = nn.Linear(shape.width, shape.inner_dim)
        self.contract = nn.Linear(shape.inner_dim, shape.width)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, tokens: Tensor, segments: Segments, memory: Tensor, memory_segments: Segments) -> Tensor:
        """[T, width] tokens attend to the [M, width] memory rows of their own image."""

        def by_head(rows: Tensor, owner: Segments) -> Tensor:
            return owner.pad(rows).unflatten(2, (self.heads, -1)).transpose(1, 2)  # [B, heads, L, size]

        visible = memory_segments.mask()
        visible[:, 0].fill_(True)  # an image with no rows must not softmax over nothing
        attended = F.scaled_dot_product_attention(
            by_head(self.query(tokens), segments),
            by_head(self.key(memory), memory_segments),
            by_head(self.value(memory), memory_segments),
            attn_mask=visible[:, None, None],
            dropout_p=self.dropout.p if self.training else 0.0,
        )
        attended = segments.unpad(attended.transpose(1, 2).flatten(2))
        tokens = self.attention_norm(tokens + self.dropout(self.output(attended)))
        return self.feed_forward_norm(tokens + self.dropout(self.contract(F.relu(self.expand(tokens)))))
