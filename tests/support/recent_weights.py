"""The tensors of SHA's, SQUAT's, DRM's and REACT++'s releases, under our heads' names."""

import re

import torch

from maskrcnn_benchmark.compat.head_tensor_names import ATTENTION_BLOCK, GRAPH_INPUTS

_CELL = re.compile(r"(SA_transformer_encoder|CA_transformer_encoder|entity2prd|prd2entity)\.transformer_layer\.")
_HYBRID = {
    "context_layer.": "",
    "obj_embed1.": "objects.input_embedding.",
    "bbox_embed.": "objects.position.",
    "lin_obj_visual.": "objects.encoder.visual_input.",
    "lin_obj_textual.": "objects.encoder.textual_input.",
    "out_obj.": "objects.classifier.",
    "context_obj.": "objects.encoder.",
    "cross_module.": "layers.",
    "cross_encoder.": "layers.",
    "SA_Cell_vis.": "visual_self.",
    "CA_Cell_vis.": "visual_cross.",
    "SA_Cell_txt.": "textual_self.",
    "CA_Cell_txt.": "textual_cross.",
    **ATTENTION_BLOCK,
}


def renamed(state, parts):
    """Each part of a name is replaced in turn. A fused projection is split, and a 1x1 convolution loses its axis."""
    new = {}
    for name, tensor in state.items():
        name = _CELL.sub("", name)
        for theirs, ours in parts.items():
            name = name.replace(theirs, ours)
        if "in_proj_" in name:
            for role, third in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                new[name.replace("in_proj_", f"{role}.")] = third
        else:
            new[name] = tensor.squeeze(2) if tensor.ndim == 3 else tensor
    return new


def joined_classifier(state, of_product, of_roles):
    return {
        "weight": torch.cat([state[f"{of_product}.weight"], state[f"{of_roles}.weight"]], 1),
        "bias": state[f"{of_product}.bias"] + state[f"{of_roles}.bias"],
    }


def sha(state):
    parts = {
        **_HYBRID,
        "obj_embed2.": "objects.label_embedding.",
        "lin_edge_visual.": "edge_encoder.visual_input.",
        "lin_edge_textual.": "edge_encoder.textual_input.",
        "context_edge.": "edge_encoder.",
        "post_emb.": "roles.",
        "post_cat.": "product.joint.",
    }
    maps = ("rel_compress", "ctx_compress") if "rel_compress.bias" in state else ("rel_classifer_5", "rel_compress_5")
    classifier = {f"classifier.{name}": tensor for name, tensor in joined_classifier(state, *maps).items()}
    return renamed(state, parts) | classifier


def drm(state):
    parts = {
        **_HYBRID,
        "obj_embed_tpt.": "objects.label_embedding.",
        "prd_init_fusion.": "pair_input.",
        "lin_edge_visual_obj.": "object_input.",
        "context_edge_prd.": "",
        "SA_Cell_prd.": "pair_self.",
        "CA_Cell_prd.": "pair_cross.",
        "SA_Cell_ent.": "object_self.",
        "CA_Cell_ent.": "object_cross.",
        "lin_edge_visual_tpt.": "visual_roles.",
        "lin_edge_textual_tpt.": "textual_roles.",
        "tpt_init_fusion_vis.": "triplet_encoder.visual_input.",
        "tpt_init_fusion_txt.": "triplet_encoder.textual_input.",
        "context_edge_tpt.": "triplet_encoder.",
        "_post_cat.": "_branch.gate.",
        "_vis_proj.": "_branch.gated_projector.",
        "_prd_proj.": "_branch.context_projector.",
        "_predictor.": "_branch.classifier.",
    }
    return renamed(state, parts)


def squat(state):
    parts = {
        **GRAPH_INPUTS,
        "context_layer.": "",
        "m2m_decoder.": "",
        "self_attn.": "among_queries.",
        "self_attn_node.": "among_nodes.",
        "multihead_attn_e2e.": "to_edges.",
        "multihead_attn_e2n.": "to_nodes.",
        "out_proj.": "output.",
        "linear1.": "feed_forward.0.",
        "linear2.": "feed_forward.3.",
        "norm1.": "query_norm.",
        "norm1_unary.": "node_norm.",
        "norm2.": "cross_norm.",
        "norm3.": "feed_forward_norm.",
        "mask_predictor.": "selectors.query.",
        "mask_predictor_e2e.": "selectors.edge_key.",
        "mask_predictor_n2e.": "selectors.node_key.",
        "layer1.": "encode.",
        "layer2.": "score.",
        "rel_classifier.": "classifier.",
    }
    return renamed(state, parts)


def react(state):
    parts = {
        "predictor.": "",
        "proto_weight": "prototypes.initial",
        "proto_ema.protos": "prototypes.means",
        "proto_ema.counts": "prototypes.counts",
        "logit_scale": "log_scale",
        ".scale": ".weight",
        "vis_proj.": "roles.",
        "obj_embed.": "class_vectors.",
        "obj_lift.": "class_table.",
        "gate_proj.": "gate.",
        "value_proj.": "value.",
        "out_proj.": "output.",
        ".out.": ".output.",
        "q_proj.": "query.",
        "k_proj.": "key.",
        "v_proj.": "value.",
        "sub_sem_attn.": "class_attention.0.",
        "obj_sem_attn.": "class_attention.1.",
        "vis_sem_norm.": "role_norm.",
        "sub_ffn.": "role_refinement.0.unit.",
        "obj_ffn.": "role_refinement.1.unit.",
        "sub_norm.": "role_refinement.0.norm.",
        "obj_norm.": "role_refinement.1.norm.",
        "compose_ffn.": "pair_refinement.unit.",
        "compose_norm.": "pair_refinement.norm.",
        "scene_proj.": "scene_input.",
        "scene_cross_attn.": "scene_attention.",
        "scene_gate.": "scene_gate.1.",
        "scene_norm.": "scene_gate.0.",
        "proj_head.": "project.",
        "union_feature_extractor.proj_lin.": "scene_encoder.project.",
        "union_feature_extractor.aifi.": "scene_encoder.",
        "self_attn.": "attention.",
        "norm1.": "attention_norm.",
        "norm2.": "feed_forward.0.",
        "linear1.": "feed_forward.1.",
        "linear2.": "feed_forward.3.",
    }
    return renamed(state, parts)
