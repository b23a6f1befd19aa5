"""What a test has left beside its metrics, and the ground truth that it was scored against."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.data.catalog import NAMES, Catalog
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.evaluation.prediction_file import evaluate_file
from maskrcnn_benchmark.evaluation.recall import Estimate, Recalls
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot, read_zero_shot
from maskrcnn_benchmark.runs.record import UNSET
from maskrcnn_benchmark.runs.stored import CONFIG, PREDICTIONS, Run
from maskrcnn_benchmark.structures.annotations import Split, Task, annotations_digest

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
        self._evidence: dict[Path, Evidence] = {}

    def evidence(self, run: Run) -> Evidence:
        """Raises InputError if there is none, or if it does not give the run's own figures."""
        if run.file not in self._evidence:
            with blame(run.file):
                self._evidence[run.file] = self._checked_evidence(run)
        return self._evidence[run.file]

    def predictions(self, run: Run) -> StoredPredictions:
        path = run.file.with_name(PREDICTIONS)
        if run.record is None or not path.is_file():
            raise InputError(f"has no {PREDICTIONS} beside it; test or score the model again")
        return StoredPredictions(path)

    def ground_truth(self, run: Run) -> tuple[Split, str]:
        """The run's test split, in the vocabulary of its result, and the split's digest."""
        result, vocabulary = run.result, self.predictions(run).vocabulary
        name = self._ground_truth or result.split
        cause = "is not there"
        for place in self._places(run, name):
            try:
                split, digest = self._read(*place)
                if result.marks.images_left_out:
                    split, digest = _part_with_digest(split, [image_id for image_id, _ in self.predictions(run)])
                split = split.in_vocabulary(vocabulary)
            except InputError as error:
                cause = f"cannot be read: {error}"
                continue
            counts = np.bincount(split.relations.rows[:, 2], minlength=vocabulary.num_predicates)[1:].tolist()
            has_same_counts = len(split) == result.images and counts == result.predicate_counts
            if has_same_counts and result.split_digest in ("", digest):
                return replace(split, protocol=result.protocol), digest
            cause = "has other annotations now"
        raise InputError(f"its test set, {name}, {cause}; give the one that it was tested on as --ground-truth")

    def _checked_evidence(self, run: Run) -> Evidence:
        result = run.result
        if result.task is Task.DETECTION:
            raise InputError("is the result of a detector, which has no recall of relations")
        outcomes = Outcomes.from_text(self._outcomes(run))
        if len(outcomes.images) != sum(result.predicate_counts) or outcomes.images[-1] >= result.images:
            raise InputError("the files beside it are of another test")
        estimates = {}
        for name, estimate in (
            Recalls(outcomes, result.images, result.predicate_groups).estimates(result.protocol).items()
        ):
            stored = result.metrics.get(name)
            if estimate is None or stored is None:
                continue
            if not math.isclose(estimate.value, stored, abs_tol=_TOLERANCE):
                raise InputError(f"has {name} {stored:.4f}, but its stored predictions give {estimate.value:.4f}")
            estimates[name] = estimate
        return Evidence(outcomes, estimates)

    def _outcomes(self, run: Run) -> str:
        """Those that the test has saved. Without them, its predictions are scored again."""
        if saved := run.result.outcomes or (run.details and run.details.outcomes):
            return saved
        split, _ = self.ground_truth(run)
        predictions, matching = run.file.with_name(PREDICTIONS), Matching(run.result.matching)
        return evaluate_file(split, predictions, run.result.task, _zero_shot(run, split), matching).outcomes

    def _places(self, run: Run, name: str) -> list[tuple[Catalog, str]]:
        """Where the test set may be. A relative path may have started at any folder above the run."""
        as_tested = _catalog_of(run)
        root = self._root or as_tested.root
        parts = Path(name).parts
        tails = [Path(*parts[first:]) for first in range(1, len(parts))] if self._root else []  # the longest first
        places = []
        for start in (Path.cwd(), *run.file.resolve().parents):
            catalog = replace(as_tested, root=start / root)
            if name in NAMES and catalog.has(name):
                places.append((catalog, name))
            for path in (start / name, start / root / name, *(root / tail for tail in tails)):
                if path.is_file():
                    places.append((Catalog(Path()), str(path.resolve())))
        return list(dict.fromkeys(places))


def _read_with_digest(catalog: Catalog, name: str) -> tuple[Split, str]:
    split = catalog.read(name)
    return split, annotations_digest(split)


def _part_with_digest(split: Split, ids: list[str]) -> tuple[Split, str]:
    rows = np.flatnonzero(np.isin(split.ids, ids))
    part = split.only(rows) if len(rows) else split
    return part, annotations_digest(part)


def _catalog_of(run: Run) -> Catalog:
    """That of the config beside the result, or the default one if that is gone. The config's loader needs torch."""
    opens_images = run.settings.get("MODEL.BACKBONE.CONV_BODY") != "none"
    try:
        data = yaml.safe_load(run.file.with_name(CONFIG).read_bytes())["DATASETS"]
        return Catalog(Path(data["ROOT"]).expanduser(), data["VG_VAL_IMAGES"], opens_images=opens_images)
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return Catalog(Path("datasets"), opens_images=opens_images)


def _zero_shot(run: Run, split: Split) -> ZeroShot | None:
    """The run's unseen triplets, if its list or its checkpoint is still there. Without them it has no zR."""
    from maskrcnn_benchmark.checkpoint.files import read_checkpoint  # importing torch takes seconds

    assert run.record is not None
    with suppress(InputError):
        if listed := run.record.test.inputs.get("TEST.ZERO_SHOT_TRIPLETS", UNSET).name:
            return read_zero_shot(_catalog_of(run).locate(listed), split.vocabulary, split.vocabulary)
        saved = read_checkpoint(run.folder / Path(run.result.weights).name, verify=False).run
        if saved is not None:
            stats = saved.stats.in_vocabulary(split.vocabulary)
            return ZeroShot.unseen_in_training(split.vocabulary, stats.seen_triplets.numpy())
    return None
