"""Vectors for class names from a text encoder. Names that differ never share one."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.modeling.pretrained import LOADING, pretrained_network, shared_network, shared_tokenizer
from maskrcnn_benchmark.structures.vocabulary import absent_names, name_key

logger = logging.getLogger(__name__)

_KIND = "a text encoder"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_NAMES_AT_ONCE = 256
_NAMES_COMPARED = 3
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SPREAD = 0.4  # GloVe's, for which the heads were made


def as_words(name: str) -> str:
    """A class name as a language model expects it: `traffic_light` is "traffic light"."""
    return " ".join(name.replace("_", " ").split())


def plain_words(name: str) -> str:
    """A name as a rule about English words reads it: `leftOf` and `LEFT_OF` are "left of"."""
    return name_key(_CAMEL_HUMP.sub(" ", name)).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def confused_names(tokenizer: Any, names: Sequence[str], limit: int | None = None) -> list[str]:
    """The names that have an unknown token, or no token, or the same tokens as another, within a text's `limit`.

    A tokenizer may lack a script or emoji, and may drop case and accents.
    """
    if not names:
        return []
    texts = [as_words(name) for name in names]
    whole = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    as_read = [tuple(ids) for ids in tokenizer(texts, truncation=True, max_length=limit)["input_ids"]]
    counts = Counter(as_read)
    unknown = tokenizer.unk_token_id
    return [
        name
        for name, ids, read in zip(names, whole, as_read, strict=True)
        if not ids or unknown in ids or counts[read] > 1
    ]


def own_vector(vector: Tensor, name: str) -> Tensor:
    """[E] half of the `vector` that a name shares with others, and half of a direction that its spelling decides."""
    digest = hashlib.shake_256(name.encode()).digest(len(vector))
    direction = F.normalize(vector.new_tensor(list(digest)) - 127.5, dim=0)
    return (vector + direction * vector.norm()) / 2**0.5


class NameEmbedding(nn.Embedding):
    """A table whose last rows stand for `names`."""

    def __init__(self, rows: int, width: int, names: Sequence[str]):
        super().__init__(rows, width)
        self.names = names

    @torch.no_grad()
    def part_equal_rows(self) -> list[str]:
        """Give each name that has the row of another a vector of its own, and return those names."""
        table = self.weight[len(self.weight) - len(self.names) :]
        order = table[:, 0].argsort()
        is_as_next = table[order].diff(dim=0).abs().amax(1) < 1e-4
        rows = torch.cat([order[:-1][is_as_next], order[1:][is_as_next]]).unique().tolist()
        for row in rows:
            table[row] = own_vector(table[row], self.names[row])
        return [self.names[row] for row in rows]


class TextEncoder:
    """A model of the Hub or a folder. It is loaded when it is first needed."""

    def __init__(self, name: str):
        self.name = name

    def __call__(self, names: Sequence[str], width: int) -> Tensor:
        """[1 + K, width] zeros for the background, and a vector for each of the K names.

        The encoder's output is cut to `width`, or padded with zeros.
        """
        table = self._as_read(names, width)
        if confused := self._confused(names):
            logger.warning(
                f"{self._cannot_read(confused)}. These get vectors of their own, which only training gives a meaning"
            )
            row_of = {name: row for row, name in enumerate(names, 1)}
            for name in confused:
                table[row_of[name]] = own_vector(table[row_of[name]], name)
        return table

    def check_gave(self, table: Tensor, names: Sequence[str]) -> None:
        """Refuse a [1 + K, E] table that is not this encoder's for the K names. New names would mean nothing to it."""
        compared = names[:_NAMES_COMPARED]
        for name, row, vector in zip(compared, table[1:], self._as_read(compared, table.shape[1])[1:], strict=False):
            if any(torch.allclose(row.cpu(), expected, atol=0.01) for expected in (vector, own_vector(vector, name))):
                return
        model, _ = hub.split_revision(self.name)
        raise InputError(f"TEXT_ENCODER {model} is not the one that the model was trained with")

    def check_reads(self, names: Sequence[str], known: Sequence[str]) -> None:
        """Refuse those of `names` that a model which was trained on the `known` ones could not tell from another."""
        new = absent_names(names, known)
        if not new:
            return
        # A known name that is not asked for may stand in another spelling, unless training gave it a vector of its own.
        with_own_vectors = absent_names(self._confused(known), names)
        confused = set(self._confused([*names, *with_own_vectors]))
        if refused := [name for name in new if name in confused]:
            if alike := [name for name in names if name != refused[0] and name_key(name) == name_key(refused[0])]:
                raise InputError(f"{refused[0]!r} and {alike[0]!r} are one name to the model; keep one of them")
            raise InputError(
                f"{self._cannot_read(refused)}, and the model was not trained on them. "
                f"Use other words, or train on these. A model trained with {_MULTILINGUAL} reads most scripts"
            )

    def _cannot_read(self, names: Sequence[str]) -> str:
        model, _ = hub.split_revision(self.name)
        shown = first_few([repr(name[:80]) for name in names], 8)
        return f"TEXT_ENCODER {model} cannot read these names, or reads them as it does others: {shown}"

    def _confused(self, names: Sequence[str]) -> list[str]:
        with LOADING, hub.loading(self.name, _KIND):
            return confused_names(self._tokenizer, names, self._fixed_length)

    @cached_property
    def _tokenizer(self) -> Any:
        return shared_tokenizer(self.name, _KIND)

    @cached_property
    def _network(self) -> Any:
        def load() -> nn.Module:
            return pretrained_network("AutoModel", self.name, _KIND, may_lack=("pooler.",))

        return shared_network((hub.pinned(self.name), "text"), torch.device("cpu"), load)

    @property
    def _fixed_length(self) -> int | None:
        """The tokens of every text for the text tower of a model such as CLIP or SigLIP, and None for any other."""
        if hasattr(self._network, "get_text_features"):
            return self._network.config.text_config.max_position_embeddings
        return None

    @torch.no_grad()
    def _as_read(self, names: Sequence[str], width: int) -> Tensor:
        """[1 + K, width] in which names may share a vector."""
        rows = [torch.zeros(1, width)]
        for start in range(0, len(names), _NAMES_AT_ONCE):
            texts = [as_words(name) for name in names[start : start + _NAMES_AT_ONCE]]
            vectors = self._encode(texts)[:, :width]
            vectors = F.normalize(vectors, dim=1) * _SPREAD * vectors.shape[1] ** 0.5
            rows.append(F.pad(vectors, (0, width - vectors.shape[1])))
        return torch.cat(rows)

    def _encode(self, texts: list[str]) -> Tensor:
        tokenizer, network = self._tokenizer, self._network
        with LOADING, hub.loading(self.name, _KIND), torch.autocast("cpu", enabled=False):
            if length := self._fixed_length:
                tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
                return network.get_text_features(**tokens).pooler_output
            tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            states = network(**tokens).last_hidden_state  # [K, tokens, width]
            is_real = tokens["attention_mask"][..., None]
            return (states * is_real).sum(1) / is_real.sum(1)
