"""The causal head (Tang et al., Unbiased Scene Graph Generation from Biased Training, CVPR 2020).

It trains as an ordinary model with three branches: context, vision and the priors. At test time an effect
subtracts what the model says when the objects' features are replaced by their training means.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Setup
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.context import Context
from maskrcnn_benchmark.modeling.heads.shared.motifs_context import MotifsContext
from maskrcnn_benchmark.modeling.heads.shared.tree_context import ClassPrior, TreeContext
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, role_projection, xavier_linear
from maskrcnn_benchmark.modeling.layers.normalisation import RunningMean
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput

_MOMENTUM = 0.0005


@HEADS.register("CausalAnalysisPredictor", title="Causal", subtree="CAUSAL")
class Causal(RelationHead):
    """Fuses logits from context, vision and the priors, and can subtract a counterfactual at test time.

    Args:
        context_layer: Which head's context encoder it uses.
        fusion_type: `sum` adds the logits of the three branches. `gate` multiplies the context's logits by a gate that
            all three set.
        effect_type: What a test ranks by: the plain logits, the total direct effect (TDE), the natural indirect effect
            (NIE) or the total effect (TE). An effect needs `effect_analysis`.
        effect_analysis: Keep running means of the features during training. The counterfactual is made from them.
        spatial_for_vision: Multiply a pair's context feature by an encoding of its two boxes.
        class_prior: VCTree's option of this name, for the `vctree` context.

    Details:
        - `EFFECT_TYPE TDE` is the paper's debiasing method. A test then subtracts what the model predicts from average
          features.
        - You can choose the effect after training, if the model was trained with `EFFECT_ANALYSIS True`.
        - Its outputs match Scene-Graph-Benchmark's on synthetic weights, at full width and in all three tasks.
          Scene-Graph-Benchmark's checkpoints load.
    """

    scores_each_pair_alone = True
    inference_options = ("effect_type",)
    output_layers = ("joint.", "context_classifier.", "visual_classifier.", "gate.")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        context_layer: Literal["motifs", "vctree"] = "motifs",
        fusion_type: Literal["sum", "gate"] = "sum",
        effect_type: Literal["none", "TDE", "NIE", "TE"] = "none",
        effect_analysis: bool = False,
        spatial_for_vision: bool = False,
        class_prior: ClassPrior = "mean",
    ):
        super().__init__()
        self.effect = effect_type
        self.context = MotifsContext(spec) if context_layer == "motifs" else TreeContext(spec, class_prior)
        self.roles = role_projection(spec.hidden_dim)
        self.joint = PairLinear(spec.hidden_dim, spec.pooling_dim)
        self.spatial = None
        if spatial_for_vision:
            self.spatial = nn.Sequential(
                xavier_linear(geometry.CORNER_CODE_DIM, spec.hidden_dim),
                nn.ReLU(),
                xavier_linear(spec.hidden_dim, spec.pooling_dim),
                nn.ReLU(),
            )
        self.context_classifier = xavier_linear(spec.pooling_dim, spec.num_predicates)
        self.visual_classifier = xavier_linear(spec.feature_dim, spec.num_predicates)
        self.gate = xavier_linear(spec.pooling_dim, spec.num_predicates) if fusion_type == "gate" else None
        self.means: Any = nn.ModuleDict()
        if effect_analysis:
            self.means["decoder"] = RunningMean(self.context.decoder_width, _MOMENTUM)
            self.means["edge"] = RunningMean(self.context.edge_input_width, _MOMENTUM)
            self.means["corners"] = RunningMean(geometry.CORNER_CODE_DIM, _MOMENTUM)
        self.unused_weights = ("means.", "context.decoder.") if spec.labels_given else ("means.",)

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if options["effect_type"] != "none" and not options["effect_analysis"]:
            raise InputError(f"CAUSAL.EFFECT_TYPE {options['effect_type']} needs CAUSAL.EFFECT_ANALYSIS True")
        if options["effect_type"] != "none" and setup.loss is not None and setup.loss.classifier_class is not None:
            raise InputError(
                f"CAUSAL.EFFECT_TYPE {options['effect_type']} acts on the head's classifier, "
                f"which {setup.loss.registered_as} replaces"
            )

    def forward(self, scene: Scene) -> HeadOutput:
        context = self.context(scene)
        corners = geometry.corner_code(scene.objects, scene.pairs)
        features = self._pair_features(context.edges, corners, scene)
        objects = (context.logits, context.labels, context.label_embeddings)
        if not self.training and self.uses_test_options and self.effect != "none":
            return HeadOutput(self._effect(context, features, scene), features, *objects, includes_priors=True)

        visual = self.visual_classifier(scene.union_features)  # [P, R]
        prior = scene.priors(context.labels, context.label_embeddings).total  # [P, R]
        losses = dict(context.losses)
        if self.training:
            if self.means:
                self.means.decoder.update(context.decoder_input)
                self.means.edge.update(context.edge_input)
                self.means.corners.update(corners)
            # The branches also learn to classify alone.
            losses["context_branch"] = _branch_loss(self.context_classifier(features), scene)
            if self.gate is None:
                losses["visual_branch"] = _branch_loss(visual, scene)
                losses["prior_branch"] = _branch_loss(prior, scene)
        return HeadOutput(self._fuse(features, visual, prior), features, *objects, losses, includes_priors=True)

    def _pair_features(self, edges: Tensor, corners: Tensor, scene: Scene) -> Tensor:
        """[P, pooling_dim] the input of the context branch, from the [N, hidden] edge context."""
        features = self.joint.of_roles(self.roles(edges), scene.pairs).relu_()
        return features if self.spatial is None else features * self.spatial(corners)

    def _fuse(self, features: Tensor, visual: Tensor | float, prior: Tensor | float) -> Tensor:
        """[P, R] logits of the three branches together: their sum, or the context's logits gated by all three."""
        from_context = self.context_classifier(features).float()
        if self.gate is None:
            return from_context + visual + prior
        return from_context * (self.gate(features).float() + visual + prior).sigmoid()

    def _effect(self, context: Context, features: Tensor, scene: Scene) -> Tensor:
        """[P, R] the effect, as a difference of logits Y.

        With k the context feature, q the label probabilities, and a bar for the counterfactual:

            TDE = Y(k, q) - Y(k_bar, q)
            NIE = Y(k_bar, q) - Y(k_bar, q_bar)
            TE = Y(k, q) - Y(k_bar, q_bar)
        """
        num_objects = len(scene.objects)
        mean_input = torch.cat([self.means.edge.mean.expand(num_objects, -1), context.encoded], 1)
        mean_edges = self.context.edge_encoder(mean_input, context.layout)
        mean_features = self._pair_features(mean_edges, self.means.corners.mean[None], scene)  # k_bar

        # Under sum fusion the visual branch cancels in every effect, which saves the union features.
        is_sum = self.gate is None
        visual = 0.0 if is_sum else self.visual_classifier(scene.union_features)
        if self.effect == "TDE":
            # Here the prior cancels too.
            prior = 0.0 if is_sum else _expected_prior(context.logits, context.label_embeddings, scene)
            return self._fuse(features, visual, prior) - self._fuse(mean_features, visual, prior)

        prior = _expected_prior(context.logits, context.label_embeddings, scene)
        mean_input = self.means.decoder.mean.expand(num_objects, -1)
        mean_logits, _, mean_embeddings = self.context.classify(mean_input, context.layout, scene.objects)  # q_bar
        mean_prior = _expected_prior(mean_logits, mean_embeddings, scene)
        factual = self._fuse(mean_features if self.effect == "NIE" else features, visual, prior)
        return factual - self._fuse(mean_features, visual, mean_prior)


def _expected_prior(logits: Tensor, embeddings: Tensor, scene: Scene) -> Tensor:
    """[P, R] the priors, averaged over the label probabilities of these [N, C] logits."""
    return scene.priors(logits.softmax(1), embeddings).total


def _branch_loss(logits: Tensor, scene: Scene) -> Tensor:
    """Cross-entropy of one branch's [P, R] logits, on the pairs that resampling does not ignore."""
    rows = scene.pairs.supervised
    targets = scene.pairs.targets
    assert rows is not None and targets is not None
    return global_mean(F.cross_entropy(logits.index_select(0, rows).float(), targets[rows], reduction="none"))
