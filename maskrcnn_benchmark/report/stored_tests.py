"""What a test has left beside its metrics, and the ground truth that it was scored against."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config.schema import BODY
from maskrcnn_benchmark.data.catalog import NAMES, Catalog
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.outcomes import OutcomeCollector, Outcomes
from maskrcnn_benchmark.evaluation.recall import Estimate, Recalls
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot, read_zero_shot
from maskrcnn_benchmark.report.reading import saved_config
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task, annotations_digest

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Evidence:
    """A result, image by image."""

    outcomes: Outcomes
    estimates: dict[str, Estimate]  # of the recall metrics that the result has


class StoredTests:
    """Finds the evidence, the ground truth and the predictions of runs. Each data set is read once."""

    def __init__(self, ground_truth: str | None = None, root: Path | None = None):
        """Both are for data that is no longer where a run's config says. `root` is as DATASETS.ROOT."""
        self._ground_truth = ground_truth
        self._root = root
        self._read = cache(_read_with_digest)
        self._outcomes: dict[Path, Outcomes] = {}

    def evidence(self, run: Run) -> Evidence:
        """Raises InputError if there is none, or if it does not give the run's own figures."""
        result = run.result
        with blame(run.file):
            if run.task == Task.DETECTION:
                raise InputError("is the result of a detector, which has no recall of relations")
            outcomes = self.outcomes(run)
            if len(outcomes.images) != sum(result["predicate_counts"]) or outcomes.images[-1] >= result["images"]:
                raise InputError("the files beside it are of another test")
            recalls = Recalls(outcomes, result["images"], result["predicate_groups"])
            estimates = {}
            for name, estimate in recalls.estimates(Protocol(result["protocol"])).items():
                stored = result["metrics"].get(name)
                if estimate is None or stored is None:
                    continue
                if not math.isclose(estimate.value, stored, abs_tol=_TOLERANCE):
                    raise InputError(f"has {name} {stored:.4f}, but its stored predictions give {estimate.value:.4f}")
                estimates[name] = estimate
        return Evidence(outcomes, estimates)

    def outcomes(self, run: Run) -> Outcomes:
        """Those that the test has saved. Release 0.2 saved none, so there the predictions are scored again."""
        if run.file not in self._outcomes:
            text = run.result.get("outcomes") or run.details.get("outcomes")
            self._outcomes[run.file] = Outcomes.from_text(text) if text else self._scored_again(run)
        return self._outcomes[run.file]

    def predictions(self, run: Run) -> StoredPredictions:
        path = run.file.with_name("predictions.h5")
        if run.record is None or not path.is_file():
            raise InputError("has no predictions.h5 beside it; test or score the model again")
        return StoredPredictions(path)

    def ground_truth(self, run: Run) -> tuple[Split, str]:
        """The run's test split, in the vocabulary of its result, and the split's digest."""
        vocabulary = self.predictions(run).vocabulary
        cause = "is not there"
        for catalog, name in self._places(run):
            try:
                split, digest = self._read(catalog, name)
                split = split.in_vocabulary(vocabulary)
            except InputError as error:
                cause = f"cannot be read: {error}"
                continue
            counts = np.bincount(split.relations.rows[:, 2], minlength=vocabulary.num_predicates)[1:].tolist()
            has_same_counts = len(split) == run.result["images"] and counts == run.result["predicate_counts"]
            if has_same_counts and run.result.get("split_digest", digest) == digest:
                return replace(split, protocol=Protocol(run.result["protocol"])), digest
            cause = "has other annotations now"
        name = self._ground_truth or run.result["split"]
        raise InputError(f"its test set, {name}, {cause}; give the one that it was tested on as --ground-truth")

    def _places(self, run: Run) -> list[tuple[Catalog, str]]:
        """Where the test set may be. A relative path may have started at any folder above the run."""
        config = saved_config(run.file)
        name = self._ground_truth or run.result["split"]
        root = self._root or Path(config["DATASETS.ROOT"]).expanduser()
        places = []
        for start in (Path.cwd(), *run.file.resolve().parents):
            catalog = Catalog(start / root, config["DATASETS.VG_VAL_IMAGES"], opens_images=config[BODY] != "none")
            if name in NAMES and catalog.has(name):
                places.append((catalog, name))
            for path in (start / name, start / root / name, *(root / tail for tail in self._tails(name))):
                if path.is_file():
                    places.append((Catalog(Path()), str(path.resolve())))
        return list(dict.fromkeys(places))

    def _tails(self, name: str) -> list[Path]:
        """The ends of a path, longest first, to look for under a root that the user has given."""
        parts = Path(name).parts
        return [Path(*parts[first:]) for first in range(1, len(parts))] if self._root else []

    def _scored_again(self, run: Run) -> Outcomes:
        split, _ = self.ground_truth(run)
        collector = OutcomeCollector(split, Task(run.task), _zero_shot(run, split), run.matching)
        row_of = {image_id: row for row, image_id in enumerate(split.ids.tolist())}
        for image_id, prediction in progress(self.predictions(run), "Scoring", len(split), "image"):
            if image_id not in row_of:
                raise InputError(f"its test set had an image {image_id}, which {split.name} does not have")
            record = split[row_of[image_id]]
            if len(record.relations):
                collector.add(row_of[image_id], record, prediction)
        return collector.outcomes()


def _read_with_digest(catalog: Catalog, name: str) -> tuple[Split, str]:
    split = catalog.read(name)
    return split, annotations_digest(split)


def _zero_shot(run: Run, split: Split) -> ZeroShot | None:
    """The run's unseen triplets, if its list or its checkpoint is still there. Without them it has no zR."""
    config = saved_config(run.file)
    with suppress(InputError):
        if listed := config["TEST.ZERO_SHOT_TRIPLETS"]:
            path = Catalog(Path(config["DATASETS.ROOT"]).expanduser()).locate(listed)
            return read_zero_shot(path, split.vocabulary, split.vocabulary)
        saved = read_checkpoint(run.folder / Path(run.result["weights"]).name, verify=False).run
        if saved is not None:
            stats = saved.stats.in_vocabulary(split.vocabulary)
            return ZeroShot.unseen_in_training(split.vocabulary, stats.seen_triplets.numpy())
    return None
