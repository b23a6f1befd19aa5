"""A Transformer block over flat rows, attending within each image."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.structures.objects import Segments


@dataclass(frozen=True)
class BlockShape:
    """The sizes of an AttentionBlock."""

    width: int  # of its input and its output
    heads: int
    key_dim: int  # of one head
    value_dim: int  # of one head
    inner_dim: int  # of the feed-forward network
    dropout: float


class AttentionBlock(nn.Module):
    """A post-norm Transformer block (Vaswani et al., 2017).

    `nn.TransformerEncoderLayer` would not do, since it cannot set the size of a head.
    """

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
        """Update [K, width] tokens, of objects or pairs. Each attends to its image's rows of the [N, width] memory."""
        visible = memory_segments.mask()  # [B, L]
        visible[:, 0].fill_(True)  # an image with no rows must not softmax over nothing
        attended = F.scaled_dot_product_attention(
            self._split_heads(self.query(tokens), segments),
            self._split_heads(self.key(memory), memory_segments),
            self._split_heads(self.value(memory), memory_segments),
            attn_mask=visible[:, None, None],
            dropout_p=self.dropout.p if self.training else 0.0,
        )
        attended = segments.unpad(attended.transpose(1, 2).flatten(2))
        tokens = self.attention_norm(tokens + self.dropout(self.output(attended)))

        fed_forward = self.contract(F.relu(self.expand(tokens)))
        return self.feed_forward_norm(tokens + self.dropout(fed_forward))

    def _split_heads(self, rows: Tensor, segments: Segments) -> Tensor:
        """[K, heads * size] to [B, heads, L, size]."""
        return segments.pad(rows).unflatten(2, (self.heads, -1)).transpose(1, 2)
