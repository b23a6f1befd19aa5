"""A model's logits and features for a whole split, in one HDF5 file. `Experiment.write_outputs` lists its tables."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common.devices import by_image
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.engine.evaluation import map_images
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.modeling.relation.pairs import best_rows
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import Batch

_FORMAT = "sgg raw outputs"
_STARTS = {"object_starts": "labels", "pair_starts": "pairs", "relation_starts": "relations"}  # and whose rows
_HALF_MAX = np.finfo(np.float16).max

Tables = dict[str, np.ndarray]


def write_raw_outputs(
    model: TwoStage, prepared: PreparedSplit, path: Path, with_features: bool, top_k: int | None
) -> None:
    """It replaces only an earlier file of this kind. Images are written as they come, so memory does not grow."""
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path}: would be overwritten, and is not a file of raw outputs")
    compute = partial(_tables_of_batch, model, with_features, top_k)
    images = map_images(model, prepared, compute)
    with closing(images), atomic_path(path) as unfinished, h5py.File(unfinished, "w", locking=False) as file:
        file.attrs.update(format=_FORMAT, version=1, task=str(model.spec.task))
        text = h5py.string_dtype()
        file.create_dataset("object_classes", data=["__background__", *model.vocabulary.objects], dtype=text)
        file.create_dataset("predicate_classes", data=["__background__", *model.vocabulary.predicates], dtype=text)
        file.create_dataset("image_ids", data=prepared.split.ids.tolist(), dtype=text)
        _write_tables(file, (tables for _, tables in images))


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as stream, h5py.File(stream) as file:
            return str(file.attrs.get("format")) == _FORMAT
    except OSError:  # it is no HDF5 file
        return False


def _write_tables(file: h5py.File, images: Iterable[Tables]) -> None:
    starts: dict[str, list[int]] = {name: [0] for name in _STARTS}
    datasets: dict[str, h5py.Dataset] = {}  # kept open, or each append would compress its chunk again
    for tables in images:
        if datasets and ("object_features" in tables) != ("object_features" in datasets):
            raise InputError("the objects' features come from the images' files, and only some of those are there")
        for name, rows in tables.items():
            if name not in datasets:
                datasets[name] = _new_table(file, name, rows)
            end = len(datasets[name])
            datasets[name].resize(end + len(rows), axis=0)
            datasets[name][end:] = rows
        for name, table in _STARTS.items():
            if table in datasets:
                starts[name].append(len(datasets[table]))
    for name, table in _STARTS.items():
        if table in datasets:
            file[name] = starts[name]


def _new_table(file: h5py.File, name: str, example: np.ndarray) -> h5py.Dataset:
    row_shape = example.shape[1:]
    rows_per_chunk = max(1, 2**18 // (example.itemsize * int(np.prod(row_shape))))
    return file.create_dataset(
        name,
        shape=(0, *row_shape),
        maxshape=(None, *row_shape),
        dtype=example.dtype,
        chunks=(rows_per_chunk, *row_shape),
        compression="gzip",
        compression_opts=1,
        shuffle=True,
    )


def _tables_of_batch(
    model: TwoStage, with_features: bool, top_k: int | None, batch: Batch, records: list[ImageRecord]
) -> list[Tables]:
    task = model.spec.task
    output = model(batch, task, needs_features=False, for_caller=with_features)
    relations = output.relations
    boxes, labels, scores = model.spec.inference.decoder.final_objects(output)
    of_objects = {"boxes": boxes, "labels": labels.int(), "scores": scores}
    of_pairs = {"pairs": output.pairs.within_images(output.objects).int(), "logits": relations.predicate_logits}
    if with_features:
        features = {"object_features": model.object_features(output), "pair_features": relations.pair_features}
        for name, rows in features.items():
            if rows.shape[1]:
                group = of_objects if name == "object_features" else of_pairs
                group[name] = rows.float().clamp(-_HALF_MAX, _HALF_MAX).half()
    best = relations.predicate_logits.softmax(1)[:, 1:].amax(1)
    triplet_scores = best * output.pairs.of_subject(scores) * output.pairs.of_object(scores)

    object_tables = {name: by_image(rows, output.objects.segments.counts) for name, rows in of_objects.items()}
    pair_tables = {name: by_image(rows, output.pairs.segments.counts) for name, rows in of_pairs.items()}
    ranking = by_image(triplet_scores, output.pairs.segments.counts)
    images = []
    for image, (sample, record) in enumerate(zip(batch.samples, records, strict=True)):
        tables = {name: rows[image] for name, rows in object_tables.items()}
        pairs = {name: rows[image] for name, rows in pair_tables.items()}
        if task.boxes_given:
            tables |= {"boxes": record.boxes, "relations": record.relations.astype(np.int32)}
            tables["true_labels"] = record.labels.astype(np.int32)
            pairs["targets"] = _targets(pairs["pairs"], record)
        else:
            tables["boxes"] = box_ops.rescale(tables["boxes"], sample.size, record.size)
        images.append(tables | _best_pairs(pairs, ranking[image], top_k))
    return images


def _targets(pairs: np.ndarray, record: ImageRecord) -> np.ndarray:
    """[P] the last annotated predicate of each of the [P, 2] pairs, or 0."""
    table = np.zeros((len(record.boxes),) * 2, np.int32)
    subjects, objects, predicates = record.relations.T
    table[subjects, objects] = predicates
    return table[pairs[:, 0], pairs[:, 1]]


def _best_pairs(pairs: Tables, scores: np.ndarray, top_k: int | None) -> Tables:
    """The rows of the `top_k` best [P] scores, and of every annotated pair."""
    if top_k is None:
        return pairs
    kept = best_rows(scores, top_k)
    if "targets" in pairs:
        kept = np.union1d(kept, np.flatnonzero(pairs["targets"]))
    return {name: rows[kept] for name, rows in pairs.items()}
