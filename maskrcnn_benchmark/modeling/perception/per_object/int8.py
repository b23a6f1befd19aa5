"""A frozen network in int8, for a CPU.

The network is exported once, as a list of torch's own operators, and its large linear layers are quantised. Running
that list needs no library but torch, which saves the seconds that importing transformers takes.
"""

from functools import cache
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx, nn

_WEIGHT_LEVELS = 63  # 7 bits. With 8, a processor without VNNI would overflow as it adds two products
_INPUT_LEVELS = 127
_INPUT_ZERO = 128  # the fast kernels take unsigned inputs
_LEAST_OUTPUTS = 16  # a narrower layer, such as the one that gives a box, costs nothing and keeps its precision
_KEPT_BYTES = 31 * 2**20
_HEADS_AT_ONCE = 4
_LAYER = "int8"
_ATTENTION = "aten.scaled_dot_product_attention.default"

Program = dict[str, Any]  # plain data and tensors, which are stored and read without running any code


@cache
def is_supported() -> bool:
    """Whether this processor has int8 kernels that beat float32: an x86 with AVX2 or newer."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@cache
def _has_fast_bfloat16() -> bool:
    has_instructions = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA may forbid them


def kernels() -> tuple[bool, bool]:
    """What decides, besides the program, how its results round on this processor."""
    return is_supported(), _has_fast_bfloat16()


def _as_levels(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """[..., inputs] uint8, and the [..., 1] step of each token. One step for all would not do: a few are very large."""
    largest = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True))
    steps = largest.clamp(min=1e-8) / _INPUT_LEVELS
    offset = torch.full(tokens.shape[-1:], _INPUT_ZERO + 0.5)  # a scalar would take a slower kernel
    levels = torch.addcmul(offset, tokens, 1 / steps).to(torch.int16)  # straight to uint8 is not vectorised
    return levels.to(torch.uint8), steps


class Int8Linear(nn.Module):
    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor):
        """`weight` is [outputs, inputs] int8, and the others are [outputs]."""
        super().__init__()
        self.packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self.scales = scales.clone()
        self.bias = bias.clone()
        self.zero_points = torch.zeros(len(scales), dtype=torch.int64)

    def forward(self, tokens: tuple[Tensor, Tensor]) -> Tensor:
        """From what `_as_levels` gives to [..., outputs] float32."""
        levels, steps = tokens
        weights = (self.packed, self.scales, self.zero_points, None)
        float_output: Any = (1.0, 0, torch.float32, "none", [], "")  # no scale, no offset and no activation
        products = torch.ops.onednn.qlinear_pointwise(levels, 1.0, _INPUT_ZERO, *weights, *float_output)
        return torch.addcmul(self.bias, products, steps, out=products)


def _bfloat16_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Twice as fast as torch's fused kernel. A few heads go at a time, so that their scores stay in the cache."""
    batch, num_heads, length, width = queries.shape
    result = queries.new_empty(batch, length, num_heads, width).transpose(1, 2)  # laid out as the next layer reads it
    halves = [each.to(torch.bfloat16, memory_format=torch.contiguous_format) for each in (queries, keys, values)]
    halves[0].mul_(scale)
    for q, k, v, part in zip(*(each.split(_HEADS_AT_ONCE, 1) for each in (*halves, result)), strict=True):
        part.copy_((q @ k.mT).softmax(-1) @ v)
    return result


def quantised(network: nn.Module, example: Tensor) -> Program:
    """The program of a network that takes one tensor, of the example's shape, and returns a tuple of tensors."""
    exported = torch.export.export(network, (example,), strict=False)
    signature, stored = exported.graph_signature, {**exported.state_dict, **exported.constants}
    tensors = {spec.arg.name: stored[spec.target] for spec in signature.input_specs if spec.target}

    steps: list[tuple[str, str, list[Any], dict[str, Any]]] = []  # a name, an operator, its arguments and its options
    layers = {}
    constants: dict[str, Tensor] = {}
    for node in exported.graph.nodes:
        if node.op != "call_function":
            continue
        inputs = node.all_input_nodes
        if node.target is torch.ops.aten.linear.default and len(tensors[inputs[1].name]) >= _LEAST_OUTPUTS:
            layers[node.name] = _quantised_layer(*(tensors[each.name] for each in inputs[1:]))
            steps.append((node.name, _LAYER, _plain(node.args[:1]), {}))
        else:
            constants |= {each.name: tensors[each.name].detach().clone() for each in inputs if each.name in tensors}
            steps.append((node.name, str(node.target), _plain(node.args), _plain(node.kwargs)))
    [input_name], outputs = signature.user_inputs, list(signature.user_outputs)
    return {"input": input_name, "constants": constants, "layers": layers, "steps": steps, "outputs": outputs}


def _quantised_layer(weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of its Int8Linear."""
    scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
    levels = (weight / scales[:, None]).round().to(torch.int8)
    return levels, scales, torch.zeros_like(scales) if bias is None else bias.detach().clone()


def _plain(value: Any) -> Any:
    """An operator's arguments in built-in containers. The result of an earlier step is the set of its name."""
    if isinstance(value, fx.Node):
        return {value.name}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def runnable(program: Program) -> nn.Module:
    """The module that takes and returns what the quantised network did."""
    # Once glibc has freed a block this large, it keeps smaller ones. Otherwise every layer pays for fresh pages.
    torch.empty(_KEPT_BYTES, dtype=torch.uint8)
    graph = fx.Graph()
    nodes = {program["input"]: graph.placeholder(program["input"])}
    nodes |= {name: graph.get_attr(name) for name in program["constants"]}
    levels: dict[tuple[fx.Node], fx.Node] = {}

    def with_nodes(arguments: Any) -> Any:
        return fx.node.map_aggregate(arguments, lambda item: nodes[min(item)] if isinstance(item, set) else item)

    for name, operator, arguments, options in program["steps"]:
        arguments, options = tuple(with_nodes(arguments)), with_nodes(options)
        if operator == _LAYER:
            if arguments not in levels:  # queries, keys and values share their input
                levels[arguments] = graph.call_function(_as_levels, arguments)
            nodes[name] = graph.call_module(name, (levels[arguments],))
        elif operator == _ATTENTION and len(arguments) == 3 and options.keys() == {"scale"} and _has_fast_bfloat16():
            nodes[name] = graph.call_function(_bfloat16_attention, arguments, options)
        elif operator == str(getitem):  # one of an operator's several results
            nodes[name] = graph.call_function(getitem, arguments)
        else:
            _, function, overload = operator.split(".")
            nodes[name] = graph.call_function(getattr(getattr(torch.ops.aten, function), overload), arguments, options)
    graph.output(tuple(nodes[name] for name in program["outputs"]))
    layers = {name: Int8Linear(*tensors) for name, tensors in program["layers"].items()}
    # With copies of all tensors, the program's file need not stay mapped into memory.
    constants = {name: tensor.clone() for name, tensor in program["constants"].items()}
    return fx.GraphModule(constants | layers, graph)
