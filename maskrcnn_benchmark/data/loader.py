"""Batches for training and testing. A training batch is a function of the seed and the step alone."""

import math
import os
import pickle
import shutil
import signal
from collections.abc import Generator
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import rank, world_size
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.returned import wrong_return
from maskrcnn_benchmark.common.signals import STOP_SIGNALS
from maskrcnn_benchmark.data.augmentation import augmented, cropped
from maskrcnn_benchmark.data.mirroring import Flip
from maskrcnn_benchmark.data.readers.detections import SplitDetections
from maskrcnn_benchmark.data.transforms import PairPredicate, Resize, training_view
from maskrcnn_benchmark.debias.samplers.base import Sampler
from maskrcnn_benchmark.structures.annotations import RELATION_ROWS, ImageRecord, Split, are_relations
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.prediction import Detections

_SHARED_MEMORY = "/dev/shm"
_ENOUGH_SHARED_MEMORY = 2**31  # bytes; the paper's recipes hold about 140 MB there for each process


@dataclass(frozen=True)
class PreparedSplit:
    """A split, with all that turns its records into samples."""

    split: Split
    resize: Resize
    detections: SplitDetections | None = None

    def detections_of(self, image: int) -> Detections | None:
        return None if self.detections is None else self.detections[image]


@dataclass(frozen=True)
class Views:
    """How a training image becomes samples."""

    flip: Flip
    count: int  # of each image in a step, each with its own size, flip and augmentation
    augmentation: str  # none, strong or crop
    pair_predicate: PairPredicate  # what a pair with several predicates trains on
    predicate_counts: np.ndarray  # [R]


def _leave_signals_to_parent(_: int) -> None:
    """Make a worker ignore the signals that Slurm and the terminal send to every process.

    The parent needs its workers until it has saved.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _has_little_shared_memory() -> bool:
    """As in a Docker container by default. Workers that run out of it crash."""
    return os.path.isdir(_SHARED_MEMORY) and shutil.disk_usage(_SHARED_MEMORY).free < _ENOUGH_SHARED_MEMORY


class _Batches(Dataset):
    """A data set whose items are whole batches, by number."""

    _sends_bytes = False  # a worker hands a batch over through a pipe, which is slower than shared memory

    def build(self, number: int) -> Batch:
        raise NotImplementedError

    def __getitem__(self, number: int) -> Batch | bytes | InputError:
        try:
            batch = self.build(number)
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return pickle.dumps(batch) if self._sends_bytes and get_worker_info() else batch

    def load(self, numbers: range, runtime: Runtime) -> Generator[Batch, None, None]:
        """Yield the batches of these numbers in order, built ahead by the runtime's workers."""
        self._sends_bytes = _has_little_shared_memory()
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=numbers,
            num_workers=min(runtime.workers, os.cpu_count() or 1, len(numbers)),
            pin_memory=runtime.device.type == "cuda",
            worker_init_fn=_leave_signals_to_parent,
            generator=torch.Generator(),  # or starting the loader would consume a draw of the global one
        )
        batches = iter(loader)
        try:
            for batch in batches:
                if isinstance(batch, InputError):
                    raise batch
                yield pickle.loads(batch) if isinstance(batch, bytes) else batch
        finally:
            del batches  # ends the workers now, also while a traceback holds this frame


class TrainingBatches(_Batches):
    """Batch `step` of an endless run of shuffled epochs; each process takes every n-th image of it."""

    def __init__(
        self,
        prepared: PreparedSplit,
        images: np.ndarray,
        sampler: Sampler,
        batch_size: int,
        seed: int,
        views: Views,
        plugins: object = None,
    ):
        """`images` are the rows of the split to train on.

        A worker that is spawned unpickles `plugins` before the sampler, which may be a plug-in's.
        """
        self.plugins = plugins
        self.prepared = prepared
        self.sampler = sampler
        self.batch_size = batch_size
        self.seed = seed
        self.views = views
        repeats = [_checked_repeats(sampler, prepared.split[image]) for image in images]
        self.epoch = np.repeat(images, repeats)  # the images of one epoch, before shuffling
        if not len(self.epoch):
            raise wrong_return(sampler, "repeats", "1 or more for some image", "0 for all")
        self.places = range(rank(), batch_size, world_size())  # this process's, in the global batch
        self._shuffled_epoch = -1
        self._shuffled_images = self.epoch

    def build(self, number: int) -> Batch:
        samples = tuple(sample for place in self.places for sample in self._samples(number, place))
        return Batch(samples, number + 1, self.batch_size * self.views.count)

    def _image(self, position: int) -> int:
        """The image at this position of the endless run."""
        epoch, offset = divmod(position, len(self.epoch))
        if self._shuffled_epoch != epoch:
            self._shuffled_images = np.random.default_rng([self.seed, epoch, *b"order"]).permutation(self.epoch)
            self._shuffled_epoch = epoch
        return int(self._shuffled_images[offset])

    def _samples(self, step: int, place: int) -> list[Sample]:
        """The views of one image. They share its seed, so the same boxes give the same sample of pairs."""
        image = self._image(step * self.batch_size + place)
        seed = (self.seed, step, place)
        rng = np.random.default_rng([*seed, *b"transform"])
        record = self._thinned(self.prepared.split[image], rng)
        record = training_view(record, rng, self.views.pair_predicate, self.views.predicate_counts)
        resize, flip = self.prepared.resize, self.views.flip
        samples = []
        for _ in range(self.views.count):
            min_size = resize.min_sizes[rng.integers(len(resize.min_sizes))]
            sample = replace(resize(record, self.prepared.detections_of(image), min_size), seed=seed)
            if rng.random() < flip.probability:
                sample = flip(sample)
            if self.views.augmentation == "strong":
                sample = augmented(sample, rng)
            elif self.views.augmentation == "crop":
                sample = cropped(sample, resize.max_size, rng)
            samples.append(sample)
        return samples

    def _thinned(self, record: ImageRecord, rng: np.random.Generator) -> ImageRecord:
        if self.sampler.is_built_in():
            return self.sampler.thin(record, rng)
        # Its arrays are views of the split's, which an edit in place would change for good.
        copy = replace(
            record, boxes=record.boxes.copy(), labels=record.labels.copy(), relations=record.relations.copy()
        )
        thinned = self.sampler.thin(copy, rng)
        if not isinstance(thinned, ImageRecord):
            raise wrong_return(self.sampler, "thin", "the record, or a `dataclasses.replace` of it", thinned)
        if not are_relations(thinned.relations, len(thinned.boxes), self.prepared.split.vocabulary.num_predicates):
            raise wrong_return(self.sampler, "thin", f"a record with {RELATION_ROWS}", thinned.relations)
        return thinned


def _checked_repeats(sampler: Sampler, record: ImageRecord) -> int:
    repeats = sampler.repeats(record)
    if not isinstance(repeats, Real) or repeats < 0 or repeats % 1 != 0:
        raise wrong_return(sampler, "repeats", "a whole number of 0 or more", repeats)
    return round(repeats)


class InferenceBatches(_Batches):
    """The split in its own order. Of each batch, a process takes every n-th image, and so perhaps none."""

    def __init__(self, prepared: PreparedSplit, batch_size: int):
        self.prepared = prepared
        self.batch_size = max(batch_size, world_size())
        self.first_place = rank()
        self.stride = world_size()

    def __len__(self) -> int:
        return math.ceil(len(self.prepared.split) / self.batch_size)

    def images(self, number: int) -> range:
        """This process's rows of the split."""
        end = min((number + 1) * self.batch_size, len(self.prepared.split))
        return range(number * self.batch_size + self.first_place, end, self.stride)

    def build(self, number: int) -> Batch:
        return Batch(tuple(self._sample(image) for image in self.images(number)))

    def _sample(self, image: int) -> Sample:
        record = self.prepared.split[image]
        resize = self.prepared.resize
        without_answers = replace(record, relations=record.relations[:0])
        return resize(without_answers, self.prepared.detections_of(image), resize.min_sizes[0])
