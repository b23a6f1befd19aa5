"""`sgg predict`: the Predictor's stream of scene graphs, saved and drawn into an output folder."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from PIL import Image
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.evaluation_sets import marks_of_config
from maskrcnn_benchmark.assembly.loader import seen_by
from maskrcnn_benchmark.assembly.start import has_random_backbone
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.distributed import gather, rank, world_size
from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.inference.archive import Archive
from maskrcnn_benchmark.inference.entries import Entry
from maskrcnn_benchmark.inference.inputs import Inputs, Source, read_inputs, report_failures, sentences
from maskrcnn_benchmark.inference.masking import Masker
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames, name_contents
from maskrcnn_benchmark.inference.predictor import Predicted, Predictor, batched
from maskrcnn_benchmark.inference.tracking import Tracker
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.record import WEIGHTS, Record
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.workflows.predict.summary import Summary

logger = logging.getLogger(__name__)

_SECONDS_PER_EXCHANGE = 1  # processes wait for each other only this often
_SECONDS_PER_PUBLISHING = 30  # at least; it also gets at most a twentieth of the time
_ONLY_OF_SCORING = ("DATASETS.PROTOCOL", "TEST.RELATION.MATCHING", "MODEL.ROI_RELATION_HEAD.LONGTAIL_PART_DICT")


@dataclass(frozen=True)
class Options:
    """What the user asks for, besides the model, its names and the files."""

    top_k: int
    min_score: float | None  # replaces the model's thresholds, and also cuts the ranked lists
    fps: float
    draw: int  # the most relations in a picture; 0 draws none
    features: bool
    all_triplets: bool  # the table has the ranked list in place of the likely graph
    masks: str  # the SAM model that adds them, with its revision, or nothing


def run_prediction(
    checkpoint: Checkpoint,
    cfg: CfgNode,
    given: Path,
    folder: Path,
    wanted: WantedNames,
    options: Options,
    label_studio: bool,
) -> None:
    """`given` is an image, a video, a folder of them or a data set JSON.

    `label_studio` is not among the options, since it changes no prediction: it can be added to a finished output.
    """
    if options.draw and given.resolve() in ((folder / "pictures").resolve(), (folder / "videos").resolve()):
        raise InputError(f"{given}: the drawings would be put among these photographs; give another --output")
    listed = JsonInput.read(given)
    inputs = read_inputs(Setup.of(checkpoint, cfg, wanted, listed), given, listed)
    output = OutputFolder(folder, "predictions")

    with start_runtime(machine_settings(cfg)) as runtime, output.exclusive() if rank() == 0 else nullcontext():
        gather(None)  # no process reads the folder before the first holds it
        contents = inputs.contents().items()
        entries = [Entry(name, data_digest([name, content]), name in inputs.videos) for name, content in contents]
        archive = Archive(output, _record(inputs, options), inputs.setup.names, entries)
        files = {**inputs.images, **inputs.videos}
        archive.check_free([given, checkpoint.path, *(files[entry.name] for entry in archive.to_do)])
        job = _Job(inputs, options, archive, runtime)
        if not any(gather(not archive.differences or job.can_predict())):
            job.report_failures()  # before an earlier output makes way for nothing

        with stop_requests() as stop:
            if rank() == 0:
                archive.begin()
            gather(None)
            pace = _Pace(archive, stop, None if inputs.videos else len(archive.to_do))
            try:
                job.run(pace)
                pace.wait_for_others()
            finally:
                pace.bar.close()
                count = archive.publish(is_last=True) if rank() == 0 else 0
        kept = f"Predictions for {count:,} image{'s' * (count != 1)} are in {folder}"
        if pace.is_stopped:
            raise Interrupted(f"stopped. {kept}, and the same command goes on from there")
        if count:
            job.summary.show(inputs.setup.calibrations[inputs.task])
            new = f", of which {pace.total:,} {'is' if pace.total == 1 else 'are'} new" if pace.total < count else ""
            logger.info(sentences(kept + new, inputs.passed_over))
            if label_studio:
                from maskrcnn_benchmark.inference.label_studio import write_tasks

                write_tasks(archive, inputs, entries, options.fps)
        job.report_failures()


def _task_written(inputs: Inputs) -> Task:
    """Given objects make the task easier, so such predictions must not be scored as SGDet."""
    return Task.PREDCLS if inputs.kept_ids else inputs.task


def _record(inputs: Inputs, options: Options) -> Record:
    """All that decides the output, but for the images."""
    checkpoint, cfg = inputs.setup.checkpoint, inputs.setup.cfg.clone()
    cfg.defrost()
    cfg.TEST.ZERO_SHOT_TRIPLETS = ""  # only a test reads that file, so it need not be here
    weights = records.weights_content(
        checkpoint.path, checkpoint.run.saved_as if checkpoint.run else checkpoint.path.name
    )
    record = records.test_record(cfg, {WEIGHTS: weights, **name_contents(inputs.setup.names)}).without(_ONLY_OF_SCORING)
    return replace(record, settings={"task": str(_task_written(inputs)), **asdict(options), **record.settings})


class _Pace:
    """Keeps the processes in touch, counts their images and frames, and has the first publish now and then."""

    def __init__(self, archive: Archive, stop: Sequence[int], expected: int | None):
        self.archive, self.stop = archive, stop
        self.bar = progress(range(0), "Predicting", expected, "image", shown=rank() == 0)
        self.graphs_here = 0  # predicted by this process
        self.total = 0  # by all processes
        self.is_stopped = False
        self.next_exchange = 0.0
        self.next_publishing = time.monotonic() + _SECONDS_PER_PUBLISHING

    def goes_on(self, new_graphs: int) -> bool:
        self.graphs_here += new_graphs
        if not self.is_stopped and (self.stop or time.monotonic() > self.next_exchange):
            self._exchange(is_busy=True)
        return not self.is_stopped

    def wait_for_others(self) -> None:
        while self._exchange(is_busy=False):
            pass

    def _exchange(self, is_busy: bool) -> bool:
        """Returns whether any process is still busy."""
        counts, busy, stops = zip(*gather((self.graphs_here, is_busy, is_busy and bool(self.stop))), strict=True)
        self.bar.update(sum(counts) - self.total)
        self.total, self.is_stopped = sum(counts), self.is_stopped or any(stops)
        start = time.monotonic()
        if rank() == 0 and any(busy) and start > self.next_publishing:
            with suppress(PermissionError):  # on Windows, while a program has one of the files open
                self.archive.publish(is_last=False)
            self.next_publishing = time.monotonic() + max(_SECONDS_PER_PUBLISHING, 20 * (time.monotonic() - start))
        self.next_exchange = time.monotonic() + _SECONDS_PER_EXCHANGE
        return any(busy)


class _Job:
    """This process's share of the images and videos that the archive lacks."""

    def __init__(self, inputs: Inputs, options: Options, archive: Archive, runtime: Runtime):
        self.inputs, self.options, self.archive, self.runtime = inputs, options, archive, runtime
        share = archive.to_do[rank() :: world_size()]
        self.images = {entry.name: entry for entry in share if not entry.is_video}
        self.videos = [entry for entry in share if entry.is_video]
        self.prepared, self.rows = inputs.prepared(self.images)
        cfg, run = inputs.setup.cfg, inputs.setup.checkpoint.run
        is_random = has_random_backbone(cfg, run.origin.record if run else None)
        self.marks = replace(marks_of_config(cfg), random_backbone=is_random)
        self.trained_on, self.validated_on = self._seen_ids()
        self.summary = Summary()
        self.masker = Masker(options.masks, inputs, runtime.device) if options.masks and share else None

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.inputs.setup, self.runtime)

    def can_predict(self) -> bool:
        """Whether any image or frame can be read. The model is tried on it, and raises if it does not work."""
        frames = (self.inputs.frames(entry.name, self.options.fps) for entry in self.videos)
        first = next(itertools.chain(self.inputs.sources(self.prepared, self.rows), *frames), None)
        return first is not None and any(self.predictor.stream([first], features=self.options.features))

    def run(self, pace: _Pace) -> None:
        self._predict_images(pace)
        for entry in self.videos:
            if pace.goes_on(0):
                self._predict_video(entry, pace)

    def report_failures(self) -> None:
        failures = dict.fromkeys(itertools.chain(*gather(self.inputs.failures)))
        if rank() == 0:
            report_failures(list(failures), self.inputs.passed_over)

    def _predict_images(self, pace: _Pace) -> None:
        rows = []
        for row, source in zip(self.rows, self.inputs.sources(self.prepared, self.rows), strict=True):
            if saved := list(self.archive.saved_graphs(self.images[source.record.id])):
                _, shown = saved[0]
                self._finish_image(source, shown)
                if not pace.goes_on(0):
                    return
            else:
                rows.append(row)
        # A whole batch is saved before any of it is drawn. After a kill, the rest then falls into the same batches,
        # and so its scores round alike.
        graphs = self._saved(self.inputs.sources(self.prepared, rows), self.images, self._likely) if rows else ()
        for batch in batched(graphs, 1 if self.masker else self.runtime.test_batch_size):  # masks take seconds each
            for source, graph in batch:
                self._finish_image(source, graph)
            if not pace.goes_on(len(batch)):
                return

    def _finish_image(self, source: Source, graph: NamedGraph) -> None:
        entry = self.images[source.record.id]
        if self.options.draw:
            # matplotlib is slow to import, so only a command that draws does so.
            from maskrcnn_benchmark.drawing.figures import save_figure
            from maskrcnn_benchmark.drawing.graphs import draw_likely

            masks = self.archive.saved_masks(entry) if self.options.masks else ()
            figure = draw_likely(graph, _photograph(source), self.options.draw, masks)
            save_figure(figure, self.archive.picture_path(entry))
        self.archive.finish(entry)
        self.summary.add(entry.id, graph)

    def _predict_video(self, entry: Entry, pace: _Pace) -> None:
        """A video that is stopped or damaged stays unfinished. It is drawn anew next time, with the graphs it has."""
        known_failures = len(self.inputs.failures)
        frames = self.inputs.frames(entry.name, self.options.fps)
        first = next(frames, None)
        if first is None:
            return
        frames = itertools.chain([first], frames)
        with ExitStack() as stack:
            if self.options.draw:
                from maskrcnn_benchmark.drawing.video import drawn_video

                path = stack.enter_context(atomic_path(self.archive.picture_path(entry)))
                draw_frame = stack.enter_context(drawn_video(path, self.options.fps, self.options.draw))
            for source, graph, new_graphs in self._tracked(entry, frames):
                if self.options.draw:
                    assert source.frame is not None
                    draw_frame(source.frame.seconds, source.frame.image, graph)
                if not pace.goes_on(new_graphs):
                    return
        if len(self.inputs.failures) == known_failures:
            self.archive.finish(entry)

    def _tracked(self, entry: Entry, frames: Iterator[Source]) -> Iterator[tuple[Source, NamedGraph, int]]:
        """Each frame with its graph, and 1 if it is new. The tracker goes through the saved ones again, to catch up."""
        setup, tracker = self.inputs.setup, Tracker(self.options.fps, self.options.min_score)

        def track(predicted: Predicted) -> NamedGraph:
            assert predicted.source.frame is not None
            return tracker.add(predicted.source.frame, predicted.graph)

        for (prediction, shown), source in zip(self.archive.saved_graphs(entry), frames, strict=False):
            track(Predicted(source, prediction, setup.names, source.calibration(setup)))
            yield source, shown, 0
        for source, shown in self._saved(frames, {entry.name: entry}, track):
            yield source, shown, 1

    def _likely(self, predicted: Predicted) -> NamedGraph:
        likely = predicted.graph.likely(self.options.min_score)
        if not likely.relations:
            self.summary.add_unshown(predicted.graph.likely(0))
        return likely

    def _saved(
        self, sources: Iterable[Source], entries: Mapping[str, Entry], show: Callable[[Predicted], NamedGraph]
    ) -> Iterator[tuple[Source, NamedGraph]]:
        """Predict, and yield each shown graph once it is safe in its entry."""
        options = self.options
        meaning = {"task": _task_written(self.inputs), **self.inputs.setup.names.as_json()}
        stream = self.predictor.stream(sources, top_k=options.top_k, features=options.features)
        for predicted in self.masker(stream) if self.masker else stream:
            shown = show(predicted)
            name = predicted.id if predicted.source.frame is None else predicted.id.rpartition("@")[0]
            marks = replace(
                self.marks,
                training_images=int(predicted.id in self.trained_on),
                validation_images=int(predicted.id in self.validated_on),
            )
            self.archive.save(entries[name], predicted, shown, meaning | marks.to_fields())
            yield predicted.source, shown

    def _seen_ids(self) -> tuple[set[str], set[str]]:
        """The images that the model was trained on, and validated on. `sgg score` carries both into its result."""
        checkpoint, cfg = self.inputs.setup.checkpoint, self.inputs.setup.cfg
        # Unless the checkpoint knows its images, the training set must be read. That is too slow for a few photographs.
        knows_its_images = checkpoint.run is not None and len(checkpoint.run.origin.seen.training) > 0
        if self.prepared is None or not (knows_its_images or self.inputs.has_boxes):
            return set(), set()
        images, seen = Images(self.inputs.split or self.prepared.split), seen_by(cfg, checkpoint)
        return set(images.among(seen.training)), set(images.among(seen.validation))


def _photograph(source: Source) -> Image.Image | None:
    try:
        return read_image(source.record, source.resize.of_photographs) if source.record.file else None
    except InputError as error:  # only a model without pixels gets this far
        logger.warning(f"Drawn without its photograph: {error}")
        return None
