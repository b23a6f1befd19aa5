"""The loop of docs/labelling.md on 100 photographs: each step's time, and the new model against the ready one.

LABEL_STUDIO_API_KEY=TOKEN python -m benchmarks.labelling_loop datasets/vrd_photos/test.json http://127.0.0.1:8080 loop

It makes a project in the Label Studio at that address, which must accept legacy tokens. VRD's annotations stand in for
a person's corrections. The caches start empty, but the detector and the text encoder should be downloaded already.

The first two rows of docs/results/fine_tuning.csv are from --others, and the third is from --job frequent, with Label
Studio 1.23. The coarse job regroups VRD's labels into 12 classes, of which 7 are new to the model, and 8 predicates.
The frequent job has VRD's 12 most frequent classes and 8 most frequent predicates. The recipe was chosen on training
and validation photographs. The rows, and R@20 as their main figure, were fixed before any was run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.data.readers.json_format import read_json_split

PHOTOGRAPHS = 100

Image = dict[str, Any]  # as in our JSON format, with names for labels


@dataclass(frozen=True)
class Job:
    """A user's names, each with the names of VRD that it stands for. All else is left unlabelled."""

    classes: dict[str, str]
    predicates: dict[str, str]


JOBS = {
    "coarse": Job(
        classes={
            "person": "person",
            "clothing": "shirt, pants, jacket, shorts, jeans, coat, tie",
            "headwear": "hat, helmet",
            "eyewear": "glasses, sunglasses",
            "footwear": "shoes, shoe",
            "vehicle": "car, bus, truck, van, train, motorcycle, bike, boat, airplane, plane, cart",
            "furniture": "table, chair, sofa, desk, bench, counter, cabinet, shelf, bed",
            "device": "phone, monitor, laptop, keyboard, mouse, computer, camera",
            "building": "building, tower",
            "road": "street, road",
            "vegetation": "tree, trees, bush, grass, plant",
            "bag": "bag, luggage, suitcase",
        },
        predicates={
            "wearing": "wear",
            "holding": "hold, carry",
            "on": "on, on the top of, sit on, stand on, ride, park on, drive on, lying on, sleep on",
            "next to": "next to, beside, near, by, stand next to, sit next to, park next, adjacent to, "
            "on the left of, on the right of",
            "behind": "behind, park behind, stand behind, sit behind",
            "in front of": "in the front of",
            "above": "above, over",
            "below": "below, under, beneath",
        },
    ),
    "frequent": Job(  # VRD's most frequent names, as they are
        classes={
            name: name for name in "person shirt sky building street glasses car table hat pants wheel tree".split()
        },
        predicates={
            name: name for name in ("on", "wear", "next to", "has", "behind", "above", "in the front of", "under")
        },
    ),
}


def labelled_for(job: Job, annotations: Path) -> Iterator[Image]:
    """The images that have a relation among the job's names."""
    class_of = {part: name for name, parts in job.classes.items() for part in parts.split(", ")}
    predicate_of = {part: name for name, parts in job.predicates.items() for part in parts.split(", ")}
    split = read_json_split(annotations)
    for record in split:
        names = [class_of.get(split.vocabulary.objects[label - 1]) for label in record.labels]
        rows = [row for row, name in enumerate(names) if name]
        relations = set()
        for subject, object_, label in record.relations.tolist():
            predicate = predicate_of.get(split.vocabulary.predicates[label - 1])
            if predicate and subject in rows and object_ in rows and subject != object_:
                relations.add((rows.index(subject), rows.index(object_), predicate))
        if relations:
            yield {
                "id": Path(record.file).name,
                "file": str(Path(record.file).absolute()),
                "width": record.width,
                "height": record.height,
                "boxes": record.boxes[rows].tolist(),
                "labels": [names[row] for row in rows],
                "relations": sorted(relations),
            }


def as_corrections(image: Image) -> Iterator[dict[str, Any]]:
    """What Label Studio's editor would submit: boxes in percent, and one arrow for each related pair."""
    width, height = image["width"], image["height"]
    for row, (box, name) in enumerate(zip(image["boxes"], image["labels"], strict=True)):
        left, top, right, bottom = (100 * corner / side for corner, side in zip(box, (width, height) * 2, strict=True))
        yield {
            "id": f"true{row}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "value": {"x": left, "y": top, "width": right - left, "height": bottom - top, "rectanglelabels": [name]},
        }
    by_pair: dict[tuple[str, str], list[str]] = {}
    for subject, object_, predicate in image["relations"]:
        by_pair.setdefault((f"true{subject}", f"true{object_}"), []).append(predicate)
    for (subject, object_), names in by_pair.items():
        yield {"type": "relation", "from_id": subject, "to_id": object_, "direction": "right", "labels": names}


def ask(address: str, content: object = None) -> Any:
    """Get from Label Studio's API, or post the `content` to it. The token passes through no proxy."""
    headers = {"Authorization": f"Token {os.environ['LABEL_STUDIO_API_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(address, None if content is None else json.dumps(content).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
        return json.load(response)


def sgg(*arguments: str) -> str:
    result = subprocess.run([sys.executable, "-m", "maskrcnn_benchmark", *arguments], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return result.stdout


@contextmanager
def timed(step: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{time.perf_counter() - began:6.1f} s  {step}", flush=True)


def label(job: Job, images: list[Image], api: str) -> None:
    """From the folder `photos` to the three files in `data`."""
    with timed("Predict"):
        names = ["--classes", ", ".join(job.classes), "--predicates", ", ".join(job.predicates)]
        sgg("predict", "--input", "photos", "--output", "graphs", "--label-studio", *names)
    with timed("Import"):
        config = Path("graphs/label-studio/config.xml").read_text()
        project = ask(f"{api}/projects", {"title": "Labelling loop", "label_config": config})["id"]
        ask(f"{api}/projects/{project}/import", json.loads(Path("graphs/label-studio/tasks.json").read_text()))
    with timed("Submit the true labels"):
        image_of = {image["id"]: image for image in images}
        for task in ask(f"{api}/tasks?project={project}&page_size={len(images)}")["tasks"]:
            corrections = list(as_corrections(image_of[task["data"]["sgg_id"]]))
            ask(f"{api}/tasks/{task['id']}/annotations", {"result": corrections})
    with timed("Export"):
        Path("export.json").write_text(json.dumps(ask(f"{api}/projects/{project}/export?exportType=JSON")))
    with timed("Convert"):
        split = ["--split", "50", "10", "40", "--output", "data"]
        converted = sgg("convert", "label-studio", "export.json", "--images", "graphs/label-studio", *split)
    print(converted)


def fine_tune_and_compare() -> str:
    with timed("Fine-tune, and test the new model"):
        data = ["DATASETS.TRAIN", "data/train.json", "DATASETS.VAL", "data/val.json", "DATASETS.TEST", "data/test.json"]
        settings = ["OUTPUT_DIR", "runs/tuned", "FEATURE_CACHE.DIR", "cache/features"]
        sgg("train", "--config-file", "configs/photos_fine_tune.yaml", *data, *settings)
    with timed("Test the ready model"):
        sgg("test", "--config-file", "runs/tuned/config.yml", "MODEL.WEIGHT", "sgg://ready", "OUTPUT_DIR", "runs/ready")
    with timed("Compare"):
        return sgg("compare", "runs/ready", "runs/tuned")


def compare_on(job: Job, images: list[Image]) -> str:
    """The same two models, on photographs that took no part in the loop."""
    names = {"object_classes": list(job.classes), "predicate_classes": list(job.predicates)}
    Path("others.json").write_text(json.dumps(names | {"images": images}))
    for model, weights in (("ready", "sgg://ready"), ("tuned", "runs/tuned")):
        settings = ["MODEL.WEIGHT", weights, "DATASETS.TEST", "others.json", "OUTPUT_DIR", f"others/{model}"]
        sgg("test", "--config-file", "runs/tuned/config.yml", *settings)
    return sgg("compare", "others/ready", "others/tuned")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotations", type=Path, help="of VRD photographs that the ready model has not seen")
    parser.add_argument("address", help="of a running Label Studio")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--job", choices=JOBS, default="coarse")
    parser.add_argument("--others", action="store_true", help="afterwards, also compare on the remaining photographs")
    arguments = parser.parse_args()
    if "LABEL_STUDIO_API_KEY" not in os.environ:
        parser.error("set LABEL_STUDIO_API_KEY to the token of your Label Studio")

    job = JOBS[arguments.job]
    images = list(labelled_for(job, arguments.annotations))
    arguments.output.mkdir(parents=True)
    os.chdir(arguments.output)
    os.environ["SGG_PREPARED"] = os.path.abspath("cache/prepared")
    os.mkdir("photos")
    for image in images[:PHOTOGRAPHS]:
        shutil.copy(image["file"], "photos")

    with timed("In all"):
        label(job, images[:PHOTOGRAPHS], f"{arguments.address.rstrip('/')}/api")
        comparison = fine_tune_and_compare()
    print(f"\n{comparison}")
    if arguments.others:
        print(compare_on(job, images[PHOTOGRAPHS:]))


if __name__ == "__main__":
    main()
