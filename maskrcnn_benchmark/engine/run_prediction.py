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
from maskrcnn_benchmark.engine.systems import RelationSystem
from maskrcnn_benchmark.evaluation.json_predictions import write_json_predictions
from maskrcnn_benchmark.report.prediction_files import Extras, write_predictions
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task, View
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError, blame, first_few
from maskrcnn_benchmark.structures.files import read_json, write_json
from maskrcnn_benchmark.structures.scene_graph import SceneGraph
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def run_prediction(checkpoint: Checkpoint, cfg: CfgNode, given: Path, output: Path, top_k: int, extras: Extras) -> None:
    written = (output / name for name in ("predictions.json", "classes.json", "pictures"))
    if {given.resolve(), given.resolve().parent} & {path.resolve() for path in written}:
        raise InputError(f"{given}: would be overwritten; give another --output")
    are_photographs = given.is_dir() or given.suffix.lower() != ".json"
    failures: list[str] = []
    if are_photographs:
        files = image_files(given) if given.is_dir() else [given]
        split, failures = _photographs(checkpoint, cfg, given, files, [file.name for file in files])
        file_vocabulary = split.vocabulary
    else:
        split, file_vocabulary = _listed_images(checkpoint, cfg, given)
    # The output is numbered as the input is, if that has all the model's names.
    written_names = file_vocabulary if file_vocabulary.has_names_of(split.vocabulary) else split.vocabulary
    if written_names != file_vocabulary:
        logger.warning(f"{given} has other classes than the model, so the labels are those of classes.json")

    with start_runtime(cfg) as runtime:
        source = _source(checkpoint, cfg, split, file_vocabulary, are_photographs)
        with _predicted(checkpoint, cfg, source, runtime, top_k, extras.features) as graphs:
            translated = ((record, graph.translated(split.vocabulary, written_names)) for record, graph in graphs)
            if rank() == 0:
                read = partial(read_image, is_photograph=are_photographs)
                write_predictions(output, split.in_vocabulary(written_names), translated, extras, read)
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
    with start_runtime(cfg) as runtime:
        source = _source(checkpoint, cfg, split, split.vocabulary, are_photographs=False)

        def as_theirs(record: ImageRecord, graph: SceneGraph) -> SceneGraph:
            resized = source.resize.size_of(record, cfg.INPUT.MIN_SIZE_TEST)
            graph = replace(graph, boxes=box_ops.rescale(graph.boxes, record.size, resized)).by_confidence()
            return graph.with_pairs((-graph.predicate_scores[:, 1:].max(1)).argsort(kind="stable"))

        with _predicted(checkpoint, cfg, source, runtime, sys.maxsize, False) as graphs:
            if rank() == 0:
                keyed = ((str(number), as_theirs(*predicted)) for number, predicted in enumerate(graphs))
                write_json_predictions(output / "custom_prediction.json", keyed)
                names = {"ind_to_classes": split.vocabulary.objects, "ind_to_predicates": split.vocabulary.predicates}
                info = {key: ["__background__", *classes] for key, classes in names.items()}
                write_json(output / "custom_data_info.json", {"idx_to_files": split.file_names(), **info})
    logger.info(f"Wrote custom_prediction.json and custom_data_info.json in {output}")
    _report(failures)


def _listed_images(checkpoint: Checkpoint, cfg: CfgNode, given: Path) -> tuple[Split, Vocabulary]:
    """A JSON file's images in the model's vocabulary, and the file's class lists, or else the model's."""
    listed = JsonInput.read(given)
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


def _source(
    checkpoint: Checkpoint, cfg: CfgNode, split: Split, file_vocabulary: Vocabulary, are_photographs: bool
) -> Source:
    if not (len(split.boxes.rows) and schema.task_of(cfg).boxes_given) and not cfg.DATASETS.DETECTIONS:
        prediction_model.check_finds_boxes(cfg, checkpoint, "give a data set JSON that has them")
    source = build_source(cfg, split, split.vocabulary, training=False, file_vocabulary=file_vocabulary)
    return replace(source, resize=replace(source.resize, of_photographs=are_photographs))


@contextmanager
def _predicted(
    checkpoint: Checkpoint, cfg: CfgNode, source: Source, runtime: Runtime, top_k: int, with_features: bool
) -> Iterator[Iterator[tuple[ImageRecord, SceneGraph]]]:
    system = prediction_model.load_for_prediction(cfg, checkpoint, source.split.vocabulary, runtime)
    if isinstance(system, RelationSystem) and system.task.boxes_given and not len(source.split.boxes.rows):
        logger.warning(f"The model was trained for {system.task}; its detector supplies the boxes and their labels")
        system.take_objects_as(Task.SGDET)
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
