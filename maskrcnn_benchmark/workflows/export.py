"""`sgg export`: a model as a slim folder, and as ONNX graphs."""

import logging
import shutil
from pathlib import Path

import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.loader import load_model, stored_statistics, vocabulary_without_data
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.model_folder import CONFIG_FILE, WEIGHTS_FILE, write_model_folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.files import write_text
from maskrcnn_benchmark.data.readers import pixels
from maskrcnn_benchmark.inference.export import onnx_graphs
from maskrcnn_benchmark.inference.export.card import model_card
from maskrcnn_benchmark.inference.export.slim import copy_local_networks, slim_checkpoint
from maskrcnn_benchmark.inference.prediction import WantedNames, check_can_find
from maskrcnn_benchmark.runs.folders import OutputFolder

logger = logging.getLogger(__name__)

_CARD = "README.md"
_EXAMPLE_FILES = (Path(onnx_graphs.__file__).with_name("onnx_example.py"), Path(pixels.__file__))


def run_export(checkpoint: Checkpoint, cfg: CfgNode, folder: Path, wanted: WantedNames, with_onnx: bool) -> None:
    """`wanted` become the names that the exported model predicts unless it is given others."""
    vocabulary = vocabulary_without_data(checkpoint, cfg)
    spec = model_spec(cfg, stored_statistics(checkpoint, vocabulary))
    names = [WEIGHTS_FILE, CONFIG_FILE, _CARD]
    if with_onnx:
        onnx_graphs.check_exportable(spec)
        names += [onnx_graphs.DETECTOR_FILE, onnx_graphs.RELATIONS_FILE, *(file.name for file in _EXAMPLE_FILES)]
    output = OutputFolder(folder, "model")
    output.check_free(names, inputs=[checkpoint.path])

    model = load_model(cfg, checkpoint, spec.stats, Runtime(torch.device("cpu"))).eval()
    model.check_ready()
    default_names = wanted.or_else(checkpoint.default_names or vocabulary)
    for_names = model.for_names(default_names)
    check_can_find(for_names, wanted)
    slim = slim_checkpoint(cfg, model, checkpoint, default_names)
    with output.replacing() as staging:
        write_model_folder(staging, slim)
        write_text(staging / _CARD, model_card(cfg, slim, with_onnx))
        copy_local_networks(cfg, staging)
        if with_onnx:
            logger.info("Writing the ONNX graphs. A large detector takes a minute")
            onnx_graphs.write_graphs(for_names, staging)
        if (staging / onnx_graphs.DETECTOR_FILE).exists():
            for file in _EXAMPLE_FILES:
                shutil.copyfile(file, staging / file.name)
        size = sum(file.stat().st_size for file in staging.rglob("*") if file.is_file())
    logger.info(f"The model is in {folder}: {size / 1e6:,.1f} MB")
