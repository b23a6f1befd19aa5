"""The names that Scene-Graph-Benchmark and PySGG give the tensors of their relation heads, and ours.

Each table lists parts of a name. They are replaced in order, and None drops the tensor.
"""

from collections.abc import Mapping
from typing import Any

from maskrcnn_benchmark.compat.tensor_names import Renames

OBJECT_INPUT = {
    "pos_embed.0.": "inputs.position.0.linear.",
    "pos_embed.1.": "inputs.position.0.norm.",
    "pos_embed.2.": "inputs.position.1.",
}
ATTENTION_BLOCK = {
    "slf_attn.w_qs.": "query.",
    "slf_attn.w_ks.": "key.",
    "slf_attn.w_vs.": "value.",
    "slf_attn.fc.": "output.",
    "slf_attn.layer_norm.": "attention_norm.",
    "pos_ffn.w_1.": "expand.",
    "pos_ffn.w_2.": "contract.",
    "pos_ffn.layer_norm.": "feed_forward_norm.",
}
GRAPH_INPUTS = {
    "context_layer.pairwise_feature_extractor.": "graph_inputs.",
    "obj_embed_on_prob_dist.": "inputs.embedding.",
    "obj_embed_on_pred_label.": "label_embedding.",
    **{f"graph_inputs.{theirs}": f"graph_inputs.{ours}" for theirs, ours in OBJECT_INPUT.items()},
    "obj_hidden_linear.": "summary.",
    "obj_feat_aug_finalize_fc.0.": "node.",
    "pairwise_obj_feat_updim_fc.": "roles.",
    "spt_emb.": "spatial.",
    "pairwise_rel_feat_finalize_fc.0.": "edge.",
    "rel_feature_up_dim.": "widen.",
}
_PAIR_PRODUCT = {"post_cat.": "product.joint.", "up_dim.": "product.widen.", "post_emb.": "roles."}
_CONTEXT = {
    "context_layer.": "context.",
    "obj_embed1.": "inputs.embedding.",
    "obj_embed2.": "label_embedding.",
    **OBJECT_INPUT,
}
_MOTIFS_CONTEXT = {
    **_CONTEXT,
    "obj_ctx_rnn.": "encoder.lstm.",
    "lin_obj_h.": "encoder.project.",
    "edge_ctx_rnn.": "edge_encoder.lstm.",
    "lin_edge_h.": "edge_encoder.project.",
    "decoder_rnn.obj_embed.": "decoder.embedding.",
    "decoder_rnn.input_linearity.": "decoder.from_input.",
    "decoder_rnn.state_linearity.": "decoder.from_state.",
    "decoder_rnn.out_obj.": "decoder.classifier.",
}
_TREE_CONTEXT = {
    **_CONTEXT,
    "obj_reduce.": "scorer.visual.",
    "emb_reduce.": "scorer.label.",
    "box_embed.0.": "scorer.box.linear.",
    "box_embed.1.": "scorer.box.norm.",
    "overlap_embed.0.": "scorer.overlap.linear.",
    "overlap_embed.1.": "scorer.overlap.norm.",
    "score_pre.": "scorer.mix.",
    "score_sub.": "scorer.as_column.",
    "score_obj.": "scorer.as_row.",
    "vision_prior.": "scorer.gate.",
    "bi_freq_prior.weight": "scorer.class_prior",
    "obj_ctx_rnn.multi_layer_lstm.": "encoder.layers.",
    "edge_ctx_rnn.multi_layer_lstm.": "edge_encoder.layers.",
    "treeLSTM_foreward.treeLSTM.": "up.",
    "treeLSTM_backward.treeLSTM.": "down.",
    "decoderLSTM.embed_": None,  # second names of the next two
    "decoder_rnn.obj_embed.": "decoder.embedding.",
    "decoder_rnn.out.": "decoder.classifier.",
    "decoder_rnn.decoderLSTM.": "decoder.cell.",
    ".px.": ".carry.",
    "ioffux.": "from_input.",
    "ioffuh_left.": "from_left.",
    "ioffuh_right.": "from_right.",
    "iofux.": "from_input.",
    "iofuh.": "from_parent.",
}
_BY_HEAD: dict[str, Renames] = {
    "MotifPredictor": {"untreated_": None, **_MOTIFS_CONTEXT, **_PAIR_PRODUCT, "rel_compress.": "classifier."},
    "VCTreePredictor": {"untreated_": None, **_TREE_CONTEXT, **_PAIR_PRODUCT, "ctx_compress.": "classifier."},
    "TransformerPredictor": {
        "context_layer.obj_embed1.": "objects.inputs.embedding.",
        "context_layer.obj_embed2.": "objects.label_embedding.",
        "context_layer.bbox_embed.": "objects.inputs.position.",
        "context_layer.lin_obj.": "objects.project.",
        "context_layer.context_obj.layer_stack.": "objects.blocks.",
        "context_layer.out_obj.": "objects.classifier.",
        "context_layer.lin_edge.": "project.",
        "context_layer.context_edge.layer_stack.": "blocks.",
        **ATTENTION_BLOCK,
        **_PAIR_PRODUCT,
        "rel_compress.": "classifier.",
        "ctx_compress.": "role_classifier.",
    },
    "IMPPredictor": {
        "context_layer.": "",
        "up_dim.": "widen.",
        "obj_unary.": "node_input.",
        "edge_unary.": "edge_input.",
        "sub_vert_w_fc.0.": "from_subject.",
        "obj_vert_w_fc.0.": "from_object.",
        "out_edge_w_fc.0.": "to_subject.",
        "in_edge_w_fc.0.": "to_object.",
        "obj_fc.": "object_classifier.",
        "rel_fc.": "classifier.",
    },
}


def head_renames(head: str, options: Mapping[str, Any]) -> Renames:
    """The table for a head with these options. It is empty for a head whose checkpoints we do not read."""
    if head == "CausalAnalysisPredictor":
        return _causal(_MOTIFS_CONTEXT if options["context_layer"] == "motifs" else _TREE_CONTEXT)
    if head == "BGNNPredictor":
        return _bgnn(options["graph_iteration_num"])
    return _BY_HEAD.get(head, {})


def _causal(context: Renames) -> Renames:
    return {
        "context_layer.untreated_dcd_feat": "means.decoder.mean",
        "context_layer.untreated_edg_feat": "means.edge.mean",
        "untreated_spt": "means.corners.mean",
        "untreated_": None,
        "avg_post_ctx": None,
        **context,
        "post_emb.": "roles.",
        "post_cat.0.": "joint.",
        "spt_emb.": "spatial.",
        "ctx_compress.": "context_classifier.",
        "vis_compress.": "visual_classifier.",
        "ctx_gate_fc.": "gate.",
    }


def _bgnn(num_steps: int) -> Renames:
    steps: dict[str, str] = {}
    for step in range(num_steps):
        steps |= {
            f"gate_sub2pred.{step}.w.": f"steps.{step}.from_subject.",
            f"gate_obj2pred.{step}.w.": f"steps.{step}.from_object.",
            f"gate_pred2sub.{step}.w.": f"steps.{step}.to_subject.",
            f"gate_pred2obj.{step}.w.": f"steps.{step}.to_object.",
            f"object_msg_fusion.{step}.": f"steps.{step}.node_update.",
            f"pred_msg_fusion.{step}.": f"steps.{step}.edge_update.",
        }
    return {
        **dict.fromkeys(["freq_lambda", "padding_feature", "obj_pair2rel_fuse.", "gate_weight"]),
        **GRAPH_INPUTS,
        "context_layer.": "",
        "relation_conf_aware_models.": "estimators.",
        "obj_sem_embed.": "embedding.",
        "obj_pos_embed.": "position.",
        "proposal_box_feat_extract.1.": "of_objects.",
        "vis_embed.1.": "of_edge.",
        "proposal_feat_fusion.": "mix.",
        "proposal_relness_cls_fc.": "by_class.",
        "fusion_layer.": "overall.",
        "learnable_relness_score_gating_recalibration.": "",
        "obj_downdim_fc.0.": "node_input.",
        "rel_downdim_fc.0.": "edge_input.",
        **steps,
        ".wih.": ".of_message.",
        ".whh.": ".of_state.",
        "rel_classifier.": "classifier.",
        "obj_classifier.": "object_classifier.",
    }
