"""The model card of an exported folder."""

from yacs.config import CfgNode

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.escaping import markdown_text
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.hub_models import hub_models
from maskrcnn_benchmark.config.in_use import method_name
from maskrcnn_benchmark.config.schema import BODY, HUB_DETECTOR, TEXT_ENCODER
from maskrcnn_benchmark.structures.annotations import Task

_ROLES = {HUB_DETECTOR: "Detector", BODY: "Backbone", TEXT_ENCODER: "Text encoder"}
_HEADER = """\
---
library_name: sgg-scr
tags: [scene-graph-generation]
---
"""
_FROM_PHOTOGRAPHS = """\
```bash
sgg predict --weights THIS_FOLDER --input photos --output graphs{keys}
```
"""
_FROM_BOXES = """\
It needs boxes, in a data set JSON or from another detector:

```bash
sgg predict --weights THIS_FOLDER --input boxes.json --output graphs{keys}
```
"""
_ONNX = """\
## ONNX

`relations.onnx` takes an image's objects to its triplets. If the model has a detector, `detector.onnx` finds them,
and `onnx_example.py` runs both without torch: `python onnx_example.py THIS_FOLDER photo.jpg`.
"""


def model_card(cfg: CfgNode, slim: Checkpoint, has_onnx: bool) -> str:
    """Markdown that says what the model is and how to run it. Its figures are for its maker to add."""
    run = slim.run
    assert run is not None and slim.default_names is not None
    names = slim.default_names
    facts = {"Task": schema.task_of(cfg).value}
    for key in hub_models(cfg):
        facts[_ROLES[key]] = run.config[key]
    if record := run.origin.record:
        facts["Trained on"] = record.inputs["DATASETS.TRAIN"].name
        facts["Steps"] = f"{run.step:,}"
        if record.plugins:
            facts["Plug-ins, to be named in PLUGINS"] = ", ".join(file.name for file in record.plugins)
    facts[f"Classes ({len(names.objects):,})"] = ", ".join(names.objects)
    if schema.task_of(cfg) is not Task.DETECTION:
        facts[f"Predicates ({len(names.predicates):,})"] = ", ".join(names.predicates)

    keys = " DATASETS.DETECTIONS FILE" if cfg.DATASETS.DETECTIONS else ""
    if record and record.plugins:
        keys += " PLUGINS FILES"
    usage = _FROM_PHOTOGRAPHS
    if cfg.DATASETS.DETECTIONS or not (schema.finds_boxes(cfg) and run.origin.detector_is_trained):
        usage = _FROM_BOXES
    parts = [
        _HEADER,
        f"# {markdown_text(method_name(schema.flatten(cfg)))}\n",
        f"A scene graph model, exported by sgg-scr {__version__}.\n",
        usage.format(keys=keys),
        "".join(f"- **{label}:** {markdown_text(text)}\n" for label, text in facts.items()),
    ]
    if has_onnx:
        parts.append(_ONNX)
    return "\n".join(parts)
