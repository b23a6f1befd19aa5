"""EGTR (Im et al., CVPR 2024), a one-stage model. docs/one-stage.md shows how to train it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import Runtime, to_device
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Between, Count, NonNegative, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, PairWeighted
from maskrcnn_benchmark.debias.losses.cross_entropy import CrossEntropy
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.models.base import MODELS, Model
from maskrcnn_benchmark.modeling.models.egtr import graphs, matching, networks, relation_losses, scores
from maskrcnn_benchmark.modeling.models.egtr.detector import Decoded, Detector
from maskrcnn_benchmark.modeling.models.egtr.extractor import RelationExtractor, frequency_bias
from maskrcnn_benchmark.modeling.models.spec import ModelSpec
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser
from maskrcnn_benchmark.modeling.relation.checks import checked_scores
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats

_HUB_DETECTOR, _CLASS_MAP = "MODEL.HUB_DETECTOR.NAME", "MODEL.HUB_DETECTOR.CLASS_MAP"
_LOSS, _SCORER = "MODEL.ROI_RELATION_HEAD.LOSS.NAME", "TEST.RELATION.SCORER.NAME"

PerRelation = Annotated[int, Between(0)]


@MODELS.register("egtr", title="EGTR")
class EGTR(Model):
    """A DETR whose decoder's queries and keys also give the relations.

    The DETR is MODEL.HUB_DETECTOR.NAME. If that is empty, it is a new Deformable DETR, which the options from
    `backbone` to `dropout` describe.

    Args:
        backbone: The name of a backbone in timm.
        imagenet: Start the backbone from its ImageNet weights.
        strides: The strides of the feature levels. They rise through some of the backbone's, and may then double.
        queries: The number of object queries, and so of an image's objects.
        width: The width of the encoder and the decoder. It must be a multiple of 32.
        encoder_layers: Layers of the encoder.
        decoder_layers: Layers of the decoder.
        dropout: The dropout rate in both.
        frequency: The bias that the training counts of two classes add to the logits. The published `log_count` rules
            out a predicate that two related classes never had, which suits large data sets. `log_softmax` first turns
            the counts into a softmax over the predicates.
        freeze: How much of the detector is not trained. Each choice includes those before it, and `stem` includes the
            first stage.
        detector_lr_factor: A factor on the detector's learning rate.
        backbone_lr_factor: The factor for the backbone, the reference points and the sampling offsets, in place of
            `detector_lr_factor`.
        recompute: Save memory by running the detector again in the backward pass, one image at a time.
        auxiliary_losses: Give every decoder layer the detection losses, and not only the last. It needs a Deformable
            DETR.
        relation_weight: A factor on the loss of the predicates.
        connectivity_weight: A factor on the loss of whether two objects are related at all. If both factors are 0, the
            detector alone is trained.
        smoothing: The paper's alpha. A relation's target is lowered while its objects are badly detected, and a larger
            alpha lowers it more.
        negatives: For each true relation, how many of the highest wrong logits between matched queries get a loss. 0
            takes all.
        non_matching: The same for the pairs in which a query matches no true object.
        draw_non_matching: Draw those at random, in place of taking the highest.
        object_scores: An object's confidence. The published `softmax` scores even an empty query well, and leaves it to
            the head to rank that query's pairs low. `sigmoid` is the detector's own confidence.
        clip_boxes: Boxes end at the image's edge. The published recipe does not clip.

    Details:
        - It does SGDet only.
        - A detector of the Hub may be DETR, Deformable DETR, Conditional DETR, DAB-DETR, RT-DETR, D-FINE, DEIMv2,
          LW-DETR or RF-DETR. Its classes are matched with yours by name, or by `MODEL.HUB_DETECTOR.CLASS_MAP`.
        - The `INPUT` keys give the size of the images, unless the detector takes only one size.
        - Batch norms always keep their stored statistics. A backbone that starts at random should therefore have none,
          as a ConvNeXt has none.
        - Every scorer except DLFE works, and so does `sgg curve`.
        - The losses `scr`, `reweight` and `class_balanced` work through our own extension. Their weights are computed
          on all pairs of true objects, with FREQ as the prior. The true relations take these weights, scaled to average
          1. Everything else in the loss has a weight of 1.
        - The head, the matching, the losses, their gradients and the ranking match the authors' code on synthetic
          weights. The next four points differ from that code.
        - Images are not padded to one size, so no image has an influence on another. `RECOMPUTE` uses that to save
          memory, where the authors accumulate gradients.
        - Losses are means over the batch of all GPUs together.
        - A relation that an image lists twice counts twice in recall, as in Scene-Graph-Benchmark. The authors count it
          once.
        - mAP is computed from the same object scores as the triplets. The paper's AP50 uses sigmoids, as `OBJECT_SCORES
          sigmoid` does, and lets a box have several labels.
    """

    tasks = (Task.SGDET,)
    borrowed_keys = (_HUB_DETECTOR, _CLASS_MAP, _LOSS, _SCORER)
    inference_options = ("object_scores", "clip_boxes")
    training_options = (
        *("imagenet", "dropout", "freeze", "detector_lr_factor", "backbone_lr_factor", "recompute", "auxiliary_losses"),
        *("relation_weight", "connectivity_weight", "smoothing", "negatives", "non_matching", "draw_non_matching"),
    )

    def __init__(
        self,
        spec: ModelSpec,
        *,
        backbone: str = "resnet50",
        imagenet: bool = True,
        strides: tuple[int, ...] = (8, 16, 32, 64),
        queries: Annotated[int, Between(2, 1000)] = 200,
        width: Count = 256,
        encoder_layers: Count = 6,
        decoder_layers: Count = 6,
        dropout: Share = 0.1,
        frequency: Literal["log_count", "log_softmax", "none"] = "log_count",
        freeze: networks.Frozen = "stem",
        detector_lr_factor: NonNegative = 0.01,
        backbone_lr_factor: NonNegative = 0.001,
        recompute: bool = False,
        auxiliary_losses: bool = False,
        relation_weight: NonNegative = 15.0,
        connectivity_weight: NonNegative = 30.0,
        smoothing: Annotated[float, Between(1e-30, 0.5)] = 1e-14,
        negatives: PerRelation = 80,
        non_matching: PerRelation = 80,
        draw_non_matching: bool = False,
        object_scores: Literal["softmax", "sigmoid"] = "softmax",
        clip_boxes: bool = True,
    ):
        super().__init__(spec)
        classes = spec.vocabulary.objects
        if name := spec.settings[_HUB_DETECTOR]:
            _refuse_options_of_new_detector(spec.options)
            self.detector = Detector.of_hub(name, classes, spec.settings[_CLASS_MAP])
        else:
            layers = (encoder_layers, decoder_layers)
            network, mean, std = networks.new_deformable_detr(
                backbone, imagenet and spec.is_new, strides, queries, width, layers, dropout
            )
            self.detector = Detector(network, Normaliser(mean, std, "bilinear"), len(classes))
        self.extractor = RelationExtractor(self.detector.width, self.detector.num_sources, spec.vocabulary)
        self.frequency_form = frequency
        networks.freeze(self.detector.network, freeze)

        self.detector_lr_factor, self.backbone_lr_factor = detector_lr_factor, backbone_lr_factor
        self.recomputes = recompute
        self.has_auxiliary_losses = auxiliary_losses
        self.relation_weight, self.connectivity_weight = relation_weight, connectivity_weight
        self.smoothing = smoothing
        self.sampling = relation_losses.Sampling(negatives, non_matching, draw_non_matching)
        self.weigh: relation_losses.RelationWeights | None = None
        self.object_scores, self.clips_boxes = object_scores, clip_boxes
        self.scorer = Scorer()  # until it is made ready. A scorer's tensors are not among the weights

    @classmethod
    def can_skip_initialising(cls, spec: ModelSpec) -> bool:
        return False  # transformers builds the network, and ties some of its weights

    def detect(self, batch: Batch, every_layer: bool = False) -> Decoded:
        images = [sample.read_pixels().to(self.device, non_blocking=True) for sample in batch.samples]
        return self.detector(images, every_layer, self.recomputes)

    # Training

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        decoded = self.detect(batch, self.has_auxiliary_losses)
        truth = matching.Truth.of(batch.samples, self.device)
        losses: dict[str, Tensor] = {}
        for logits, boxes in zip(decoded.logits.unbind(1), decoded.boxes.unbind(1), strict=True):
            found = matching.matches(logits, boxes, truth)
            for name, loss in matching.detection_losses(logits, boxes, truth, found).items():
                losses[name] = losses.get(name, 0) + loss
        if not self.relation_weight and not self.connectivity_weight:  # the detector alone is trained
            return losses

        # The loop has ended with the last layer, whose match the relations follow.
        relation_logits, connectivity = self.extractor(decoded.as_subject, decoded.as_object, logits.argmax(2))
        relations = [
            relation_losses.matched_relations(sample.relations, match)
            for sample, match in zip(batch.samples, found, strict=True)
        ]
        weights = None if self.weigh is None else self.weigh(batch, relations)
        of_relations = relation_losses.relation_loss(
            relation_logits, relations, found, self.sampling, self.smoothing, weights
        )
        of_connectivity = relation_losses.connectivity_loss(connectivity, relations, found)
        return losses | {
            "relations": self.relation_weight * of_relations,
            "connectivity": self.connectivity_weight * of_connectivity,
        }

    def start_training(self, trained_on: DatasetStats) -> None:
        if self.has_auxiliary_losses and self.detector.network.config.model_type != "deformable_detr":
            raise InputError("MODEL.EGTR.AUXILIARY_LOSSES needs a Deformable DETR")
        if self.frequency_form != "none":
            bias = frequency_bias(trained_on.relation_counts(), self.frequency_form == "log_softmax")
            self.extractor.frequency.copy_(bias)
        loss = self.spec.parts[_LOSS]
        if _only_weighs(loss.cls):
            self.weigh = relation_losses.RelationWeights(loss.build(trained_on), trained_on).to(self.device)
        elif loss.cls is not CrossEntropy:
            able = ", ".join(name for name in LOSSES if _only_weighs(LOSSES[name].part))
            raise InputError(f"EGTR takes no more of a loss than its weights, so not {loss.name}. It takes {able}")

    def lr_factor(self, parameter_name: str) -> float:
        # On a trained detector the classifier is new, and has much to learn.
        is_new = parameter_name.startswith("detector.classifier.") and self.detector.labels is not None
        if is_new or not parameter_name.startswith("detector."):
            return 1.0
        return self.backbone_lr_factor if networks.is_slow_to_learn(parameter_name) else self.detector_lr_factor

    def saved_parts(self) -> dict[str, nn.Module]:
        return {"detector.": self.detector, "extractor.": self.extractor}

    def trained_parts(self) -> dict[str, nn.Module]:
        return self.saved_parts() | ({} if self.weigh is None else {"loss.": self.weigh.loss})

    def training_state(self) -> dict[str, Any]:
        return {} if self.weigh is None else {"loss": dict(self.weigh.loss.state_dict())}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        if self.weigh is not None:
            self.weigh.loss.load_state_dict(state["loss"])

    def by_predicate(self) -> dict[str, Tensor]:
        return {} if self.weigh is None else self.weigh.loss.by_predicate()

    # Predicting

    def made_ready(self, runtime: Runtime) -> "EGTR":
        scorer = self.spec.parts[_SCORER]
        if scorer.cls.observes:
            raise InputError(f"the scorer {scorer.name} learns from a softmax in training, and EGTR has none")
        self.scorer = scorer.build(self.spec.stats)
        return super().made_ready(runtime)

    def predict(self, batch: Batch, task: Task) -> list[Prediction]:
        output = self.output(batch)
        return scores.predictions(output, checked_scores(self.scorer, output))

    def predict_with_each(self, batch: Batch, scorers: Sequence[Scorer]) -> Iterator[list[Prediction]]:
        output = self.output(batch)
        for scorer in scorers:
            yield self.narrowed_and_ranked(scores.predictions(output, checked_scores(scorer, output)))

    def onnx_graphs(self) -> tuple[nn.Module, nn.Module]:
        return graphs.ObjectGraph(self), graphs.TripletGraph(self)

    def output(self, batch: Batch) -> RelationOutput:
        decoded, sizes = self.detect(batch), to_device(batch.sizes, self.device)
        boxes, labels, confidence = self.objects(decoded, sizes)
        logits, connectivity = self.extractor(decoded.as_subject, decoded.as_object, labels - 1)
        num_classes = self.vocabulary.num_objects
        return scores.relation_output(boxes, labels, confidence, sizes, logits, connectivity, num_classes)

    def objects(self, decoded: Decoded, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, N, 4] boxes in images of [B, 2] sizes, and their [B, N] labels and scores."""
        logits = decoded.logits[:, -1]
        chances = logits.softmax(2) if self.object_scores == "softmax" else logits.sigmoid()
        return scores.in_pixels(decoded.boxes[:, -1], sizes, self.clips_boxes), logits.argmax(2) + 1, chances.amax(2)


def _only_weighs(loss: Any) -> bool:
    return issubclass(loss, PairWeighted) and loss.forward is PairWeighted.forward


def _refuse_options_of_new_detector(options: Mapping[str, Any]) -> None:
    declared = MODELS["egtr"].options
    for key in ("BACKBONE", "IMAGENET", "STRIDES", "QUERIES", "WIDTH", "ENCODER_LAYERS", "DECODER_LAYERS", "DROPOUT"):
        if options[declared[key].argument] != declared[key].default:
            raise InputError(f"MODEL.EGTR.{key} describes a new detector, and has no effect with {_HUB_DETECTOR}")
