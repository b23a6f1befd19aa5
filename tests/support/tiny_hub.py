"""Tiny random models in the layout of the Hugging Face Hub, made by the libraries that load the real ones."""

import string

import timm
import torch
import transformers
from timm.models._hub import save_for_hf
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

_LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_MAX_TOKENS = 40
DETR_CLASSES = ["N/A", "Disc", "box", "unicorn"]
CLOSED_FAMILIES = [
    *("Detr", "ConditionalDetr", "DabDetr", "DeformableDetr", "TableTransformer", "Yolos"),
    *("RTDetr", "RTDetrV2", "DFine", "Deimv2", "LwDetr", "RfDetr"),
]


def _tokenizer():
    """One token for each letter. The end token has the highest id, by which OWL-ViT finds it."""
    pieces = ["[PAD]", "[UNK]", *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    ids = {piece: number for number, piece in enumerate([*pieces, "[BOS]", "[EOS]"])}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [(token, ids[token]) for token in ("[BOS]", "[EOS]")]
    tokenizer.post_processor = processors.TemplateProcessing(single="[BOS] $A [EOS]", special_tokens=ends)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]", model_max_length=_MAX_TOKENS
    )


def _save_owl(folder, family):
    tokenizer = _tokenizer()
    text = _LAYERS | {"vocab_size": len(tokenizer), "max_position_embeddings": _MAX_TOKENS}
    text |= {"bos_token_id": len(tokenizer) - 2, "eos_token_id": len(tokenizer) - 1}
    vision = _LAYERS | {"image_size": 64, "patch_size": 16}
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision, projection_dim=16)
    model = getattr(transformers, f"{family}ForObjectDetection")(config)
    for head in (model.class_head, model.box_head):
        for parameter in head.parameters():
            torch.nn.init.normal_(parameter, std=0.15)  # as initialised, its scores are all 0 or 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(size={"height": 64, "width": 64}).save_pretrained(folder)


def _save_detr(folder):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"])
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        num_queries=12,
        init_std=0.5,
        id2label=dict(enumerate(DETR_CLASSES)),
    )
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 100}).save_pretrained(folder)


def _closed_config(family):
    """The config of a detector like DETR, and its image processor."""
    width = {"hidden_size" if family == "DabDetr" else "d_model": 16}
    decoder = width | {"decoder_layers": 2, "decoder_ffn_dim": 16, "num_queries": 12}
    both = decoder | {"encoder_layers": 1, "encoder_ffn_dim": 16}
    both |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    stages = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "out_indices": [2, 3, 4]}
    by_edges, square = {"shortest_edge": 88, "longest_edge": 155}, {"height": 64, "width": 64}
    if family == "Yolos":
        options = _LAYERS | {"image_size": [64, 96], "num_detection_tokens": 12, "initializer_range": 0.2}
        return options, transformers.YolosImageProcessor(size=by_edges)
    if family in ("RTDetr", "RTDetrV2", "DFine", "Deimv2"):
        options = both | {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 16, "decoder_in_channels": [16] * 3}
        options |= {"backbone_config": transformers.RTDetrResNetConfig(**stages), "initializer_range": 0.2}
        return options, transformers.RTDetrImageProcessor(size=square)
    if family in ("RfDetr", "LwDetr"):
        options = decoder | {"group_detr": 1, "decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2}
        vit = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "out_indices": [1]}
        vit |= {"image_size": 64, "patch_size": 8}
        if family == "RfDetr":
            options["backbone_config"] = transformers.RfDetrDinov2Config(**vit, num_windows=2)
            return options, transformers.RfDetrImageProcessor(size=square)
        options |= {"backbone_config": transformers.LwDetrViTConfig(**vit), "projector_scale_factors": [1.0]}
        return options, transformers.DeformableDetrImageProcessor(size=square)
    options = both | {"backbone_config": transformers.ResNetConfig(**stages), "init_std": 0.2}
    if family == "DeformableDetr":
        options["d_model"] = 32  # for its group norms
    processor = {"TableTransformer": "Detr", "DabDetr": "ConditionalDetr"}.get(family, family)
    return options, getattr(transformers, f"{processor}ImageProcessor")(size=by_edges)


def save_closed_detector(folder, family):
    """One of CLOSED_FAMILIES."""
    options, processor = _closed_config(family)
    config = getattr(transformers, f"{family}Config")(**options, id2label=dict(enumerate(DETR_CLASSES)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        getattr(transformers, f"{family}ForObjectDetection")(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _save_text_encoder(folder):
    tokenizer = _tokenizer()
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **_LAYERS)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_tiny_sam(folder):
    """One layer attends within windows, and one over all 20 rows, which are more than go at once."""
    vision = {"hidden_size": 16, "output_channels": 16, "mlp_dim": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    square = {"image_size": 160, "patch_size": 8}
    config = transformers.SamConfig(
        vision_config=vision | square | {"window_size": 6, "global_attn_indexes": [1], "num_pos_feats": 8},
        prompt_encoder_config=square | {"hidden_size": 16},
        mask_decoder_config={"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 2, "iou_head_hidden_dim": 16},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = transformers.SamModel(config)
        for name, parameter in network.named_parameters():
            if "norm" not in name and "bias" not in name:
                torch.nn.init.normal_(parameter, std=0.5)
    network.save_pretrained(folder)
    sizes = {"size": {"longest_edge": 160}, "pad_size": {"height": 160, "width": 160}}
    transformers.SamImageProcessor(**sizes).save_pretrained(folder)
    return folder


def save_tiny_models(root):
    """The folders owlvit, owlv2, detr, text and vit."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _save_owl(root / "owlvit", "OwlViT")
        _save_owl(root / "owlv2", "Owlv2")
        _save_detr(root / "detr")
        _save_text_encoder(root / "text")
        save_for_hf(timm.create_model("test_vit"), str(root / "vit"), safe_serialization=True)
    return root
