"""The rules of some commands that are too long for `--help`.

Each stands beside the code that follows it, as the list under `Details:` in a docstring.
"""

from maskrcnn_benchmark.common.descriptions import details_in
from maskrcnn_benchmark.data.convert import (
    coco,
    completion,
    cvat,
    image_search,
    label_studio,
    open_images,
    psg,
    sizes,
    splitting,
    visual_genome,
    vrd,
)
from maskrcnn_benchmark.data.readers import benchmarks, images, media_folders, name_lists, prediction_input, videos
from maskrcnn_benchmark.evaluation import copies, free_names, on_masks, prediction_file
from maskrcnn_benchmark.evaluation.formats import answers
from maskrcnn_benchmark.inference import entries, prediction
from reference.markdown import bullets, description

# By command: each heading, and the module or function whose docstring has its text.
_SECTIONS: dict[str, dict[str, object]] = {
    "sgg predict": {
        "Folders": media_folders,
        "Image files": images,
        "Video files": videos,
        "A JSON file as input": prediction_input,
        "The names to predict": prediction,
        "Predicting into a folder again": entries,
    },
    "sgg convert": {
        "The format `label-studio`": label_studio,
        "The format `cvat`": cvat,
        "The format `vrd`": vrd,
        "The format `open-images`": open_images,
        "The format `coco`": coco,
        "The format `gqa`": visual_genome.read_gqa_scene_graphs,
        "The format `gqa200`": benchmarks.read_gqa,
        "The format `psg`": psg,
        "The format `visual-genome`": visual_genome.read_raw_visual_genome,
        "The format `json`": completion.from_json,
        "Finding the images": image_search,
        "Image sizes": sizes,
        "Lists of names": name_lists,
        "Splitting": splitting,
    },
    "sgg score": {
        "What is scored": prediction_file,
        "Merging the copies of a box": copies,
        "Reading answers": answers,
        "Matching names": free_names,
        "Scoring masks": on_masks,
    },
}


def sections_of(command: str) -> list[str]:
    blocks = []
    for heading, documented in _SECTIONS.get(command, {}).items():
        details = details_in(documented)
        if not details:
            raise SystemExit(f"{documented} has no list under Details:")
        blocks += [f"#### {heading}", bullets(description(detail, command) for detail in details)]
    return blocks
