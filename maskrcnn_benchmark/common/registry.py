"""Parts found by name. A part's keyword-only arguments are its config keys."""

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from maskrcnn_benchmark.common.errors import InputError, suggestion

T = TypeVar("T")
Class = TypeVar("Class", bound=type)

PLUGIN_MODULE = "sgg_plugin_"  # how the module of a file in PLUGINS is named, at the start


@dataclass(frozen=True)
class Between:
    """The range of an option, ends included: `Annotated[float, Between(0, 1)]`."""

    low: float  # the least value
    high: float = float("inf")  # the greatest


Count = Annotated[int, Between(1)]  # a whole number from 1
NonNegative = Annotated[float, Between(0)]  # a number from 0
Positive = Annotated[float, Between(1e-6)]  # a number above 0
Share = Annotated[float, Between(0, 1)]  # a number from 0 to 1


@dataclass(frozen=True)
class Setup:
    """What a part is combined with, so that it can refuse a bad mix when the config loads."""

    task: str  # a Task: "predcls", "sgcls" or "sgdet"
    fusion: str  # "sum" or "smoothed"
    has_frequency: bool  # the model has a FREQ table
    has_pixels: bool  # the model reads images
    head: Any  # its class
    loss: Any = None  # its class; None in a test without its plug-in


class Configurable:
    """The base class of every part that a config can name."""

    registered_as: ClassVar[str] = ""  # for messages, such as "the loss scr"

    @classmethod
    def is_built_in(cls) -> bool:
        return _is_ours(cls)

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        """Raise InputError if the part cannot work in `setup` with `options`, which are by argument name.

        It is called for each part of a two-stage model when the config loads.
        """


@dataclass(frozen=True)
class Option:
    """A keyword-only argument of a part, which a config can set."""

    argument: str  # its name in the constructor
    default: Any
    choices: tuple[Any, ...] = ()  # from a `Literal` annotation
    bounds: Between | None = None  # from an `Annotated` one


@dataclass(frozen=True, eq=False)
class Entry(Generic[T]):
    """A registered class, and the config keys that it declares."""

    name: str  # by which a config chooses it
    part: type[T]
    title: str  # for tables
    subtree: str  # the config section that holds its options
    options: Mapping[str, Option]  # by config key

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments from the config node that holds this part's subtree."""
        return {option.argument: values[self.subtree][key] for key, option in self.options.items()}


@dataclass(frozen=True)
class Part(Generic[T]):
    """A registered class, with the options that a config gives it."""

    name: str
    cls: type[T]
    options: Mapping[str, Any]  # by argument name

    def build(self, *needs: Any) -> T:
        """An instance, from the positional arguments that every part of its kind takes."""
        return self.cls(*needs, **self.options)

    @property
    def is_built_in(self) -> bool:
        return _is_ours(self.cls)


def _is_ours(part: type) -> bool:
    return part.__module__.startswith("maskrcnn_benchmark.")


class Registry(Generic[T]):
    """The parts of one kind, by name. The built-in ones are imported when it is first asked for one."""

    def __init__(self, kind: str, base: type, package: str):
        self.kind = kind
        self.base = base
        self._package = package
        self._entries: dict[str, Entry[T]] = {}
        self._discovered = False

    def register(
        self, name: str, *, title: str | None = None, subtree: str | None = None, keys: Mapping[str, str] | None = None
    ) -> Callable[[Class], Class]:
        """A class decorator that adds a part under `name`.

        `title` is its name in tables. Its keyword-only arguments become config keys under `subtree`, by default the
        name in capitals. `keys` renames some, as in `{"lam": "LAMBDA"}`. An argument's annotation gives its range, or
        as a `Literal` its choices. The class's docstring may describe it under `Args:`, for `sgg list` to show.
        """

        def add(part: Class) -> Class:
            if not _is_ours(part):
                self._discover()  # so that a clash with one of ours is reported here
            if self.base not in part.__mro__:
                raise InputError(f"the {self.kind} {name!r} must be a subclass of {self.base.__name__}")
            entry: Entry[T] = Entry(name, part, title or name, subtree or name.upper(), _options(part, keys or {}))
            others = {other.name: other for other in self._entries.values() if not _is_redefined(other, entry)}
            if name in others or any(entry.subtree == other.subtree for other in others.values()):
                raise InputError(f"the {self.kind} {name!r}, or its subtree {entry.subtree}, is registered twice")
            if not entry.subtree.isidentifier():
                raise InputError(f"the {self.kind} {name!r} needs a subtree of letters, digits and underscores")
            self._entries[name] = entry
            part.registered_as = f"the {self.kind} {name}"  # type: ignore[attr-defined]
            return part

        return add

    def forget(self, modules: Collection[str]) -> None:
        """Remove the parts that these modules define."""
        self._entries = {name: entry for name, entry in self._entries.items() if entry.part.__module__ not in modules}

    def __getitem__(self, name: str) -> Entry[T]:
        self._discover()
        if name not in self._entries:
            hint = suggestion(name, self) or " If a file of yours registers it, name that in PLUGINS."
            raise InputError(f"unknown {self.kind} {name!r}.{hint} Known: {', '.join(self)}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._discover()
        return iter(sorted(self._entries))

    def _discover(self) -> None:
        if not self._discovered:
            self._discovered = True
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")


def _is_redefined(old: Entry[Any], new: Entry[Any]) -> bool:
    """Whether a notebook's cell has run again, or a module was reloaded. In a plug-in file it is a mistake."""
    module = old.part.__module__
    if old.name != new.name or module != new.part.__module__ or module.startswith(PLUGIN_MODULE):
        return False
    return module == "__main__" or old.part.__qualname__ == new.part.__qualname__


def _options(part: type, keys: Mapping[str, str]) -> dict[str, Option]:
    """The part's keyword-only arguments, by config key."""
    options = {}
    for name, parameter in inspect.signature(part, eval_str=True).parameters.items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        if parameter.default is parameter.empty:
            raise InputError(f"the option {name!r} of {part.__name__} needs a default")
        if not isinstance(parameter.default, bool | int | float | str | tuple):
            raise InputError(f"the default of {name!r} in {part.__name__} must be a bool, a number, a str or a tuple")
        options[keys.get(name, name.upper())] = _option(name, parameter.default, parameter.annotation)
    return options


def _option(argument: str, default: Any, annotation: Any) -> Option:
    choices = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
    bounds = None
    if typing.get_origin(annotation) is Annotated:
        annotation, *notes = typing.get_args(annotation)
        bounds = next((note for note in notes if isinstance(note, Between)), None)
    if annotation is float:
        default = float(default)  # a config's value is read as the type of the default
    return Option(argument, default, choices, bounds)
