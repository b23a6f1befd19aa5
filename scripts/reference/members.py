"""Describing a class or a function, from its docstrings and from the comments beside its fields."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from reference.markdown import capitalised, description, table


@dataclass(frozen=True)
class Field:
    """An attribute of a class, or a constant of a module."""

    annotation: str
    default: str
    comment: str


def describe_class(cls: type, names: list[str], with_all_fields: bool) -> list[str]:
    """Its docstring and the members of these names, perhaps after all the fields of a dataclass."""
    if with_all_fields and dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.init] + names
    blocks = [f"### {cls.__name__}"]
    about = _paragraphs(cls.__doc__, cls.__name__)
    if "__init__" in names:
        names = [name for name in names if name != "__init__"]
        blocks.append(_call(cls.__name__, cls.__init__))
        if cls.__init__.__doc__:
            about += _paragraphs(cls.__init__.__doc__, cls.__name__)
    blocks += about

    fields = fields_of(inspect.getmodule(cls), cls.__name__)
    rows, methods = [], []
    for name in names:
        member = inspect.getattr_static(cls, name, None)
        if name in fields:
            field = fields[name]
        elif isinstance(member, property | cached_property):
            field = _property(member)
        else:
            methods.append(_method(cls, name))
            continue
        shown = f"{name} = {field.default}" if field.default else name
        meaning = capitalised(description(field.comment, f"{cls.__name__}.{name}")).removesuffix(".")
        rows.append([f"`{shown}`", f"`{field.annotation}`" if field.annotation else "", meaning])
    if rows:
        blocks.append(table(["Attribute", "Type", "Meaning"], rows))
    return blocks + methods


def describe_function(name: str, function: Callable[..., Any]) -> str:
    """An item of a list: the call, and under it the docstring."""
    return "\n\n  ".join([f"- {_call(name, function)}", *_paragraphs(function.__doc__, function.__qualname__)])


def _call(name: str, function: Callable[..., Any]) -> str:
    """The signature, without its annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return f"**`{name}{inspect.Signature(bare)}`**"


def _paragraphs(docstring: str | None, of: str) -> list[str]:
    return [description(paragraph, of) for paragraph in (docstring or "").split("\n\n")]


def _method(cls: type, name: str) -> str:
    method = getattr(cls, name)
    if name == "__call__":  # shown on an instance, such as `first_model`
        return describe_function(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower(), method)
    is_of_class = isinstance(inspect.getattr_static(cls, name), classmethod)
    return describe_function(f"@classmethod {name}" if is_of_class else name, method)


def _property(member: Any) -> Field:
    getter = member.fget if isinstance(member, property) else member.func
    definition = ast.parse(textwrap.dedent(inspect.getsource(getter))).body[0]
    return Field(ast.unparse(definition.returns), "", member.__doc__)


@cache
def fields_of(module: ModuleType, class_name: str = "") -> dict[str, Field]:
    """What the body of a class, or else of the module, declares or assigns."""
    source = inspect.getsource(module)
    body = ast.parse(source).body
    if class_name:
        [body] = [node.body for node in body if isinstance(node, ast.ClassDef) and node.name == class_name]
    fields = {}
    for node in body:
        if isinstance(node, ast.AnnAssign):
            target, annotation = node.target, ast.unparse(node.annotation).strip("'")
        elif isinstance(node, ast.Assign):
            target, annotation = node.targets[0], ""
        else:
            continue
        is_plain = isinstance(node.value, ast.Constant | ast.Tuple | ast.Dict)
        default = ast.unparse(node.value) if is_plain else ""
        fields[ast.unparse(target)] = Field(annotation, default, _comment(node, source.splitlines()))
    return fields


def _comment(node: ast.stmt, lines: list[str]) -> str:
    """The comment at the end of the statement, or else the lines of comment above it."""
    _, _, beside = lines[node.end_lineno - 1].partition("  # ")
    if beside:
        return beside
    above = []
    for line in reversed(lines[: node.lineno - 1]):
        if not line.lstrip().startswith("#"):
            break
        above.insert(0, line.lstrip("# "))
    return " ".join(above)
