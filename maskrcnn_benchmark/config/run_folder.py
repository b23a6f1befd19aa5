"""Where a run's folder is: wherever its saved config now lies, or where PySGG's EXPERIMENT_NAME puts it."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.common.torch_files import read_torch_file
from maskrcnn_benchmark.common.values import coerce
from maskrcnn_benchmark.config.schema import Flat, flatten
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping

SAVED_CONFIG = "config.yml"
_LEAST_SAVED_KEYS = 150  # a run saves every key, here and upstream; a config that is written by hand has few


def read_saved_config(path: Path) -> Flat:
    """The values as a run saved them, unchecked, and without running its plug-ins."""
    with open_text(path) as stream:
        try:
            return flatten(yaml.safe_load(stream))
        except (yaml.YAMLError, AttributeError, TypeError):
            raise InputError("is not a config that a run saved") from None


def has_every_key(values: Flat) -> bool:
    """Whether a file's values look like those of a config that a run saved."""
    return len(values) >= _LEAST_SAVED_KEYS and "_BASE_" not in values


def as_found(path: Path, values: Flat) -> Flat:
    """A file's values. In a config that a run saved, the paths into the run's folder follow the folder."""
    if not has_every_key(values):
        return values
    values = {key: value for key, value in values.items() if key != "EXPERIMENT_NAME"}  # it is in OUTPUT_DIR already
    folder = _folder_of_saved_config(path, values)
    if folder is None:
        return values
    old_folder = Path(coerce(values.get("OUTPUT_DIR", ""), ""))
    weight = coerce(values.get("MODEL.WEIGHT", ""), "")
    if weight and old_folder in (Path(weight), Path(weight).parent):
        values["MODEL.WEIGHT"] = str(folder / Path(weight).relative_to(old_folder))
    return values | {"OUTPUT_DIR": str(folder)}


def is_saved_config(path: Path) -> bool:
    """Whether the file is a config that a run saved, and still lies in that run's folder."""
    values = flat_values(read_mapping(path))
    return has_every_key(values) and _folder_of_saved_config(path, values) is not None


def _folder_of_saved_config(path: Path, values: Flat) -> Path | None:
    """The folder of the run that saved this config.

    None for a copy that is the start of another experiment: it lies outside any run, or names another folder.
    """
    original = path.with_name(SAVED_CONFIG)
    if path.name != SAVED_CONFIG:
        if not original.is_file():
            return None
        if flat_values(read_mapping(original)).get("OUTPUT_DIR") != values.get("OUTPUT_DIR"):
            return None
        path = original
    if path.is_symlink():
        path = path.resolve()
    # A test saves its config as RUN/inference/SET/config.yml. The path is kept as typed if it shows that much.
    grandparent = path.resolve().parent.parent
    if grandparent.name != "inference":
        folder = path.parent
    else:
        folder = path.parents[2] if path.parent.parent.name == "inference" else grandparent.parent
    output_dir = coerce(values.get("OUTPUT_DIR", ""), "")
    is_ours = "SEED" in values
    return folder if _run_was_in(output_dir, folder, is_ours) else None


def _run_was_in(output_dir: str, folder: Path, is_ours: bool) -> bool:
    """Whether the folder holds a run that had this OUTPUT_DIR. If it does not, the user has edited that line."""
    checkpoints = sorted(folder.glob("*.pth"))
    notes = [path for path in (folder / "log.txt", folder / "last_checkpoint") if path.is_file()]
    if Path(output_dir).expanduser().resolve() == folder.resolve():
        return bool(checkpoints or notes)
    # A log has the key with its value, and Scene-Graph-Benchmark's pointer has a checkpoint's whole path.
    name = re.escape(str(Path(output_dir).expanduser()))
    mention = re.compile(rf"OUTPUT_DIR:? {name}/?\s|(^|Saved in ){name}/(model_|inference/)", re.MULTILINE)
    if any(mention.search(path.read_text(encoding="utf-8", errors="replace")) for path in notes):
        return True
    if not is_ours and checkpoints:  # Scene-Graph-Benchmark's hold no config, and people rewrite its pointer by hand
        return not Path(output_dir).expanduser().parent.is_dir()
    for path in checkpoints:
        with suppress(InputError, KeyError, TypeError, IndexError):
            if read_torch_file(path, verify=False)["config"]["OUTPUT_DIR"] == output_dir:
                return True
    return False


def experiment_folder(output_dir: str, task: str, head: str, name: str) -> str:
    """The run's folder as PySGG names it, but without the hour, so that the same command resumes."""
    if re.search(r"[/\\]|^\.\.?$", name):
        raise InputError(f"EXPERIMENT_NAME {name} must be a plain name; folders go in OUTPUT_DIR")
    return str(Path(output_dir) / f"{task}-{head}" / name)
