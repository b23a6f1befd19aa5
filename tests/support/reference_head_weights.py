"""The weights of tests/reference/heads, under our names and in our layout."""

import torch

from maskrcnn_benchmark.compat.head_tensor_names import ATTENTION_BLOCK, GRAPH_INPUTS, OBJECT_INPUT

GRAPH_HEAD = {**GRAPH_INPUTS, "context_layer.": "", "rel_classifier.": "classifier."}


def renamed(state, names):
    """Each part of a name is replaced in turn."""
    result = {}
    for name, tensor in state.items():
        for old, new in names.items():
            name = name.replace(old, new, 1)
        result[name] = tensor
    return result


def gps_net(state):
    names = {
        "obj2obj_gating_model.ws.0.": "as_subject.",
        "obj2obj_gating_model.wo.0.": "as_object.",
        "obj2obj_gating_model.wu.0.": "as_edge.",
        "obj2obj_gating_model.w.0.": "score.",
        "obj2obj_msg_gen.message_fc.0.": "value.",
        "obj2obj_msg_gen.output_fc.": "transform.",
        "inst_feat_down_dim_fcs.0.0.": "own.0.",
        "inst_feat_down_dim_fcs.1.0.": "own.1.",
        "obj2obj_msg_fuse.0.": "update.",
        "context_layer.pairwise_obj_feat_updim_fc.0.": "roles.",
        "context_layer.pairwise_rel_feat_finalize_fc.0.": "joint.",
    }
    return renamed(renamed(state, names), GRAPH_HEAD)


def msdn(state):
    names = {
        "obj_downdim_fc.0.": "node_input.",
        "rel_downdim_fc.0.": "edge_input.",
        "gate_sub2pred.w.": "steps.0.from_subject.",
        "gate_obj2pred.w.": "steps.0.from_object.",
        "gate_pred2sub.w.": "steps.0.to_subject.",
        "gate_pred2obj.w.": "steps.0.to_object.",
        "object_msg_fusion.": "steps.0.node_update.",
        "pred_msg_fusion.": "steps.0.edge_update.",
        "wih.": "of_message.",
        "whh.": "of_state.",
    }
    return renamed(state, GRAPH_HEAD | names)


def graph_rcnn(state):
    names = {
        "obj_embedding.": "node_input.",
        "rel_embedding.": "edge_input.",
        "obj_hidden_embedding.1.": "node_scores.",
        "rel_hidden_embedding.1.": "edge_scores.",
    }
    ours = renamed(state, GRAPH_HEAD | names)
    for theirs, level in (("gcn_collect_feat", "on_features"), ("gcn_collect_score", "on_scores")):
        for number, unit in enumerate(["to_subject", "to_object", "from_subject", "from_object", "from_nodes"]):
            source, attention = f"{theirs}.collect_units_fc.{number}", f"{theirs}.collect_units_att_module.{number}"
            query, key, value = ours[f"{attention}.in_proj_weight"].chunk(3)
            query_bias, _, value_bias = ours[f"{attention}.in_proj_bias"].chunk(3)
            output = ours[f"{attention}.out_proj.weight"]
            output_bias = ours[f"{attention}.out_proj.bias"] + output @ value_bias
            if unit in ("from_subject", "from_object"):  # attention over one source is a linear map
                tensors = {"0.weight": ours[f"{source}.weight"], "0.bias": ours[f"{source}.bias"]}
                tensors |= {"2.weight": output @ value, "2.bias": output_bias}
            else:
                tensors = {"source.weight": ours[f"{source}.weight"], "source.bias": ours[f"{source}.bias"]}
                tensors |= {"query.weight": query, "query.bias": query_bias, "key.weight": key, "value.weight": value}
                tensors |= {"output.weight": output, "output.bias": output_bias}
            ours |= {f"{level}.{unit}.{name}": tensor for name, tensor in tensors.items()}
    return ours


def pe_net(state):
    names = {
        **OBJECT_INPUT,
        "inputs.": "object_classifier.0.",
        "obj_embed1.": "object_classifier.0.embedding.",
        "lin_obj_cyx.": "object_classifier.1.",
        "out_obj.": "object_classifier.2.",
        "layers.0.": "0.",
        "layers.1.": "3.",
        "post_emb.": "roles.",
        "logit_scale": "log_scale",
        "obj_embed.": "label_embedding.",
        "rel_embed.": "predicate_embedding.",
        "W_sub.": "subject.",
        "W_obj.": "object.",
        "W_pred.": "prototype.",
        "vis2sem.": "to_semantic.",
        "down_samp.": "union.",
        "project_head.": "project.2.",
        "gate_sub.": "blend_subject.gate.",
        "linear_sub.": "blend_subject.refine.0.",
        "norm_sub.": "blend_subject.norm.",
        "gate_obj.": "blend_object.gate.",
        "linear_obj.": "blend_object.refine.0.",
        "norm_obj.": "blend_object.norm.",
        "gate_pred.": "blend_pair.gate.",
        "linear_rel_rep.": "blend_pair.refine.0.",
        "norm_rel_rep.": "blend_pair.norm.",
    }
    ours = renamed(state, names)
    for name in ("roles.weight", "roles.bias"):
        as_object, as_subject = ours[name].chunk(2)
        ours[name] = torch.cat([as_subject, as_object])
    return ours


def sg_transformer(state):
    names = {
        "obj_context_layer.": "objects.",
        "obj_embed1.": "inputs.embedding.",
        "obj_embed2.": "label_embedding.",
        "bbox_embed.": "inputs.position.",
        "lin_obj.": "project.",
        "out_obj.": "classifier.",
        "context_obj.layer_stack.": "blocks.",
        "edge_context_layer.context_edge.layer_stack.": "blocks.",
        "co_attn.": "slf_attn.",
        **ATTENTION_BLOCK,
        "edge_context_layer.lin_edge.": "token_of_objects.",
        "lin_rel.": "feature_of_roles.",
        "post_emb.": "roles.",
        "rel_compress.": "classifier.",
    }
    ours = {name: tensor.squeeze(2) if tensor.ndim == 3 else tensor for name, tensor in renamed(state, names).items()}
    columns = ours["token_of_objects.weight"].split([20, 12, 12, 128, 128], 1)
    union, subject_label, object_label, subject_position, object_position = columns
    ours["token_of_union.weight"] = union
    ours["token_of_objects.weight"] = torch.cat([subject_label, subject_position, object_label, object_position], 1)
    as_subject, token, as_object = ours["feature_of_roles.weight"].chunk(3, 1)
    ours["feature_of_token.weight"] = token
    ours["feature_of_roles.weight"] = torch.cat([as_subject, as_object], 1)
    return ours
