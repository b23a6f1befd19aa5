"""Vectors for class names from a text encoder. It has one for any name, in any number of words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.pretrained import from_pretrained, pretrained_network

_KIND = "a text encoder"
_NAMES_AT_ONCE = 256
_NAMES_COMPARED = 3
_SPREAD = 0.4  # GloVe's, for which the heads were made


def as_words(name: str) -> str:
    """A class name as a language model expects it: `traffic_light` is "traffic light"."""
    return " ".join(name.replace("_", " ").split())


class TextEncoder:
    """A model of the Hub or a folder. It is loaded when it is first needed."""

    def __init__(self, name: str):
        self.name = name
        self._tokenizer: Any = None
        self._network: Any = None

    @torch.no_grad()
    def __call__(self, names: Sequence[str], width: int) -> Tensor:
        """[1 + K, width] zeros for the background, and a vector for each of the K names.

        The encoder's output is cut to `width`, or padded with zeros.
        """
        rows = [torch.zeros(1, width)]
        for start in range(0, len(names), _NAMES_AT_ONCE):
            texts = [as_words(name) for name in names[start : start + _NAMES_AT_ONCE]]
            vectors = self._encode(texts)[:, :width]
            vectors = F.normalize(vectors, dim=1) * _SPREAD * vectors.shape[1] ** 0.5
            rows.append(F.pad(vectors, (0, width - vectors.shape[1])))
        return torch.cat(rows)

    def check_gave(self, table: Tensor, names: Sequence[str]) -> None:
        """Refuse a [1 + K, E] table that is not this encoder's for the K names. New names would mean nothing to it."""
        expected = self(names[:_NAMES_COMPARED], table.shape[1])
        if not torch.allclose(table[: len(expected)].cpu(), expected, atol=0.01):
            model, _ = hub.split_revision(self.name)
            raise InputError(f"TEXT_ENCODER {model} is not the one that the model was trained with")

    def _encode(self, texts: list[str]) -> Tensor:
        if self._network is None:
            with torch.random.fork_rng(devices=[]):
                self._tokenizer = from_pretrained("AutoTokenizer", self.name, _KIND)
                self._network = pretrained_network("AutoModel", self.name, _KIND, may_lack=("pooler.",)).eval()
        with hub.loading(self.name, _KIND), torch.autocast("cpu", enabled=False):
            if hasattr(self._network, "get_text_features"):  # the text tower of a model such as CLIP or SigLIP
                length = self._network.config.text_config.max_position_embeddings
                tokens = self._tokenizer(
                    texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
                )
                return self._network.get_text_features(**tokens).pooler_output
            tokens = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            states = self._network(**tokens).last_hidden_state  # [K, tokens, width]
            is_real = tokens["attention_mask"][..., None]
            return (states * is_real).sum(1) / is_real.sum(1)
