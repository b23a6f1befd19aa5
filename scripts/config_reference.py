"""Prints docs/config.md from the declarations of the config keys."""

from collections import defaultdict

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import CONDITIONS
from maskrcnn_benchmark.config.keys import Key, Role, general_keys

INTRODUCTION = """\
# Config keys

<!-- Written by scripts/config_reference.py. Edit maskrcnn_benchmark/config/defaults.yaml instead. -->

[Training and testing](training.md#configs) shows how to set a key. A key's full name starts with its section's, as in
`SOLVER.BASE_LR`. The defaults are those before any config file, and a number without a range must not be negative.

A key's *role* says what it changes:

| Role | It changes | So |
|---|---|---|
| detector, model | The meaning of the weights | It must fit the checkpoint |
| start | The weights at step 0 | Its file is not needed after that |
| training | The steps of training | It is fixed for a run |
| solver | The same | A resumed run may change it |
| validation | Which checkpoint is the best | A resumed run may change it |
| test | The metrics of given weights | Any test may change it, and its result says so |
| machine, none | No result | It can always be changed |
"""
PARTS = """\
## Options of the parts

These have an effect only if their part is chosen. `sgg list` explains each part and its options.
"""


def shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(shown(item) for item in value)}]"
    return '""' if value == "" else f"{value:g}" if isinstance(value, float) else str(value)


def allowed(key: Key) -> str:
    if key.choices:
        return ", ".join(f"`{shown(choice)}`" for choice in key.choices)
    if key.bounds is None or (key.bounds.low == 0 and key.bounds.high == float("inf")):
        return ""
    if key.bounds.high == float("inf"):
        return f"From {key.bounds.low:g}"
    return f"{key.bounds.low:g} to {key.bounds.high:g}"


def roles(key: Key) -> str:
    return ", ".join(str(role.name).lower() for role in Role if role in key.role)


def print_general_keys() -> None:
    by_section = defaultdict(list)
    for full_name, key in general_keys().items():
        section, _, name = full_name.rpartition(".")
        need = f". Needs {CONDITIONS[key.when].need}" if key.when not in ("", "relations") else ""
        by_section[section].append(
            f"| `{name}` | `{shown(key.default)}` | {allowed(key)} | {roles(key)} | {key.help}{need} |"
        )
    for section, rows in by_section.items():
        print(f"## {section or 'Top level'}\n\n| Key | Default | Allowed | Role | Meaning |\n|---|---|---|---|---|")
        print(*rows, "", sep="\n")


def print_options() -> None:
    print(PARTS)
    print("| Part | Key | Default | Allowed |\n|---|---|---|---|")
    for seam in schema.SEAMS:
        for name in seam.registry:
            for full_name, key in seam.keys(seam.registry[name]).items():
                print(f"| `{name}` | `{full_name}` | `{shown(key.default)}` | {allowed(key)} |")


if __name__ == "__main__":
    print(INTRODUCTION)
    print_general_keys()
    print_options()
