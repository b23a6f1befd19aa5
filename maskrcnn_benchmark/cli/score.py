"""Compute the metrics of any model's predictions: tables of scores, triplets with their own boxes, or named graphs.

example:
  sgg score --ground-truth datasets/mine/test.json --predictions graphs/predictions.json --task sgdet
  sgg score --ground-truth test.json --predictions answers.jsonl --task sgdet --box-scale 1000 --synonyms words.json
  sgg score --ground-truth psg_masks/test.json --predictions psgtr.json --task sgdet --masks --matching one_to_one
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import add_matching_argument, positive_number
from maskrcnn_benchmark.common.errors import InputError, printable

if TYPE_CHECKING:
    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.evaluation.free_names import Encoder
    from maskrcnn_benchmark.evaluation.preparation import Reading

_MIN_SIMILARITY = 0.7
_WIDEST_VECTOR = 8192  # an encoder's vectors are padded or cut to this


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The manual's reference of this command gives the rules by which a file is scored."
    parser.add_argument(
        "--ground-truth",
        required=True,
        metavar="FILE",
        help="a data set JSON, or a benchmark's split, such as PSG_test",
    )
    parser.add_argument("--predictions", required=True, type=Path, metavar="FILE", help="JSON, JSON Lines, CSV or h5")
    parser.add_argument(
        "--task",
        required=True,
        type=str.lower,
        choices=("predcls", "sgcls", "sgdet", "detection"),
        help="the task that was predicted",
    )
    parser.add_argument(
        "--protocol",
        choices=("vg", "open_images"),
        help="whose metrics to compute (vg, except for a split of Open Images)",
    )
    add_matching_argument(parser)
    objects = parser.add_mutually_exclusive_group()
    objects.add_argument("--masks", action="store_true", help="match objects by their masks, and not their boxes")
    objects.add_argument("--keep-copies", action="store_true", help="merge no boxes, as RelTR and SGTR are published")
    parser.add_argument(
        "--zero-shot",
        type=Path,
        metavar="FILE",
        help="the zero-shot triplets: a JSON list of [subject, object, predicate] as names or labels, "
        "or Scene-Graph-Benchmark's zeroshot_triplet.pytorch",
    )
    parser.add_argument(
        "--novel", metavar="NAME", help="also give the recalls of withheld names: ovd, ovr, ovdr or a file"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="also save the metrics as JSON")
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's recall")
    parser.add_argument(
        "--root", type=Path, default=Path("datasets"), metavar="DIR", help="the folder of the data sets (datasets)"
    )

    words = parser.add_argument_group("for a model with its own words and boxes")
    words.add_argument("--synonyms", type=Path, metavar="FILE", help="other words for the ground truth's names")
    words.add_argument("--text-encoder", metavar="NAME", help="a Hub model or a folder, to find the nearest name")
    words.add_argument(
        "--min-similarity",
        type=positive_number,
        metavar="COSINE",
        help=f"the least similarity at which the nearest name counts ({_MIN_SIMILARITY})",
    )
    words.add_argument(
        "--box-scale",
        type=_scale,
        metavar="N",
        help="the number that stands for the image's whole width or height, such as 1000; or the word pixels",
    )
    words.add_argument(
        "--box-order",
        type=str.lower,
        choices=("xyxy", "yxyx", "xywh", "cxcywh"),
        help="the order of a box's four numbers (xyxy)",
    )


def _scale(text: str) -> float:
    return 0.0 if text.lower() == "pixels" else positive_number(text)


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.data.readers.novel_names import read_novel
    from maskrcnn_benchmark.evaluation.evaluator import check_lists_novel
    from maskrcnn_benchmark.evaluation.matching import Matching
    from maskrcnn_benchmark.evaluation.prediction_file import evaluate_file
    from maskrcnn_benchmark.evaluation.zero_shot import zero_shot_for
    from maskrcnn_benchmark.report.tables.results import format_per_predicate, format_result
    from maskrcnn_benchmark.runs.result_folders import ScoresFile
    from maskrcnn_benchmark.structures.annotations import Protocol, Task

    task = Task(arguments.task)
    if arguments.novel and task is Task.DETECTION:
        raise InputError("--novel adds recalls of relations, which the detection task has not")
    output = ScoresFile(arguments.output, "score") if arguments.output else None
    catalog = Catalog(arguments.root, keep_empty=task is Task.DETECTION)
    split = catalog.read(arguments.ground_truth)
    if arguments.protocol:
        split = replace(split, protocol=Protocol(arguments.protocol))
    zero_shot = zero_shot_for(split, arguments.zero_shot)
    novel = read_novel(arguments.novel, catalog.locate) if arguments.novel else None
    if novel:
        check_lists_novel(split, novel)
    matching = Matching(arguments.matching or "many_to_one")
    passed_over: dict[str, int] = {}
    reading = _reading(arguments, catalog)
    result = evaluate_file(split, arguments.predictions, task, zero_shot, matching, passed_over, novel, reading)
    if output:
        output.write(result.to_dict())

    print(printable(format_result(result)))
    if arguments.per_predicate and result.predicates:
        print(f"\n{format_per_predicate(result)}")
    if counts := [f"{count:,} {kind}" for kind, count in passed_over.items() if count]:
        print(f"Passed over: {', '.join(counts)}")


def _reading(arguments: argparse.Namespace, catalog: "Catalog") -> "Reading":
    from maskrcnn_benchmark.data.convert.psg import read_true_masks
    from maskrcnn_benchmark.data.readers.synonyms import read_synonyms
    from maskrcnn_benchmark.data.readers.triplet_table import read_table
    from maskrcnn_benchmark.evaluation.box_conventions import BoxConvention
    from maskrcnn_benchmark.evaluation.preparation import Reading

    if arguments.min_similarity and (not arguments.text_encoder or arguments.min_similarity > 1):
        raise InputError("--min-similarity is a cosine of at most 1, and needs --text-encoder")
    return Reading(
        boxes=BoxConvention(arguments.box_scale, arguments.box_order),
        keep_copies=arguments.keep_copies,
        synonyms=read_synonyms(arguments.synonyms) if arguments.synonyms else None,
        encoder=_encoder(arguments.text_encoder, arguments.min_similarity) if arguments.text_encoder else None,
        true_masks=read_true_masks(catalog, arguments.ground_truth) if arguments.masks else None,
        table=read_table(arguments.predictions),
    )


def _encoder(name: str, min_similarity: float | None) -> "Encoder":
    from torch.nn.functional import normalize  # only this option needs torch

    from maskrcnn_benchmark.evaluation.free_names import Encoder
    from maskrcnn_benchmark.modeling.text_vectors import TextEncoder

    encode = TextEncoder(name)
    return Encoder(
        name=Path(name).resolve().name if Path(name).is_dir() else name,
        vectors=lambda names: normalize(encode(names, _WIDEST_VECTOR)[1:], dim=1).numpy(),
        min_similarity=min_similarity or _MIN_SIMILARITY,
    )
