"""The data of the ready model: three vocabularies, each with annotations that have no pixels and with photographs."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.data.convert.completion import from_drafts
from maskrcnn_benchmark.data.convert.sizes import read_sizes
from maskrcnn_benchmark.data.convert.vrd import read_vrd
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, View
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

# What it predicts unless it is given other names. No two mean the same, since a box gets only one.
CLASSES = """
airplane, apple, backpack, bag, ball, banana, basket, beach, bear, bed, bench, bicycle, bird, blanket, boat, book,
bottle, bowl, box, bread, broccoli, building, bus, bush, cabinet, cake, camera, car, cat, cell phone, chair, clock,
couch, counter, cow, cup, curtain, desk, dirt, dog, donut, door, dress, elephant, faucet, fence, flag, floor, flower,
fork, frisbee, giraffe, glasses, glove, grass, hat, helmet, horse, hydrant, jacket, keyboard, kite, knife, lamp,
laptop, mirror, monitor, motorcycle, mountain, mouse, orange, oven, pants, person, picture, pillow, pizza, plant,
plate, pole, pot, racket, refrigerator, road, rock, sheep, shelf, shirt, shoe, shorts, sidewalk, sign, sink,
skateboard, skis, sky, snow, snowboard, stove, street light, suitcase, surfboard, table, tie, toilet, towel,
tower, track, traffic light, train, trash can, tree, truck, umbrella, vase, watch, water, wheel, window, zebra
"""
PREDICATES = """
above, behind, carrying, eating, flying in, hanging from, has, holding, in, in front of, looking at, lying on, next to,
on, parked on, riding, sitting on, standing on, under, using, walking on, wearing
"""

# Where a verb is not simply what is left of it without "ing".
_INFINITIVES = {stem: stem + "e" for stem in "driv fac graz rid us".split()}
_INFINITIVES |= {stem: stem[:-1] for stem in "cutt hitt runn sitt swimm".split()} | {"ly": "lie"}


@dataclass(frozen=True)
class Data:
    names: list[str]  # of the folders and files that it comes from
    annotations: list[Split]  # one for each vocabulary. They include those of the photographs
    photographs: list[Split]  # likewise


def read_data(root: Path, with_vrd: bool) -> Data:
    """Without the images of Visual Genome that are reserved for validation and tests."""
    reserved = set(read_json(root / "more_photos/reserved_ids.json"))

    def allowed(split: Split) -> Split:
        return Split.of(split.name, split.vocabulary, [image for image in split if image.id not in reserved])

    files = ["more_photos/vg_train.json", "more_photos/gqa_train.json"]
    names = ["vg150_boxes", "gqa200", *files]
    annotations = [allowed(read_json_split(root / "vg150_boxes/train.json")), allowed(read_gqa(root / "gqa200"))]
    photographs = [allowed(read_json_split(root / file)) for file in files]
    if not with_vrd:
        return Data(names, annotations, photographs)
    vrd, vrd_photos = read_vrd_train(root / "vrd_train"), read_json_split(root / "vrd_photos/train.json")
    all_of_vrd = Split.of(vrd.name, vrd.vocabulary, [*vrd, *vrd_photos.in_vocabulary(vrd.vocabulary)])
    return Data(["vrd_train", "vrd_photos/train.json", *names], [all_of_vrd, *annotations], [vrd_photos, *photographs])


def read_vrd_train(folder: Path) -> Split:
    file = folder / "annotations_train.json"
    sizes = read_sizes(folder / "train_image_metadata.json")
    converted = from_drafts(file, read_vrd(file, None, None), None, sizes, View.UNSTATED)
    return Split.of(folder.name, converted.vocabulary, converted.records)


def read_gqa(folder: Path) -> Split:
    names = read_json(folder / "GQA_200_ID_Info.json")
    content = read_json(folder / "GQA_200_Test.json")
    images = []
    for number, file in enumerate(content["filenames_all"]):
        size = content["img_info_all"][number]
        boxes = np.array(content["gt_boxes_all"][number], np.float32).reshape(-1, 4)
        labels = np.array(content["gt_classes_all"][number], np.int64)
        relations = np.array(content["relationships_all"][number], np.int64).reshape(-1, 3)
        images.append(ImageRecord(Path(file).stem, size["width"], size["height"], boxes, labels, relations))
    vocabulary = Vocabulary.from_lists(names["ind_to_classes"][1:], names["ind_to_predicates"][1:])
    return Split.of(folder.name, vocabulary, images)


def all_names(splits: list[Split]) -> Vocabulary:
    objects = {name for split in splits for name in split.vocabulary.objects}
    predicates = {name for split in splits for name in split.vocabulary.predicates}
    return Vocabulary(tuple(sorted(objects)), tuple(sorted(predicates)))


def with_balanced_counts(stats: DatasetStats, splits: list[Split]) -> DatasetStats:
    """Each predicate's count as if all data sets were of the mean size, averaged over those that list it.

    Scorers read these as the prior of a list of names. Plain sums would count "on" three times, and "wear" once.
    """
    mean_size = np.mean([len(split.relations.rows) for split in splits])
    scaled = defaultdict(list)
    for split in splits:
        counts = np.bincount(split.relations.rows[:, 2], minlength=split.vocabulary.num_predicates)[1:]
        for name, count in zip(split.vocabulary.predicates, counts, strict=True):
            scaled[name].append(mean_size * count / counts.sum())
    balanced = torch.tensor([round(np.mean(scaled[name])) for name in stats.vocabulary.predicates])
    return replace(stats, predicate_counts=torch.cat([stats.predicate_counts[:1], balanced]))


def plain_form(predicate: str) -> str:
    """ "sit on" for "sitting on". A name that does not start with such a verb stays as it is."""
    verb, *rest = predicate.split()
    if not verb.endswith("ing") or len(verb) < 5:
        return predicate
    stem = verb.removesuffix("ing")
    return " ".join([_INFINITIVES.get(stem, stem), *rest])


def listed(text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = [" ".join(name.split()) for name in text.split(",")]
    return tuple(name for name in names if name in known)


def log_rates(classes: tuple[str, ...], splits: list[Split]) -> Tensor:
    """[C - 1] the log of each class's boxes in an image, in the data sets that list it, less the median of that."""
    rates = defaultdict(list)
    for split in splits:
        counts = np.bincount(split.labels.rows, minlength=split.vocabulary.num_objects)[1:].clip(min=1)
        for name, count in zip(split.vocabulary.objects, counts, strict=True):
            rates[name].append(count / len(split))
    logs = torch.tensor([np.mean(rates[name]) for name in classes]).log().float()
    return logs - logs.median()
