"""The causal head (Tang et al., Unbiased Scene Graph Generation from Biased Training, CVPR 2020).

It trains as an ordinary model with three branches: context K, vision V and the priors F. At test time an effect
subtracts what the model says when the objects' features are replaced by their training means.
"""

from collections.abc import Mapping
from typing import Any, Literal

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
    """`class_prior` is VCTree's option of that name, for the `vctree` context."""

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
                *(xavier_linear(geometry.CORNER_CODE_DIM, spec.hidden_dim), nn.ReLU()),
                *(xavier_linear(spec.hidden_dim, spec.pooling_dim), nn.ReLU()),
            )
        self.context_classifier = xavier_linear(spec.pooling_dim, spec.num_predicates)
        self.visual_classifier = xavier_linear(spec.feature_dim, spec.num_predicates)
        self.gate = xavier_linear(spec.pooling_dim, spec.num_predicates) if fusion_type == "gate" else None
        widths = {"decoder": self.context.decoder_width, "edge": self.context.edge_input_width}
        widths["corners"] = geometry.CORNER_CODE_DIM
        self.means: Any = nn.ModuleDict(
            {name: RunningMean(width, _MOMENTUM) for name, width in widths.items() if effect_analysis}
        )

        self.unused_weights = ("means.", *(["context.decoder."] if spec.labels_given else []))

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if options["effect_type"] != "none" and not options["effect_analysis"]:
            raise InputError(f"CAUSAL.EFFECT_TYPE {options['effect_type']} needs CAUSAL.EFFECT_ANALYSIS True")

    def forward(self, scene: Scene) -> HeadOutput:
        context, corners = self.context(scene), geometry.corner_code(scene.objects, scene.pairs)
        features = self._pair_features(context, corners, scene)
        if not self.training and self.effect != "none":
            return context.head_output(self._effect(context, features, scene), features, includes_priors=True)

        visual = self.visual_classifier(scene.union_features)
        prior = scene.priors(context.labels, context.label_embeddings).total
        losses = {}
        if self.training:
            inputs = {"decoder": context.decoder_input, "edge": context.edge_input, "corners": corners}
            for name, mean in self.means.items():
                mean.update(inputs[name])
            branches = {"context": self.context_classifier(features)}
            if self.gate is None:
                branches |= {"visual": visual, "prior": prior}
            losses = {f"{name}_branch": _branch_loss(logits, scene) for name, logits in branches.items()}
        return context.head_output(self._fuse(features, visual, prior), features, losses, includes_priors=True)

    def _pair_features(self, context: Context, corners: Tensor, scene: Scene) -> Tensor:
        features = self.joint.of_roles(self.roles(context.edges), scene.pairs).relu_()
        return features if self.spatial is None else features * self.spatial(corners)

    def _fuse(self, features: Tensor, visual: Tensor | float, prior: Tensor | float) -> Tensor:
        from_context = self.context_classifier(features).float()
        if self.gate is None:
            return from_context + visual + prior
        return from_context * (self.gate(features).float() + visual + prior).sigmoid()

    def _effect(self, context: Context, features: Tensor, scene: Scene) -> Tensor:
        """With k the context feature, q the label probabilities, and a bar for the counterfactual:

        TDE = Y(k, q) - Y(k_bar, q);  NIE = Y(k_bar, q) - Y(k_bar, q_bar);  TE is their sum.
        """

        def expected_prior(named: Context) -> Tensor:
            return scene.priors(named.object_logits.softmax(1), named.label_embeddings).total

        wiped = self.context.with_edge_input(context, self.means.edge.mean)
        wiped_features = self._pair_features(wiped, self.means.corners.mean[None], scene)
        # Under sum fusion V cancels in every effect, which saves the union features; in TDE, so does F.
        visual = 0.0 if self.gate is None else self.visual_classifier(scene.union_features)
        prior = wiped_prior = 0.0 if self.gate is None and self.effect == "TDE" else expected_prior(context)
        if self.effect != "TDE":
            wiped_prior = expected_prior(
                self.context.with_decoder_input(context, self.means.decoder.mean, scene.objects)
            )
        factual = self._fuse(wiped_features if self.effect == "NIE" else features, visual, prior)
        return factual - self._fuse(wiped_features, visual, wiped_prior)


def _branch_loss(logits: Tensor, scene: Scene) -> Tensor:
    rows, targets = scene.pairs.supervised, scene.pairs.targets
    assert rows is not None and targets is not None
    return global_mean(F.cross_entropy(logits.index_select(0, rows).float(), targets[rows], reduction="none"))
