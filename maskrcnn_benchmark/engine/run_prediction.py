"""`sgg predict`, and Scene-Graph-Benchmark's TEST.CUSTUM_EVAL."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.files import Checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.images import image_files, read_image
from maskrcnn_benchmark.data.loader import Source
from maskrcnn_benchmark.data.prediction_input import JsonInput, photograph_records
from maskrcnn_benchmark.data.records import split_of
from maskrcnn_benchmark.engine import prediction_model
from maskrcnn_benchmark.engine.build_data import build_source
from maskrcnn_benchmark.engine.build_system import model_vocabulary
from maskrcnn_benchmark.engine.inference import map_images
from maskrcnn_benchmark.engine.run_testing import checkpoint_to_test
from maskrcnn_benchmark.engine.runtime import Runtime, start_runtime
from maskrcnn_benchmark.engine.systems import RelationSystem, System
from maskrcnn_benchmark.evaluation.json_predictions import json_prediction_writer
from maskrcnn_benchmark.report.prediction_files import Extras, PredictionFiles
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task, View
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError, blame, first_few
from maskrcnn_benchmark.structures.files import read_json, write_json
from maskrcnn_benchmark.structures.outputs import OutputFolder
from maskrcnn_benchmark.structures.scene_graph import SceneGraph
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CUSTOM_PREDICTION = "custom_prediction.json"
_CUSTOM_INFO = "custom_data_info.json"


def run_prediction(checkpoint: Checkpoint, cfg: CfgNode, given: Path, output: Path, top_k: int, extras: Extras) -> None:
    are_photographs = given.is_dir() or given.suffix.lower() != ".json"
    if extras.drawn_relations and given.resolve() == (output / "pictures").resolve():
        raise InputError(f"{given}: the drawings would be put among these photographs; give another --output")
    failures: list[str] = []
    is_annotated = False
    if are_photographs:
        paths = image_files(given) if given.is_dir() else [given]
        split, failures = _photographs(checkpoint, cfg, given, paths, [path.name for path in paths])
        file_vocabulary = split.vocabulary
    else:
        listed = JsonInput.read(given)
        split, file_vocabulary = _listed_images(checkpoint, cfg, listed)
        is_annotated = listed.has_boxes
    _check_gets_boxes(checkpoint, cfg, is_annotated)
    # The output is numbered as the input is, if that has all the model's names.
    written_names = file_vocabulary if file_vocabulary.has_names_of(split.vocabulary) else split.vocabulary
    if written_names != file_vocabulary:
        logger.warning(f"{given} has other classes than the model, so the labels are those of classes.json")

    files = PredictionFiles(output, split.in_vocabulary(written_names), extras, [given, checkpoint.path])
    with start_runtime(cfg) as runtime:
        source = _source(cfg, split, file_vocabulary, are_photographs)
        system = _system(checkpoint, cfg, split, runtime)
        with _predicted(cfg, system, source, runtime, top_k, extras.features) as graphs:
            translated = ((record, graph.translated(split.vocabulary, written_names)) for record, graph in graphs)
            if rank() == 0:
                files.write(translated, system.task, partial(read_image, is_photograph=are_photographs))
    logger.info(f"Predictions for {len(split):,} images are in {output}")
    _report(failures)


def run_custom_prediction(cfg: CfgNode, weight_is_explicit: bool) -> None:
    """The two files that Scene-Graph-Benchmark's notebook reads, with their conventions."""
    checkpoint, cfg = checkpoint_to_test(cfg, weight_is_explicit)
    given, output = Path(cfg.TEST.CUSTUM_PATH).expanduser(), Path(cfg.DETECTED_SGG_DIR).expanduser()
    listed = image_files(given) if given.is_dir() else read_json(given)
    if not isinstance(listed, list) or not all(isinstance(file, str | Path) for file in listed):
        raise InputError(f"{given}: TEST.CUSTUM_PATH must be a folder, or a JSON list of image paths")
    files = [Path(file).absolute() for file in listed]
    ids = [str(number) for number in range(len(files))]
    split, failures = _photographs(checkpoint, cfg, given, files, ids, View.STORED)
    _check_gets_boxes(checkpoint, cfg, is_annotated=False)
    folder = OutputFolder(output, "custom-predictions")
    folder.check_free([_CUSTOM_PREDICTION, _CUSTOM_INFO], inputs=[given])
    with start_runtime(cfg) as runtime:
        source = _source(cfg, split, split.vocabulary, are_photographs=False)
        system = _system(checkpoint, cfg, split, runtime)
        with _predicted(cfg, system, source, runtime, sys.maxsize, with_features=False) as graphs:
            if rank() == 0:
                with folder.replacing() as staging:
                    _write_custom_files(staging, source, graphs)
    logger.info(f"Wrote {_CUSTOM_PREDICTION} and {_CUSTOM_INFO} in {output}")
    _report(failures)


def _write_custom_files(folder: Path, source: Source, graphs: Iterator[tuple[ImageRecord, SceneGraph]]) -> None:
    """Boxes are in the resized image and sorted by score. Pairs are sorted by their best predicate's score."""
    with json_prediction_writer(folder / _CUSTOM_PREDICTION, meaning={}) as write_graph:
        for number, (record, graph) in enumerate(graphs):
            resized = source.resize.size_of(record, source.resize.min_sizes[0])
            graph = replace(graph, boxes=box_ops.rescale(graph.boxes, record.size, resized)).by_confidence()
            order = (-graph.predicate_scores[:, 1:].max(1)).argsort(kind="stable")
            write_graph(str(number), graph.with_pairs(order))
    vocabulary = source.split.vocabulary
    info = {
        "idx_to_files": source.split.file_names(),
        "ind_to_classes": ["__background__", *vocabulary.objects],
        "ind_to_predicates": ["__background__", *vocabulary.predicates],
    }
    write_json(folder / _CUSTOM_INFO, info)


def _listed_images(checkpoint: Checkpoint, cfg: CfgNode, listed: JsonInput) -> tuple[Split, Vocabulary]:
    """A JSON file's images in the model's vocabulary, and the file's class lists, or else the model's."""
    objects, predicates = listed.lists.objects, listed.lists.predicates
    if checkpoint.run is None and objects and predicates:  # another framework's file has no names
        model = model_vocabulary(checkpoint, listed.lists, cfg.MODEL.RELATION_ON)
    else:
        model = prediction_model.own_vocabulary(checkpoint, cfg)
    if predicates and not cfg.MODEL.RELATION_ON:
        model = Vocabulary(model.objects, predicates)
    split = listed.split(model, schema.task_of(cfg))
    return split, Vocabulary(objects or model.objects, predicates or model.predicates)


def _photographs(
    checkpoint: Checkpoint,
    cfg: CfgNode,
    given: Path,
    files: Sequence[Path],
    ids: Sequence[str],
    view: View = View.SHOWN,
) -> tuple[Split, list[str]]:
    if not (files and given.exists()):
        raise InputError(f"{given}: {'holds no image' if given.exists() else 'no such file or folder'}")
    records, failures = photograph_records(files, ids, view)
    if not records:
        _report(failures)
    for failure in failures:
        logger.warning(f"Skipped {failure}")
    with blame(given):
        return split_of(str(given), prediction_model.own_vocabulary(checkpoint, cfg), records), failures


def _report(failures: list[str]) -> None:
    if failures:
        raise InputError(f"{len(failures):,} of the files could not be read. {first_few(failures, 2, '; ')}")


def _check_gets_boxes(checkpoint: Checkpoint, cfg: CfgNode, is_annotated: bool) -> None:
    """An annotated data set is predicted as `sgg test` would, so its score can show what the detector is worth."""
    if cfg.DATASETS.DETECTIONS or (is_annotated and schema.task_of(cfg).boxes_given):
        return
    if not (is_annotated and schema.has_detector(cfg)):
        option = "a data set JSON that has them" if schema.task_of(cfg).boxes_given else "DATASETS.DETECTIONS"
        prediction_model.check_finds_boxes(cfg, checkpoint, f"give {option}")
    elif not checkpoint.detector_is_trained:
        logger.warning(f"The detector of {checkpoint.path} was never trained, so its boxes are random")


def _source(cfg: CfgNode, split: Split, file_vocabulary: Vocabulary, are_photographs: bool) -> Source:
    source = build_source(cfg, split, split.vocabulary, training=False, file_vocabulary=file_vocabulary)
    return replace(source, resize=replace(source.resize, of_photographs=are_photographs))


def _system(checkpoint: Checkpoint, cfg: CfgNode, split: Split, runtime: Runtime) -> System:
    system = prediction_model.load_for_prediction(cfg, checkpoint, split.vocabulary, runtime)
    if isinstance(system, RelationSystem) and system.task.boxes_given and not len(split.boxes.rows):
        logger.warning(f"The model was trained for {system.task}; its detector supplies the boxes and their labels")
        system.take_objects_as(Task.SGDET)
    return system


@contextmanager
def _predicted(
    cfg: CfgNode, system: System, source: Source, runtime: Runtime, top_k: int, with_features: bool
) -> Iterator[Iterator[tuple[ImageRecord, SceneGraph]]]:
    graphs = map_images(
        cfg,
        system,
        source,
        runtime,
        partial(prediction_model.predict_batch, system, top_k=top_k, with_features=with_features),
    )
    with closing(graphs):
        yield ((source.split[image], graph) for image, graph in graphs)
        for _ in graphs:  # the other processes only take part
            pass
