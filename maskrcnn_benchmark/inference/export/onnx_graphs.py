"""Writing the two ONNX graphs of a model: from an image to its objects, and from those to its triplets."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.torch_version import TorchVersion

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.registry import Entry, Part
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.models.base import Model, OnnxGraphs
from maskrcnn_benchmark.modeling.models.spec import ModelSpec

DETECTOR_FILE = "detector.onnx"
RELATIONS_FILE = "relations.onnx"

_FOLLOWS_SHAPES_FROM = "2.14"  # the oldest torch on which it has been checked
_OPSET = 18  # the first whose Resize has antialiasing


def check_exportable(kind: Entry[Model], scorer: Part[Scorer], spec: ModelSpec) -> None:
    """Refuse, by name, the part that has no place in a graph."""
    if kind.part.onnx_graphs is Model.onnx_graphs:
        raise InputError(f"{kind.title} cannot be exported to ONNX; leave out --onnx")
    kind.part.check_exportable(spec)
    if not scorer.cls.exports_to_onnx:
        raise InputError(f"the scorer {scorer.name} cannot be exported to ONNX; mixture can")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the exporter may import ONNX Runtime, which reports its use
    for module in ("onnx", "onnxscript"):
        import_extra(module, "onnx", "--onnx")


def write_graphs(model: Model, folder: Path) -> None:
    """The model is on the CPU, and `check_exportable` has passed."""
    if model.narrowing is not None:
        raise InputError("an ONNX graph has all the classes and predicates of this model; leave out the two lists")
    image = torch.zeros(240, 320, 3, dtype=torch.uint8)
    detector, relations, objects, reads_aspect_ratio = OnnxGraphs(*model.onnx_graphs())
    if reads_aspect_ratio:
        _check_follows_shapes()
    count = None if objects is None else {0: Dim.DYNAMIC}
    if objects is None:
        assert detector is not None
        with torch.no_grad():
            objects = list(detector(image))

    names = ["boxes", "labels", "scores", "features"][: len(objects)]
    outputs = ["triplets", "triplet_scores", "predicate_scores", "object_scores"]
    inputs = (torch.tensor([64.0, 48.0]), *objects)
    shapes = [None, *(count for _ in objects)]
    _export(relations, inputs, shapes, ["image_size", *names], outputs, folder / RELATIONS_FILE)
    if detector is not None:
        sides = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
        exported = _export(detector, (image,), sides, ["image"], names, folder / DETECTOR_FILE)
        _check_takes_other_shapes(detector, exported)


def _check_follows_shapes() -> None:
    """Torch 2.6 fails on such a detector, or writes a graph that is right only for the example's orientation."""
    if TorchVersion(torch.__version__) < _FOLLOWS_SHAPES_FROM:
        raise InputError(
            "this detector's input depends on the image's shape, and its ONNX graph needs torch "
            f"{_FOLLOWS_SHAPES_FROM} or newer; export it with that, or leave out --onnx"
        )


def _check_takes_other_shapes(detector: nn.Module, exported: ExportedProgram) -> None:
    """A network may have fixed a size at the example's. Its graph would then be wrong for others, and not say so."""
    image = torch.randint(256, (350, 210, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            torch.testing.assert_close(exported.module()(image), detector(image), atol=0.01, rtol=0.01)
    except (AssertionError, RuntimeError):
        raise InputError(f"{DETECTOR_FILE} cannot be made, since it would suit only one shape of image") from None


def _export(
    graph: nn.Module,
    inputs: tuple[Tensor, ...],
    dynamic_shapes: list[Any],
    input_names: list[str],
    output_names: list[str],
    path: Path,
) -> ExportedProgram:
    with torch.no_grad(), _quiet_exporter(), _AnySizes():
        try:
            program = torch.onnx.export(
                graph.eval(),
                inputs,
                input_names=input_names,
                output_names=output_names,
                dynamic_shapes=tuple(dynamic_shapes),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(f"{path.name} cannot be made, since torch cannot export its network: {cause}") from None
    assert program is not None and program.exported_program is not None
    _remove_source_lines(program.model)
    program.save(path)
    return program.exported_program


class _AnySizes(TorchFunctionMode):
    """Two functions that would fix the sizes of Deformable DETR's maps at those of the example."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.linspace and len(args) == 3 and isinstance(args[2], torch.SymInt):
            start, end, steps = args
            return start + torch.arange(steps, **kwargs) * ((end - start) / torch.sym_max(1, steps - 1))
        if func is torch.as_tensor and isinstance(args[0], list) and isinstance(args[0][0], tuple):  # of sizes
            return torch.stack([torch.cat([torch.full((1,), side, **kwargs) for side in size]) for size in args[0]])
        return func(*args, **kwargs)


def _remove_source_lines(model: Any) -> None:
    """The exporter notes where each operator was written, with the full path of the file."""
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
        for value in (*node.inputs, *node.outputs):
            if value is not None:
                value.metadata_props.clear()


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its warnings are about its own workings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
