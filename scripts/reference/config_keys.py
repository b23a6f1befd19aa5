"""The page of the config keys, from their declarations in defaults.yaml."""

from collections import defaultdict

from maskrcnn_benchmark.config.in_use import CONDITIONS
from maskrcnn_benchmark.config.keys import Key, Role, general_keys
from reference.markdown import description, table

MAIN_KEYS = (
    "OUTPUT_DIR",
    "DATASETS.TRAIN",
    "DATASETS.VAL",
    "DATASETS.TEST",
    "MODEL.ROI_RELATION_HEAD.PREDICTOR",
    "MODEL.ROI_RELATION_HEAD.LOSS.NAME",
    "SOLVER.MAX_ITER",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.BASE_LR",
    "SEED",
)
INTRODUCTION = """\
[Train and test a model](../training.md#configs) shows how to set a key. The defaults are those before any config file.
The options of a [head](heads.md), a [loss](losses.md) or another part are on the page of its kind."""
ALL_KEYS = """\
A key's full name starts with its section's, as in `SOLVER.BASE_LR`. A number without a range must not be negative.
A key's *role* says what it changes:

| Role | What the key changes | Can you change it later? |
|---|---|---|
| detector, model | What the weights mean | No. It must match the checkpoint |
| start | The weights from which a run starts | It matters only at step 0, so its file may then be deleted |
| training | How the model is trained | Not within a run |
| solver | The optimiser's settings and the schedule | Yes, when you resume. It applies from that step on |
| validation | Which checkpoint counts as the best | Yes, when you resume. The earlier best is kept under another name |
| test | The metrics that given weights get | Yes, in any test. The result records it |
| machine, none | No result | Yes, at any time |"""
COLUMNS = ("Key", "Default", "Allowed", "Role", "Meaning")


def page() -> list[str]:
    keys = general_keys()
    main_rows = []
    for name in MAIN_KEYS:
        main_rows.append([f"`{name}`", f"`{shown(keys[name].default)}`", description(keys[name].help, name)])
    blocks = ["# Config keys", INTRODUCTION, "## The ten that most runs set"]
    blocks += [table(["Key", "Default", "Meaning"], main_rows), "## All keys", ALL_KEYS]

    by_section = defaultdict(list)
    for full_name, key in keys.items():
        section, _, name = full_name.rpartition(".")
        meaning = description(key.help, full_name)
        if key.when not in ("", "relations"):
            meaning += f". Needs {CONDITIONS[key.when].need}"
        by_section[section].append(key_row(name, key, meaning))
    for section, rows in by_section.items():
        blocks += [f"### {section or 'Top level'}", table(COLUMNS, rows)]
    return blocks


def key_row(name: str, key: Key, meaning: str) -> list[str]:
    return [f"`{name}`", f"`{shown(key.default)}`", allowed(key), roles(key), meaning]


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
