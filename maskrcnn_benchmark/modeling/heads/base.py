"""The base class of relation heads, what a head is built from, and the registry of heads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.modeling.layers.labels import best_foreground, final_labels
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.modeling.text_vectors import NameEmbedding
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects
from maskrcnn_benchmark.structures.outputs import HeadOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

# Random embeddings get GloVe's spread. A wider one makes M noisy, which inflates SCR's estimates of rare predicates.
_GLOVE_STD = 0.4
IMPOSSIBLE = -1e4  # the logit of what cannot be: finite, so that a loss stays so


@dataclass(frozen=True)
class HeadSpec:
    """What every head is built from: the data, the task, and the widths that Scene-Graph-Benchmark's heads share."""

    stats: DatasetStats  # the vocabulary, and what was counted on the training set
    task: Task  # PredCls, SGCls or SGDet
    feature_dim: int  # D, the width of object and union features (MLP_HEAD_DIM)
    embed_dim: int  # E, the width of a label embedding (EMBED_DIM)
    hidden_dim: int  # the width of an object's context (CONTEXT_HIDDEN_DIM)
    pooling_dim: int  # the width of a pair's feature (CONTEXT_POOLING_DIM)
    dropout: float  # the rate inside the context's LSTMs (CONTEXT_DROPOUT_RATE)
    object_layers: int  # layers of the encoder that runs before the objects are classified (CONTEXT_OBJ_LAYER)
    edge_layers: int  # layers of the encoder that runs after that (CONTEXT_REL_LAYER)
    use_vision: bool  # multiply a pair's feature by its union feature (PREDICT_USE_VISION)
    soft_labels: bool  # embed an object's label distribution instead of its label, as `smoothed` fusion needs
    nms_threshold: float  # the IoU of late NMS (LATER_NMS_PREDICTION_THRES)
    has_visual_features: bool = True  # object features come from pixels, and not from labels and boxes alone
    scene_dim: int = 0  # the channels of `scene.scene_map`
    has_text_encoder: bool = False  # the word vectors come from one, which has a vector for any other name too
    # Initial weights, which only a new model has. Without vectors, embeddings start at random.
    word_vectors: Tensor | None = None  # [C, E] of the object classes, to start from; None if there are none
    predicate_vectors: Callable[[], Tensor | None] = lambda: None  # [R, E] of the predicates, read when asked for
    imagenet: bool = False  # a head with a body of its own starts it from ImageNet weights
    body_weights: Path | None = None  # a state dict that such a body starts from instead

    @property
    def num_classes(self) -> int:
        """C, with the background."""
        return self.stats.vocabulary.num_objects

    @property
    def num_predicates(self) -> int:
        """R, with the background."""
        return self.stats.vocabulary.num_predicates

    @property
    def labels_given(self) -> bool:
        """Whether the task gives the objects' labels, so that a head needs no object classifier."""
        return self.task is Task.PREDCLS

    def label_embedding(self, start_row: bool = False) -> nn.Embedding:
        """A new [C, E] table of word vectors, started from GloVe or the text encoder if the run has one.

        With `start_row`, row 0 starts a sequence and label l is row l + 1.
        """
        rows = self.num_classes + 1 if start_row else self.num_classes
        return self._embedding(rows, self.stats.vocabulary.objects, self.word_vectors)

    def predicate_embedding(self) -> nn.Embedding:
        """A new [R, E] table of word vectors, started in the same way."""
        return self._embedding(self.num_predicates, self.stats.vocabulary.predicates, self.predicate_vectors())

    @torch.no_grad()
    def _embedding(self, rows: int, names: Sequence[str], last_rows: Tensor | None) -> nn.Embedding:
        table = NameEmbedding(rows, self.embed_dim, names)
        if last_rows is None:
            table.weight *= _GLOVE_STD
        else:
            table.weight[-len(last_rows) :] = last_rows
        return table

    def commit_labels(self, logits: Tensor, objects: Objects) -> Tensor:
        """Choose [N] foreground labels from [N, C] logits. At test time, detections go through late NMS."""
        is_training = objects.targets is not None
        if is_training:
            return best_foreground(logits)
        return final_labels(logits, objects, self.nms_threshold)

    def classify_objects(self, objects: Objects, classifier: nn.Module | None, *inputs: Any) -> tuple[Tensor, Tensor]:
        """[N, C] logits and [N] labels from `classifier(*inputs)`. Without one, as in PredCls, they are the given."""
        if classifier is None:
            return objects.logits, objects.labels
        logits = classifier(*inputs).float()
        return logits, self.commit_labels(logits, objects)


class RelationHead(nn.Module, Configurable):
    """A network that predicts predicate logits for the pairs of a scene.

    Its constructor takes a HeadSpec, then its options as keyword-only arguments, which become its config keys. It may
    set the attributes that are no `ClassVar`. The others are read before the head is built, so set them on the class.
    """

    uses_frequency: ClassVar[bool] = True  # `sum` fusion adds FREQ to its logits, if PREDICT_USE_BIAS is on
    trains_frequency: ClassVar[bool] = True  # the FREQ table is trained, if TRAIN_FREQUENCY_BIAS is on
    embeds_labels: ClassVar[bool] = True  # it returns `label_embeddings`; otherwise fusion keeps a table for them
    inference_options: ClassVar[tuple[str, ...]] = ()  # options that training does not read, so a test may change them
    training_options: ClassVar[tuple[str, ...]] = ()  # options that only training reads, so any weights fit them
    has_body: ClassVar[bool] = False  # it runs a network of its own on the pixels, from `spec.body_weights` if given
    has_background: ClassVar[bool] = True  # it predicts "no relation"; otherwise it trains on related pairs alone
    default_embed_dim: ClassVar[int] = 200  # what EMBED_DIM auto stands for

    keeps_detected_labels: ClassVar[bool] = False  # it never relabels a detection, so late NMS is left out
    exports_to_onnx: ClassVar[bool] = False  # it has no loop over images or objects, and no branch on their number
    # In a test, a pair's logits and the objects' labels are the same whichever other pairs are given. It then takes an
    # image with any number of pairs, a part at a time. A subclass does not inherit this.
    scores_each_pair_alone: ClassVar[bool] = False
    # Its limit on an image's pairs in a test, from 65,536 up, if its cost grows faster than they do.
    max_pairs: ClassVar[int | None] = None
    # If it knows classes and predicates only through two fixed tables of name vectors: the names of those tensors.
    # With a text encoder, such a head takes names that it was never trained on.
    name_tables: ClassVar[tuple[str, str] | None] = None

    output_layers: ClassVar[tuple[str, ...]] = ("classifier.",)  # prefixes of the last layers, which BPL-SA retrains
    # Its logits are `classifier`, an nn.Linear, of its pair features. ACBS needs that.
    classifier_is_linear: ClassVar[bool] = False

    # The constructor may set these, according to the task and the options.
    reads_objects = True  # it reads `scene.object_features`; otherwise their extractor need not be built
    reads_unions = True  # the same for `scene.union_features`
    reads_scene = False  # it reads `scene.scene_map` or `scene.maps`
    refines_labels = True  # it predicts object logits, which get a loss unless labels are given
    union_dim = 0  # the width of its union features, if that is not `spec.feature_dim`
    feature_lr_factor = 1.0  # multiplies the learning rate of the two feature extractors
    predicate_loss_weight = 1.0  # multiplies the predicate loss
    object_loss_weight = 1.0  # multiplies the loss on its object logits
    unused_weights: tuple[str, ...] = ()  # prefixes of tensors that a checkpoint may have and this task does not use
    # To load a checkpoint of a fork of Scene-Graph-Benchmark: a part of a tensor's name there, to what replaces it
    # here. None drops the tensor.
    upstream_names: Mapping[str, str | None] = {}

    uses_test_options = True  # False during validation, in which a head should leave out its `inference_options`

    def forward(self, scene: Scene) -> HeadOutput:
        """A HeadOutput for the batch. The model adds the priors afterwards, unless `includes_priors` is set."""
        raise NotImplementedError

    def lr_factor(self, parameter_name: str) -> float:
        """The factor on the learning rate of a tensor of the relation model, by its name in a checkpoint."""
        if parameter_name.startswith(("object_features.", "union_features.")):
            return self.feature_lr_factor
        return 1.0

    def recount(self, stats: DatasetStats) -> None:
        """Refill the buffers that were counted on the training set, if any, from the `stats` of another set."""


HEADS: Registry[RelationHead] = Registry("head", RelationHead, "maskrcnn_benchmark.modeling.heads")
