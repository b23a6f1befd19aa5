"""Arguments that several commands share."""

import argparse
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.common.errors import InputError

if TYPE_CHECKING:
    from maskrcnn_benchmark.assembly.loader import WeightSource
    from maskrcnn_benchmark.inference.prediction import WantedNames

_LIST_EXTENSIONS = (".txt", ".names", ".csv", ".tsv", ".json", ".yaml", ".yml")
# Whether the boxes are given, and whether the labels are.
_TASKS = {"predcls": (True, True), "sgcls": (True, False), "sgdet": (False, False)}


def add_config_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add --config-file, and the KEY VALUE pairs that follow it."""
    parser.add_argument("--config-file", required=required, metavar="FILE", help="a YAML file, or a shipped config")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config values that replace the file's")
    # torch.distributed.launch passes it, and also sets the variable that we read.
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def add_task_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", type=str.lower, choices=_TASKS, help="in place of USE_GT_BOX and USE_GT_OBJECT_LABEL")


def overrides_of(arguments: argparse.Namespace) -> list[str]:
    """The KEY VALUE pairs, with those that --task stands for."""
    if not arguments.task:
        return arguments.overrides
    words = []
    for key, value in zip(("USE_GT_BOX", "USE_GT_OBJECT_LABEL"), _TASKS[arguments.task], strict=True):
        if any(typed.endswith(key) for typed in arguments.overrides[::2]):
            raise InputError(f"--task sets {key}; give only one of the two")
        words += [f"MODEL.ROI_RELATION_HEAD.{key}", str(value)]
    return words + arguments.overrides


def add_launch_arguments(parser: argparse.ArgumentParser, default_processes: str) -> None:
    """Add the options that say where a sweep's runs go."""
    parser.add_argument(
        "--nproc", type=positive_integer, metavar="N", help=f"processes for each run ({default_processes})"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=positive_integer, default=1, metavar="N", help="runs at a time, on this machine")
    where.add_argument(
        "--slurm", nargs="*", metavar="NAME=VALUE", help="submit a job for each run, with these options of sbatch"
    )
    parser.add_argument("--dry-run", action="store_true", help="check the runs and print their commands; start none")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --weights, and the names that the model is to predict."""
    parser.add_argument(
        "--weights",
        metavar="PATH",
        help="a checkpoint, a run's folder, an exported folder or hf://owner/name (the ready model)",
    )
    parser.add_argument(
        "--classes", nargs="+", action="extend", metavar="NAME", help="the classes to find, or a file of them"
    )
    parser.add_argument(
        "--predicates",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the predicates to choose from, or a file of them",
    )


def add_moved_data_arguments(parser: argparse.ArgumentParser) -> None:
    """For commands that look for a run's test set where its config says."""
    parser.add_argument("--ground-truth", metavar="FILE", help="the test set, unless a run's config leads to it")
    parser.add_argument("--root", type=Path, metavar="DIR", help="as DATASETS.ROOT, if the data has moved")


def add_matching_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matching",
        type=lambda text: text.replace("-", "_"),
        choices=("many_to_one", "one_to_one"),
        help="whether several predicted objects may match one true object (many_to_one)",
    )


def wanted_names(arguments: argparse.Namespace) -> "WantedNames":
    """The two lists. KEY VALUE pairs that follow one go to the overrides, and commas separate names too."""
    from maskrcnn_benchmark.inference.prediction import WantedNames

    lists: list[list[str] | None] = []
    for words, kind in ((arguments.classes, "object classes"), (arguments.predicates, "predicate classes")):
        if words is None:
            lists.append(None)
            continue
        first_key = next((place for place, word in enumerate(words) if _is_key(word, words[:place])), len(words))
        arguments.overrides += words[first_key:]
        lists.append([name for word in words[:first_key] for name in _names_in(word, kind)])
    return WantedNames.of(*lists)


def _is_key(word: str, names_before: list[str]) -> bool:
    """Whether a word in a list of names starts the KEY VALUE pairs. After CAR, TRAIN is a name."""
    from maskrcnn_benchmark.config import schema

    if re.fullmatch(r"(MODEL|TEST|DATASETS|DATALOADER|INPUT|SOLVER)\.[A-Z_.]+|DTYPE|PLUGINS", word):
        return True
    if word.isalpha() and all(name.isupper() for name in names_before):
        return False
    if re.fullmatch(r"[A-Z_]{2,}(\.[A-Z_\d]{2,})+", word) and not all(name.isupper() for name in names_before):
        return True  # it may be a plug-in's, whose keys are not declared yet
    return any(f".{key}".endswith(f".{word}") for key in schema.declarations())


def _names_in(word: str, kind: str) -> list[str]:
    """The names that one word of the command line stands for."""
    from maskrcnn_benchmark.data.readers.name_lists import read_names

    path = Path(os.path.expanduser(word))
    if word.lower().endswith(_LIST_EXTENSIONS):  # a mistyped file must not become a name
        return list(read_names(path, kind))
    if not os.path.exists(path) or os.path.isdir(path):  # photographs are often sorted into folders by class
        return [name for name in word.split(",") if name.strip()]
    if word.isalpha():
        raise InputError(f'{word} may be a name or a file; write "./{word}" for the file, or "{word}," for the name')
    return list(read_names(path, kind))


def non_negative_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number that is not negative, such as 0.5, not {text!r}")
    return number


def positive_number(text: str) -> float:
    if non_negative_number(text) == 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def weight_source(arguments: argparse.Namespace) -> "WeightSource":
    """Where the config's MODEL.WEIGHT comes from: the command line, a run's saved config or another file."""
    from maskrcnn_benchmark.assembly.loader import WeightSource, names_weights
    from maskrcnn_benchmark.config.loading import find_config
    from maskrcnn_benchmark.config.run_folder import is_saved_config

    if names_weights(arguments.overrides):
        return WeightSource.COMMAND_LINE
    if is_saved_config(find_config(arguments.config_file)):
        return WeightSource.SAVED_CONFIG
    return WeightSource.OTHER_FILE
