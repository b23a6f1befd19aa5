"""Attention and a Transformer block over flat rows. A row attends only within its image."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers import recomputation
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
        self.weight_dropout = shape.dropout  # of the attention weights
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.heads * shape.key_dim)
        self.key = nn.Linear(shape.width, shape.heads * shape.key_dim)
        self.value = nn.Linear(shape.width, shape.heads * shape.value_dim)
        for layer, size in ((self.query, shape.key_dim), (self.key, shape.key_dim), (self.value, shape.value_dim)):
            nn.init.normal_(layer.weight, std=(2 / (shape.width + size)) ** 0.5)
        self.output = nn.Linear(shape.heads * shape.value_dim, shape.width)
        nn.init.xavier_normal_(self.output.weight)
        self.attention_norm = nn.LayerNorm(shape.width)
        self.expand = nn.Linear(shape.width, shape.inner_dim)
        self.contract = nn.Linear(shape.inner_dim, shape.width)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(
        self,
        tokens: Tensor,
        segments: Segments,
        memory: Tensor,
        memory_segments: Segments,
        visible: Tensor | None = None,
    ) -> Tensor:
        """Update [K, width] tokens, of objects or pairs, from the [N, width] memory. `visible` is as in `attend`."""
        is_large = sum(segments.counts) > recomputation.MANY_ROWS
        return recomputation.recomputed_if(is_large, self._update, tokens, segments, memory, memory_segments, visible)

    def _update(
        self, tokens: Tensor, segments: Segments, memory: Tensor, memory_segments: Segments, visible: Tensor | None
    ) -> Tensor:
        queries, keys, values = self.query(tokens), self.key(memory), self.value(memory)
        dropout = self.weight_dropout if self.training else 0.0
        attended = attend(queries, segments, keys, values, memory_segments, self.heads, dropout, visible)
        tokens = self.attention_norm(tokens + self.dropout(self.output(attended)))

        fed_forward = self.contract(F.relu(self.expand(tokens)))
        return self.feed_forward_norm(tokens + self.dropout(fed_forward))


class Attention(nn.Module):
    """Multi-head attention alone. It computes what `nn.MultiheadAttention` does, and starts alike."""

    def __init__(self, width: int, heads: int, dropout: float, bias: bool = True):
        super().__init__()
        self.heads = heads
        self.weight_dropout = dropout
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias)
        self.value = nn.Linear(width, width, bias)
        self.output = nn.Linear(width, width, bias)
        if bias:  # the variant without biases keeps nn.Linear's start
            for layer in (self.query, self.key, self.value):
                nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5)  # as one matrix of three times the height
            for layer in (self.query, self.key, self.value, self.output):
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, segments: Segments, memory: Tensor, memory_segments: Segments) -> Tensor:
        """[K, width] what each token gathers from its image's rows of the [N, width] memory."""
        queries, keys, values = self.query(tokens), self.key(memory), self.value(memory)
        dropout = self.weight_dropout if self.training else 0.0
        return self.output(attend(queries, segments, keys, values, memory_segments, self.heads, dropout))


def attend(
    queries: Tensor,
    segments: Segments,
    keys: Tensor,
    values: Tensor,
    key_segments: Segments,
    heads: int,
    dropout: float,
    visible: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product attention from [K, heads * size] queries to [N, heads * size] keys and values.

    `visible` is [B, padded queries, padded keys], if a query may not see all keys of its image.
    """
    if visible is None:
        visible = key_segments.mask()[:, None]
        visible[:, :, 0].fill_(True)  # an image without keys gives zeros, and not a softmax over nothing
    else:
        visible = visible | ~visible.any(2, keepdim=True)  # a query that sees nothing only has to stay finite
    attended = F.scaled_dot_product_attention(
        _split_heads(queries, segments, heads),
        _split_heads(keys, key_segments, heads),
        _split_heads(values, key_segments, heads),
        attn_mask=visible[:, None],
        dropout_p=dropout,
    )
    return segments.unpad(attended.transpose(1, 2).flatten(2))


def _split_heads(rows: Tensor, segments: Segments, heads: int) -> Tensor:
    """[K, heads * size] to [B, heads, L, size]."""
    return segments.pad(rows).unflatten(2, (heads, -1)).transpose(1, 2)
