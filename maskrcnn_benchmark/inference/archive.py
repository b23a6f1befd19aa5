"""The output folder of `sgg predict`: an archive that grows, and that a kill at any moment does not harm.

Work is saved in a hidden store, from which `publish` makes the files that users read. The store holds:

    index.json   the record of the model and the settings, the names, and the entries
    KEY.part     a line for each graph of an entry, such as the frames of a video so far
    KEY.done     the same, once the entry's picture is drawn too
    new/KEY*     pictures and features that are yet to move to their names
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.common.files import atomic_path, read_json, write_json
from maskrcnn_benchmark.evaluation.formats.json_predictions import json_entry, json_prediction_writer, prediction_in
from maskrcnn_benchmark.inference.entries import Entry, merged
from maskrcnn_benchmark.inference.events import EVENTS, EventFinder, events_header, events_text
from maskrcnn_benchmark.inference.predictor import Predicted
from maskrcnn_benchmark.inference.tables import OBJECTS, TRIPLETS, Rows, header, table_text
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.record import Difference, Record
from maskrcnn_benchmark.structures.masks import Mask
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_PREDICTIONS, _CLASSES = "predictions.json", "classes.json"
_DOCUMENTS = (_PREDICTIONS, _CLASSES, TRIPLETS, OBJECTS)
_STORE = ".sgg-predictions-store"


class Archive:
    """Any process may save graphs in it. Only the first, which holds the folder's lock, begins and publishes."""

    def __init__(self, output: OutputFolder, record: Record, names: Vocabulary, given: Sequence[Entry]):
        """Plan to add the `given` entries. Nothing changes until `begin`."""
        self.output, self.names = output, names
        self._store = output.folder / _STORE
        self._unpublished = self._store / "unpublished"  # it is there from a command's start until it has ended well
        self._draws, self._has_features = bool(record.settings["draw"]), bool(record.settings["features"])
        self._lists_all, self._min_score = bool(record.settings["all_triplets"]), record.settings["min_score"]
        # A command that failed before its first graph has left nothing that is worth moving aside.
        has_work = any(next(self._store.glob(pattern), None) for pattern in ("*.done", "*.part", "new/*.npz"))
        self._stored = read_json(self._store / "index.json") if has_work else None
        self.differences: list[Difference] = []  # from the output that is there now
        if self._stored and "all_triplets" in self._stored["record"]["settings"]:
            self.differences = Record.from_dict(self._stored["record"]).differences(record)
        elif self._stored or output.listed():
            self.differences = [Difference("release", "older", __version__)]

        earlier, files = [], set()
        if self._stored and not self.differences:
            earlier = [Entry(**fields) for fields in self._stored["entries"]]
            files = set(os.listdir(self._store))
        # An entry that has no graph is kept only while it is among the inputs.
        kept = {entry.key for entry in given} | {file.partition(".")[0] for file in files}
        entries = merged([entry for entry in earlier if entry.key in kept], given)
        self._index = {"record": asdict(record), "names": names.as_json(), "entries": [*map(vars, entries.values())]}
        self._renamed = [entry for entry in earlier if entries.get(entry.key, entry) != entry]

        given_keys = {entry.key for entry in given}
        finished = [entry for entry in earlier if entry.key in given_keys and f"{entry.key}.done" in files]
        self._undrawn, self._featureless = self._lacking_files(finished)
        done = {entry.key for entry in finished} - self._undrawn - self._featureless
        self.to_do = [entries[entry.key] for entry in given if entry.key not in done]
        self._to_write = [*self.to_do, *(entries[entry.key] for entry in self._renamed)]

    def check_free(self, inputs: Iterable[str | Path]) -> None:
        """Refuse if a file of the user's, or one of these inputs, would be replaced."""
        names = _documents(self._index)
        names += [entry.picture for entry in self._to_write if self._draws]
        names += [entry.features for entry in self._to_write if self._has_features and not entry.is_video]
        moving_aside = self.output.listed() if self.differences else {}
        self.output.check_free([name for name in names if name not in moving_aside], inputs)

    def begin(self) -> None:
        """Move another model's output aside, and store the plan."""
        if self.differences:
            if self._stored and self._unpublished.exists():  # its command was killed
                self._publish(self._stored)
            self.output.move_aside(self.differences, also=[_STORE])
        (self._store / "new").mkdir(parents=True, exist_ok=True)
        self._unpublished.touch()
        for unfinished in [*self._store.glob(".*.partial"), *self._store.glob("new/.*.partial")]:
            unfinished.unlink()
        for key in self._undrawn:
            (self._store / f"{key}.done").replace(self._store / f"{key}.part")
        for key in self._featureless:
            (self._store / f"{key}.{'part' if key in self._undrawn else 'done'}").unlink()
        self._take_back(self._renamed)
        write_json(self._store / "index.json", self._index, indent=None)

    def saved_graphs(self, entry: Entry) -> Iterator[tuple[Prediction, NamedGraph]]:
        """What an interrupted command has left of an entry: each shown graph, after the prediction that it came from.

        Read them all before saving more.
        """
        path = self._store / f"{entry.key}.part"
        whole_bytes = 0
        for line in self._lines(entry):
            head, fields = map(json.loads, line.split(b"\t"))
            whole_bytes += len(line)
            prediction = prediction_in(head.get("uncut", fields), self.names.num_predicates)
            yield prediction, NamedGraph.from_dict(head["shown"])
        if path.exists():
            os.truncate(path, whole_bytes)  # a kill may have cut the last line short

    def shown_graphs(self, entry: Entry) -> Iterator[tuple[str, NamedGraph]]:
        """Each likely graph of an entry, after what its frame adds to the id, such as @12.000."""
        for head, _ in self._stored_graphs(entry):
            yield head["frame"], NamedGraph.from_dict(head["shown"])

    def saved_masks(self, entry: Entry) -> list[Mask]:
        """Those of an image's boxes."""
        [(_, fields)] = self._stored_graphs(entry)
        return json.loads(fields)["masks"]

    def save(self, entry: Entry, predicted: Predicted, shown: NamedGraph, meaning: Mapping[str, Any]) -> None:
        """Add a prediction to an entry, with the graph that people are shown. It is on the disk when this returns."""
        prediction, frame = predicted.prediction, predicted.id.removeprefix(entry.name)  # such as @12.000
        if prediction.object_features is not None and prediction.pair_features is not None:
            features = {"objects": prediction.object_features, "pairs": prediction.pair_features}
            _save_features(self._store / f"new/{entry.key}{frame}.npz", predicted.id, features)
        head = {"frame": frame, "size": predicted.source.record.size, "shown": shown.to_dict()}
        if video_frame := predicted.source.frame:
            head["span"] = video_frame.start, video_frame.end
        if self._min_score:
            if video_frame:  # a tracker that resumes must see again all that it saw
                head["uncut"] = json.loads(json_entry(prediction, {}))
            prediction = prediction.above(self._min_score)
        rows = Rows(replace(predicted, prediction=prediction).graph, prediction.is_cut, meaning)
        head[TRIPLETS] = rows.of_ranking() if self._lists_all else rows.of_likely(shown)
        head[OBJECTS] = rows.of_objects(shown)
        if predicted.masks is not None:
            meaning = {"masks": predicted.masks, **meaning}
        with (self._store / f"{entry.key}.part").open("ab") as file:
            file.write(json.dumps(head).encode() + b"\t" + json_entry(prediction, meaning) + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def picture_path(self, entry: Entry) -> Path:
        """Where to write an entry's picture or video, whole or not at all."""
        return self._store / "new" / (entry.key + Path(entry.picture).suffix)

    def finish(self, entry: Entry) -> None:
        (self._store / f"{entry.key}.part").replace(self._store / f"{entry.key}.done")

    def publish(self, is_last: bool) -> int:
        """Bring the visible files up to date with the store. Returns how many graphs they hold."""
        count = self._publish(self._index)
        if is_last:
            self._unpublished.unlink()
        return count

    def _publish(self, index: Mapping[str, Any]) -> int:
        entries = {fields["key"]: Entry(**fields) for fields in index["entries"]}
        count = self._write_documents(entries.values(), bool(index["record"]["settings"]["draw"]))
        write_json(self._store / _CLASSES, index["names"])
        files = {}
        for path in sorted(self._store.glob("new/[!.]*")):
            key, at, seconds = path.stem.partition("@")
            if entry := entries.get(key):
                if path.suffix == ".npz":
                    _put_id(path, entry.id + at + seconds)
                    files[f"{entry.features}/{seconds}.npz" if at else entry.features] = path
                else:
                    files[entry.picture] = path
        if count:
            self.output.add(files | {name: self._store / name for name in _documents(index)})
        return count

    def _write_documents(self, entries: Iterable[Entry], has_pictures: bool) -> int:
        count = 0
        with ExitStack() as stack:
            write_entry = stack.enter_context(json_prediction_writer(self._store / _PREDICTIONS))
            tables = {name: stack.enter_context(_new_table(self._store / name)) for name in (TRIPLETS, OBJECTS)}
            for name, table in tables.items():
                table.write(header(name))
            events = stack.enter_context(_new_table(self._store / EVENTS))
            events.write(events_header())
            for entry in entries:
                finder = EventFinder()
                for head, fields in self._stored_graphs(entry):
                    image_id = entry.id + head["frame"]
                    for name, table in tables.items():
                        table.write(table_text(head[name], image_id, entry.picture if has_pictures else ""))
                    write_entry(image_id, fields)
                    count += 1
                    if "span" in head:
                        finder.add(NamedGraph.from_dict(head["shown"]), *head["span"])
                events.write(events_text(entry.id, finder.events()))
        return count

    def _stored_graphs(self, entry: Entry) -> Iterator[tuple[dict[str, Any], bytes]]:
        """For each graph, what `save` has stored of it, and its text in predictions.json."""
        for line in self._lines(entry):
            tab = line.index(b"\t")
            head, fields = json.loads(line[:tab]), line[tab + 1 : -1]
            yield head if "shown" in head else _upgraded_head(head, json.loads(fields)), fields

    def _lines(self, entry: Entry) -> Iterator[bytes]:
        for ending in ("part", "done"):  # in the order in which another process renames it
            with suppress(FileNotFoundError), open(f"{self._store}/{entry.key}.{ending}", "rb", 2**17) as file:
                yield from (line for line in file if line.endswith(b"\n"))
                return

    def _lacking_files(self, finished: Sequence[Entry]) -> tuple[set[str], set[str]]:
        """The keys of those whose picture the user has deleted, and of those whose features."""
        waiting = {(path.stem.partition("@")[0], path.suffix == ".npz") for path in self._store.glob("new/*")}

        def is_gone(entry: Entry, are_features: bool) -> bool:
            name = entry.features if are_features else entry.picture
            return (entry.key, are_features) not in waiting and not os.path.lexists(f"{self.output.folder}/{name}")

        undrawn = {entry.key for entry in finished if self._draws and is_gone(entry, are_features=False)}
        featureless = {entry.key for entry in finished if self._has_features and is_gone(entry, are_features=True)}
        return undrawn, featureless

    def _take_back(self, entries: Iterable[Entry]) -> None:
        """Move these entries' files into the store, from where they are published under their new names."""
        folder, places = self.output.folder, {}
        for entry in entries:
            places[entry.picture] = self.picture_path(entry)
            places[entry.features] = self._store / f"new/{entry.key}.npz"
            for frame in (folder / entry.features).glob("*.npz"):
                places[f"{entry.features}/{frame.name}"] = self._store / f"new/{entry.key}@{frame.name}"
        for name in self.output.written_earlier(places):
            if places[name].exists():  # a later one, such as the whole of a video of which a part was published
                (folder / name).unlink()
            else:
                (folder / name).replace(places[name])


def _documents(index: Mapping[str, Any]) -> list[str]:
    has_video = any(entry["is_video"] for entry in index["entries"])
    return [*_DOCUMENTS, EVENTS] if has_video else [*_DOCUMENTS]


def _upgraded_head(head: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """A command of release 0.5 stored no tables of today's form, and may have been killed before it published."""
    names = Vocabulary.from_lists(fields["object_classes"], fields["predicate_classes"])
    prediction = prediction_in(fields, names.num_predicates)
    whole = NamedGraph.of(prediction, names, head["size"])
    rows, shown = Rows(whole, prediction.is_cut, fields), whole.likely()
    return {**head, "shown": shown.to_dict(), TRIPLETS: rows.of_ranking(), OBJECTS: rows.of_objects(shown)}


def _new_table(path: Path) -> TextIO:
    # Without the byte-order mark, a spreadsheet garbles accents.
    return path.open("w", encoding="utf-8-sig", errors="replace", newline="")


def _save_features(path: Path, image_id: str, features: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, id=image_id, **features)


def _put_id(path: Path, image_id: str) -> None:
    """Features that were taken back still have their entry's earlier id."""
    with np.load(path) as saved:
        if str(saved["id"]) == image_id:
            return
        features = {name: saved[name] for name in ("objects", "pairs")}
    _save_features(path, image_id, features)
