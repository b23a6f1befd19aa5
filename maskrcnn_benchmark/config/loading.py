"""From YAML files and KEY VALUE pairs to a checked config."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.values import coerce
from maskrcnn_benchmark.compat import config_keys
from maskrcnn_benchmark.config import run_folder, schema
from maskrcnn_benchmark.config.keys import AUTO, Role
from maskrcnn_benchmark.config.no_effect import idle_options, log_idle_keys, refuse_idle
from maskrcnn_benchmark.config.plugins import find_plugin, import_plugin
from maskrcnn_benchmark.config.schema import SEAMS, Flat, defaults, flatten, nest
from maskrcnn_benchmark.config.unknown_keys import describe_unknown_keys
from maskrcnn_benchmark.config.validation import validate, validate_for_training
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping

logger = logging.getLogger(__name__)

_EXPERIMENT_NAME = "EXPERIMENT_NAME"  # PySGG's. It becomes part of OUTPUT_DIR
_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def as_words(overrides: Mapping[str, Any] | None) -> list[Any]:
    """Values by dotted key, in the order of a command line: key, value, key, value."""
    return [word for setting in (overrides or {}).items() for word in setting]


def load_config(
    file: str | Path | None,
    overrides: Sequence[str] = (),
    base: Flat | None = None,
    *,
    trusted: bool = True,
    allow_idle: bool = False,
    for_training: bool = True,
) -> CfgNode:
    """Merge the defaults, a checkpoint's config as `base`, the file's parents, the file and the command line.

    A checkpoint's PLUGINS are never run, nor those of a file that is not `trusted`, since the user did not name it.
    Unless `allow_idle`, an option of a part that is not in use is refused in `overrides`, and other keys without effect
    are logged. Unless it is `for_training`, the config may name a loss, a sampler or a staged method whose plug-in
    file is gone.
    """
    files = [] if file is None else _file_layers(find_config(str(file)), ())
    trusted_files = files if trusted else []
    plugins, missing = _import_plugins([*trusted_files, (None, command_line_values(overrides))], for_training)
    with blame("the command line"):  # now that the plug-ins have added their keys
        command_line = command_line_values(overrides, schema.full_key)
    if missing:
        files = [(path, _of_known_parts(values)) for path, values in files]
    layers = [
        ("the checkpoint's config", _of_known_parts(base or {})),
        *files,
        ("the command line", command_line),
        ("PLUGINS", {"PLUGINS": plugins}),
    ]
    cfg = _resolve(layers)
    if for_training:
        validate_for_training(cfg)
    if not allow_idle:
        with blame("the command line"):
            refuse_idle(idle_options(cfg, command_line))
        roles = ~Role.NONE if for_training else Role.TEST
        log_idle_keys(cfg, command_line, _keys_written_by_user(files), roles)
    return cfg


def with_full_keys(file: Path, layers: Sequence[Flat], reserved: Sequence[str]) -> list[Flat]:
    """Values that go on top of a config, under their full keys. The plug-ins are run first, for their options."""
    with suppress(InputError):  # loading the config says what is wrong
        _import_plugins([*_file_layers(file, ()), *((None, layer) for layer in layers)], for_training=True)
    return [{key if key in reserved else schema.full_key(key): layer[key] for key in layer} for layer in layers]


def _keys_written_by_user(files: Sequence[tuple[Path, Flat]]) -> set[str]:
    """The keys of the files that are neither shipped nor saved by a run."""
    keys: set[str] = set()
    for path, values in files:
        if not _is_shipped(path.resolve()) and not run_folder.has_every_key(values):
            keys |= {config_keys.our_name(key) for key in values}
    return keys


def _is_shipped(path: Path) -> bool:
    """Also true of an unedited copy, such as the file in the clone that the package was installed from."""
    originals = [SHIPPED / path.relative_to(folder) for folder in path.parents if folder.name == "configs"]
    return any(original.is_file() and original.read_bytes() == path.read_bytes() for original in originals)


def with_values(cfg: CfgNode, values: Flat) -> CfgNode:
    """A checked copy of the config, with `values` on top."""
    return _resolve([("the config", flatten(cfg) | _of_known_parts(values))])


def _import_plugins(layers: list[tuple[Path | None, Flat]], for_training: bool) -> tuple[list[str], list[str]]:
    """Run the plug-ins of the last layer that names any. Returns their full paths, and the files that are gone."""
    naming = [(source, layer["PLUGINS"]) for source, layer in layers if "PLUGINS" in layer]
    if not naming:
        return [], []
    source, names = naming[-1]
    imported, missing = [], []
    with blame(source or "the command line"), blame("PLUGINS"):
        for name in coerce(names, ()):
            if source is None or for_training or find_plugin(name, source):
                imported.append(import_plugin(name, source))
            else:
                logger.warning(f"The plug-in {name} is gone. Going on without it; a run has a copy in its plugins/")
                missing.append(name)
    return imported, missing


def _of_known_parts(stored: Flat) -> Flat:
    """The values without the options of plug-ins that are not loaded. Naming such a part is still refused."""
    known_sections = {_section_of(key) for key in defaults()}
    seam_nodes = {seam.node for seam in SEAMS}
    values = {}
    for key, value in stored.items():
        section = _section_of(key)
        is_of_absent_part = section not in known_sections and _section_of(section) in seam_nodes
        if not is_of_absent_part:
            values[key] = value
    return values


def _section_of(key: str) -> str:
    return key.rpartition(".")[0]


def _resolve(layers: Sequence[tuple[object, Flat]]) -> CfgNode:
    """The checked and frozen config of the layers. Each comes with its source, for messages."""
    values = _merged(layers)
    config_keys.refuse_unsupported(values)
    experiment = values.pop(_EXPERIMENT_NAME)
    settable = {key: value for key, value in values.items() if key not in config_keys.FIXED}
    cfg = CfgNode(nest(schema.with_automatic_values(settable)))
    validate(cfg)
    if experiment:
        head = schema.lookup(cfg, schema.HEAD.key)
        cfg.OUTPUT_DIR = run_folder.experiment_folder(cfg.OUTPUT_DIR, schema.task_of(cfg), head, experiment)
    cfg.freeze()
    return cfg


def _merged(layers: Sequence[tuple[object, Flat]]) -> Flat:
    """The defaults with each layer on top, and every value read as its key's type."""
    declared = schema.declarations()
    known = defaults() | config_keys.FIXED | {_EXPERIMENT_NAME: ""}
    values = dict(known)
    source_of_unknown = {}
    for source, layer in layers:
        with blame(source):
            for key, value in _with_sgb_switch(config_keys.translate(layer)).items():
                if key in known:
                    example_besides_auto = declared[key].auto if key in declared else None
                    with blame(key):
                        values[key] = _typed(value, known[key], example_besides_auto)
                elif not _is_empty_section(key, value, known):
                    source_of_unknown[key] = source
    if source_of_unknown:
        raise InputError(describe_unknown_keys(source_of_unknown, declared))
    return values


def _with_sgb_switch(layer: Flat) -> Flat:
    """Scene-Graph-Benchmark's two kinds are stored as its switch, so that a later layer can still turn that."""
    for value, name in schema.SGB_KINDS.items():
        if layer.get(schema.KIND.key) == name:
            return layer | {schema.KIND.key: AUTO, schema.SGB_SWITCH: value}
    return layer


def _typed(value: object, default: object, example_besides_auto: object) -> object:
    if example_besides_auto is None:
        return coerce(value, default)
    return AUTO if str(value).strip().lower() == AUTO else coerce(value, example_besides_auto)


def _is_empty_section(key: str, value: object, known: Flat) -> bool:
    """Whether the key is a section whose lines are all commented out."""
    return value == "" and any(other.startswith(f"{key}.") for other in known)


def dump_config(cfg: CfgNode) -> str:
    return yaml.safe_dump(nest(flatten(cfg)), allow_unicode=True, sort_keys=False)


def find_config(name: str, beside: Path | None = None) -> Path:
    """Look beside the file that names it, then in the working directory, then among the shipped configs."""
    path = Path(name).expanduser()
    candidates = [path]
    if beside:
        candidates.insert(0, beside.parent / path)
    if path.is_relative_to("configs"):
        candidates.append(SHIPPED / path.relative_to("configs"))
    else:
        candidates.append(SHIPPED / path)
    for candidate in candidates:
        # A file may take the name of the shipped config that it builds on.
        if candidate.is_file() and not (beside and candidate.samefile(beside)):
            return candidate
    names = [f"configs/{file.relative_to(SHIPPED).as_posix()}" for file in SHIPPED.rglob("*.yaml")]
    raise InputError(f"{name}: no such config file.{suggestion(name, names)}")


def _file_layers(path: Path, children: tuple[Path, ...]) -> list[tuple[Path, Flat]]:
    """The values of the file and of its ancestors through _BASE_, the furthest ancestor first."""
    if path.resolve() in children:
        raise InputError(f"{path}: is its own ancestor through _BASE_")
    root = read_mapping(path)
    with blame(path):
        layer = run_folder.as_found(path, flat_values(root))
        parent = layer.pop("_BASE_", None)
        parent_path = None if parent is None else find_config(coerce(parent, ""), path)
    parents = [] if parent_path is None else _file_layers(parent_path, (*children, path.resolve()))
    return [*parents, (path, layer)]


def command_line_values(overrides: Sequence[str], as_key: Callable[[str], str] = str) -> Flat:
    """KEY VALUE pairs by key. The last value of a key wins, as scripts built on one another expect."""
    if len(overrides) % 2:
        raise InputError(
            f"overrides come as KEY VALUE pairs, and one is left without its partner: {' '.join(overrides)}"
        )
    return dict(zip(map(as_key, overrides[::2]), overrides[1::2], strict=True))
