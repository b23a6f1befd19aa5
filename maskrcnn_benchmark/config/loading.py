"""From YAML files and KEY VALUE pairs to a checked config."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from yacs.config import CfgNode

from maskrcnn_benchmark.config import upstream
from maskrcnn_benchmark.config.schema import Flat, defaults, flatten, nest
from maskrcnn_benchmark.config.validation import validate
from maskrcnn_benchmark.config.values import coerce
from maskrcnn_benchmark.structures.errors import InputError, blame, suggestion
from maskrcnn_benchmark.structures.files import open_text

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(file: str | Path | None, overrides: Sequence[str] = (), base: Flat | None = None) -> CfgNode:
    """Defaults, then `base`, then the file's parents and the file, then the command line."""
    known = defaults() | upstream.FIXED
    values = dict(known)
    layers = [("the checkpoint's config", base or {})]
    if file is not None:
        layers += _file_layers(find_config(str(file)), ())
    for source, layer in [*layers, ("the command line", _command_line(overrides))]:
        with blame(source):
            for key, value in upstream.translate(layer).items():
                if key not in known:
                    _refuse_unknown(key, value, known)
                    continue
                with blame(key):
                    values[key] = coerce(value, known[key])
    upstream.refuse_unsupported(values)
    cfg = CfgNode(nest({key: value for key, value in values.items() if key not in upstream.FIXED}))
    validate(cfg)
    cfg.freeze()
    return cfg


def with_values(cfg: CfgNode, values: Flat) -> CfgNode:
    return load_config(None, base=flatten(cfg) | values)


def dump_config(cfg: CfgNode) -> str:
    return yaml.safe_dump(nest(flatten(cfg)), allow_unicode=True, sort_keys=False)


def find_config(name: str, beside: Path | None = None) -> Path:
    """Look beside the file that names it, then in the working directory, then among the shipped configs."""
    path = Path(name).expanduser()
    shipped = SHIPPED.joinpath(*path.parts[path.parts[:1] == ("configs",) :])
    for candidate in (beside.parent / path if beside else path, path, shipped):
        # A file may take the name of the shipped config that it builds on.
        if candidate.is_file() and not (beside and candidate.samefile(beside)):
            return candidate
    names = [f"configs/{file.relative_to(SHIPPED).as_posix()}" for file in SHIPPED.rglob("*.yaml")]
    raise InputError(f"{name}: no such config file.{suggestion(name, names)}")


def _file_layers(path: Path, children: tuple[Path, ...]) -> list[tuple[str, Flat]]:
    if path.resolve() in children:
        raise InputError(f"{path}: is its own ancestor through _BASE_")
    with open_text(path) as file:
        try:
            # Composing leaves every value as text, for `coerce`, and builds no Python object that a tag asks for.
            root = yaml.compose(file, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError("must hold KEY: value lines")
        layer: Flat = {}
        for key, value, line in _entries(root, ""):
            if key in layer:
                raise InputError(f"line {line}: {key} is given twice")
            layer[key] = value
        parent = layer.pop("_BASE_", None)
        parent_path = None if parent is None else find_config(coerce(parent, ""), path)
    parents = [] if parent_path is None else _file_layers(parent_path, (*children, path.resolve()))
    return [*parents, (str(path), {key: value for key, value in layer.items() if value is not None})]


def _entries(node: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, object, int]]:
    """Dotted key, value and line. A section is listed too, with the value None, so that a second one is noticed."""
    for name, value in node.value:
        key, line = f"{prefix}{name.value}", name.start_mark.line + 1
        if key.count(".") > 8:
            raise InputError(f"line {line}: nested too deeply")
        if isinstance(value, yaml.MappingNode):
            yield key, None, line
            yield from _entries(value, f"{key}.")
        elif isinstance(value, yaml.ScalarNode):
            yield key, value.value, line
        elif all(isinstance(item, yaml.ScalarNode) for item in value.value):
            yield key, [item.value for item in value.value], line
        else:
            raise InputError(f"line {line}: {key} must be a list of plain values")


def _command_line(overrides: Sequence[str]) -> Flat:
    """As in shell scripts built on one another, the last value of a key wins."""
    if len(overrides) % 2:
        raise InputError(
            f"overrides come as KEY VALUE pairs, and one is left without its partner: {' '.join(overrides)}"
        )
    return dict(zip(overrides[::2], overrides[1::2], strict=True))


def _refuse_unknown(key: str, value: object, known: Flat) -> None:
    if any(other.startswith(f"{key}.") for other in known):
        if value == "":  # a section whose lines are all commented out
            return
        raise InputError(f"{key} is a section, not a key.{suggestion(f'{key}.NAME', known)}")
    same_ending = [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
    hint = f" Did you mean {same_ending[0]}?" if len(same_ending) == 1 else suggestion(key, known)
    raise InputError(f"unknown key {key}.{hint}")
