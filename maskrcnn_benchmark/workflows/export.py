"""`sgg export`: a model as a slim folder, and as ONNX graphs."""

import logging
import shutil
from pathlib import Path

import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.loader import stored_statistics
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.model_folder import CONFIG_FILE, WEIGHTS_FILE, write_model_folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.files import read_json, write_text
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.readers import pixels
from maskrcnn_benchmark.inference.export import onnx_graphs
from maskrcnn_benchmark.inference.export.card import model_card
from maskrcnn_benchmark.inference.export.slim import copy_local_networks, slim_checkpoint
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames, name_contents
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.record import WEIGHTS, Content, Difference, Record
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CARD = "README.md"
_EXAMPLE_FILES = (Path(onnx_graphs.__file__).with_name("onnx_example.py"), Path(pixels.__file__))


def run_export(checkpoint: Checkpoint, cfg: CfgNode, folder: Path, wanted: WantedNames, with_onnx: bool) -> None:
    """`wanted` become the names that the exported model predicts unless it is given others."""
    setup = Setup.of(checkpoint, cfg, wanted)
    spec = model_spec(cfg, stored_statistics(checkpoint, setup.of_weights))
    names = [WEIGHTS_FILE, CONFIG_FILE, _CARD]
    if with_onnx:
        onnx_graphs.check_exportable(schema.KIND.entry(cfg), schema.SCORER.part(cfg), spec)
        names += [onnx_graphs.DETECTOR_FILE, onnx_graphs.RELATIONS_FILE, *(file.name for file in _EXAMPLE_FILES)]
    output = OutputFolder(folder, "model")
    output.check_free(names, inputs=[checkpoint.path])

    model = setup.load(Runtime(torch.device("cpu")))
    for_names = model.for_names(setup.names)
    setup.check_can_find(for_names)
    slim = slim_checkpoint(cfg, model, checkpoint, setup.names)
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
        if output.listed() and (differences := _differences(output, staging)):
            output.move_aside(differences)  # it may be the only copy of that model
        size = sum(file.stat().st_size for file in staging.rglob("*") if file.is_file())
    logger.info(f"The model is in {folder}: {size / 1e6:,.1f} MB")


def _differences(earlier: OutputFolder, new: Path) -> list[Difference]:
    """How the model that is there differs from the new one."""
    if not earlier.written_earlier([CONFIG_FILE]):
        return [Difference(CONFIG_FILE, "changed", "new")] if (earlier.folder / WEIGHTS_FILE).exists() else []
    return _record_of(earlier.folder).differences(_record_of(new))


def _record_of(folder: Path) -> Record:
    config = read_json(folder / CONFIG_FILE)
    weights = Content(config["saved_as"], {"contents": config["weights_digest"]})
    names = Vocabulary.from_lists(*(config["default_names"][key] for key in ("object_classes", "predicate_classes")))
    return Record(config["settings"], {WEIGHTS: weights, **name_contents(names)})
