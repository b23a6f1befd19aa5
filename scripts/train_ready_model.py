"""Trains the ready model on the annotations of three public data sets. It needs no pixels, and takes a few minutes.

python scripts/train_ready_model.py datasets maskrcnn_benchmark/ready_model

The first folder holds vg150_boxes/train.json, gqa200/ and vrd_train/, as the model's card describes them.
"""

import argparse
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.checkpoint.model_folder import write_model_folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.data.convert.completion import from_drafts
from maskrcnn_benchmark.data.convert.sizes import read_sizes
from maskrcnn_benchmark.data.convert.vrd import read_vrd
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.extend import PairTargets, RelationLoss, RelationOutput
from maskrcnn_benchmark.inference.export.slim import slim_checkpoint
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, View
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of

TRAINING = {
    f"{RELATION}.USE_GT_BOX": True,
    f"{RELATION}.USE_GT_OBJECT_LABEL": True,
    f"{RELATION}.CONTEXT_DROPOUT_RATE": 0.1,
    "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": 0.5,
    "SOLVER.IMS_PER_BATCH": 24,
    "SOLVER.BASE_LR": 0.0001,
    "SOLVER.WEIGHT_DECAY": 0.1,
    "SOLVER.MAX_ITER": 6000,
    "SOLVER.WARMUP_ITERS": 100,
    "SOLVER.TO_VAL": False,
}
PRIOR_SHARE = 0.3  # chosen on the validation split of vrd_photos, with 65 of its training photographs

# What it predicts unless it is given other names. No two mean the same, since a box gets only one.
CLASSES = """
airplane, apple, backpack, bag, ball, banana, basket, beach, bear, bed, bench, bicycle, bird, blanket, boat, book,
bottle, bowl, box, bread, broccoli, building, bus, bush, cabinet, cake, camera, car, cat, cell phone, chair, clock,
couch, counter, cow, cup, curtain, desk, dog, donut, door, dress, elephant, faucet, fence, flag, floor, flower, fork,
frisbee, giraffe, glasses, glove, grass, hat, helmet, horse, hydrant, jacket, keyboard, kite, knife, lamp, laptop,
mirror, monitor, motorcycle, mountain, mouse, orange, oven, pants, person, picture, pillow, pizza, plant, plate, pole,
pot, racket, refrigerator, road, rock, sheep, shelf, shirt, shoe, shorts, sidewalk, sign, sink, skateboard, skis, sky,
snow, snowboard, stove, street light, suitcase, surfboard, table, tie, toilet, towel, tower, traffic light, train,
trash can, tree, truck, umbrella, vase, watch, water, wheel, window, zebra
"""
PREDICATES = """
above, behind, carrying, eating, flying in, hanging from, has, holding, in, in front of, looking at, lying on, next to,
on, parked on, riding, sitting on, standing on, under, using, walking on, wearing
"""


class WithinDataSet(RelationLoss):
    """Cross-entropy among the predicates of the batch's own data set.

    "wear" of one data set thus never competes with "wearing" of another, and any list of names gets a calibrated
    choice. The data sets annotate different shares of their pairs, so all but the first shift the background's logit.
    """

    def __init__(self, vocabulary: Vocabulary, splits: list[Split]):
        super().__init__()
        self.is_foreign = torch.ones(len(splits), vocabulary.num_predicates, dtype=torch.bool)
        for number, split in enumerate(splits):
            self.is_foreign[number, [0, *labels_of(split.vocabulary.predicates, vocabulary.predicates)]] = False
        self.background_bias = nn.Parameter(torch.zeros(len(splits)))
        self.data_set = 0

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        logits = output.predicate_logits.masked_fill(self.is_foreign[self.data_set], -torch.inf)
        shift = self.background_bias[self.data_set] if self.data_set else 0
        return F.cross_entropy(torch.cat([logits[:, :1] + shift, logits[:, 1:]], 1), targets.predicates)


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


def listed(text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = [" ".join(name.split()) for name in text.split(",")]
    return tuple(name for name in names if name in known)


def train(cfg: CfgNode, splits: list[Split], stats: DatasetStats) -> Model:
    """The data sets take turns, a step each."""
    runtime = Runtime(torch.device("cpu"))
    runtime.seed(cfg.SEED)
    model = new_model(cfg, stats, runtime)
    model.start_training(stats)
    model.objective.loss = loss = WithinDataSet(stats.vocabulary, splits)
    settings = training_settings(cfg)
    optimiser, schedule = Optimiser(settings.optimiser, model), Schedule(settings.schedule)
    loaders = [
        build_training_batches(cfg, prepare_training_split(cfg, split, stats.vocabulary), stats) for split in splits
    ]

    model.train()
    for step in progress(range(cfg.SOLVER.MAX_ITER), "Training", cfg.SOLVER.MAX_ITER, "step"):
        batch_number, loss.data_set = divmod(step, len(splits))
        losses = model.losses(replace(loaders[loss.data_set].build(batch_number), step=1))
        optimiser.backward(losses["predicates"])
        optimiser.step(schedule.factor(step))
    return model


def favour_common_classes(model: Model, splits: list[Split]) -> None:
    """Teach the head's confidence network to add a share of a class's log frequency to the detector's log-odds.

    An open-vocabulary detector has no prior: it scores a clear person as low as a doubtful refrigerator.
    """
    rates = defaultdict(list)  # boxes in an image, in each data set that has the class
    for split in splits:
        counts = np.bincount(split.labels.rows, minlength=split.vocabulary.num_objects)[1:].clip(min=1)
        for name, count in zip(split.vocabulary.objects, counts, strict=True):
            rates[name].append(count / len(split))
    log_rates = torch.tensor([np.mean(rates[name]) for name in model.vocabulary.objects]).log().float()
    targets = PRIOR_SHARE * (log_rates - log_rates.median())

    head = model.relation_model.head
    names = head.class_vectors.weight[1:]
    first_layer = head.confidence[0]
    first_layer.weight.data[:, names.shape[1] :] = 0  # the box and the score play no part
    optimiser = torch.optim.AdamW(head.confidence.requires_grad_().parameters(), lr=0.002, weight_decay=0.1)
    for _ in range(500):
        inputs = F.pad(F.dropout(names, 0.1), (0, first_layer.in_features - names.shape[1]))
        optimiser.zero_grad()
        F.mse_loss(head.confidence(inputs)[:, 0], targets).backward()
        optimiser.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--without-vrd", action="store_true", help="to measure it on a vocabulary that it never saw")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for training")
    arguments = parser.parse_intermixed_args()

    splits = [read_json_split(arguments.data / "vg150_boxes/train.json"), read_gqa(arguments.data / "gqa200")]
    data_sets = ["vg150_boxes", "gqa200"]
    if not arguments.without_vrd:
        splits.insert(0, read_vrd_train(arguments.data / "vrd_train"))
        data_sets.insert(0, "vrd_train")
    vocabulary = all_names(splits)
    images = itertools.chain.from_iterable(split.in_vocabulary(vocabulary) for split in splits)
    together = Split.of("all", vocabulary, list(images))
    stats = with_balanced_counts(count_statistics(together), splits)

    for_photographs = with_revisions(load_config("configs/photos.yaml"), None)
    values = TRAINING | dict(zip(arguments.overrides[::2], arguments.overrides[1::2], strict=True))
    cfg = with_values(for_photographs, values | {"DATASETS.TRAIN": data_sets})
    model = train(cfg, splits, stats)
    favour_common_classes(model, splits)

    seen = Seen(training=np.unique(Images(together).public_marks))
    record = records.training_record(cfg, together, None)
    origin = Origin(record, KeptSettings(), detector_is_trained=True, seen=seen)
    run = SavedRun({}, stats, cfg.SOLVER.MAX_ITER, {"scorers": {}}, origin, FINAL)
    default_names = Vocabulary(listed(CLASSES, vocabulary.objects), listed(PREDICATES, vocabulary.predicates))
    arguments.output.mkdir(parents=True, exist_ok=True)
    for_sgdet = with_values(cfg, {f"{RELATION}.USE_GT_BOX": False, f"{RELATION}.USE_GT_OBJECT_LABEL": False})
    slim = slim_checkpoint(for_sgdet, model, Checkpoint(arguments.output, {}, run), default_names)
    write_model_folder(arguments.output, slim)


if __name__ == "__main__":
    main()
