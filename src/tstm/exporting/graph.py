"""Trace a policy's parts for one window, and join them into a graph for a batch of any size."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper
from torch import Tensor, nn

from tstm.exporting.layers import FasterCalls
from tstm.exporting.parts import Parts
from tstm.run.policy_file import Trained

OPSET, IR_VERSION = 17, 8


def build_model(trained: Trained, cache: bool) -> ModelProto:
    """Inputs `frames` and `cache`; outputs `action`, `next_cache`, `coverage` and `mask`."""
    parts, size = Parts(trained), trained.recipe.env.size
    window = torch.zeros(1, parts.window, size, size, 3, dtype=torch.uint8)
    extras = [] if parts.segmenter is None else ["coverage", "mask"]
    if cache and parts.can_cache:
        one = _with_cache(parts, window, extras)
    else:
        one = _trace(parts, parts.plain, {"frames": window}, ["action", *extras])
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(_for_each_row(one), opset_imports=opsets, ir_version=IR_VERSION)


def _with_cache(parts: Parts, window: Tensor, extras: list[str]) -> GraphProto:
    cache = parts.fill(window)
    check = _trace(parts, parts.check, {"frames": window, "cache": cache}, ["fits", "sums"])
    fill = _trace(parts, parts.fill, {"frames": window}, ["filled"])
    given = {"frames": window, "past": cache, "sums": parts.check(window, cache)[1]}
    act = _trace(parts, parts.cached, given, ["action", "next_cache", *extras])

    del fill.input[:]  # a branch reads the names around it
    reused = [_info("reused", TensorProto.FLOAT, cache.shape)]
    reuse = helper.make_graph([_node("Identity", ["cache"], ["reused"])], "reuse", [], reused)
    choose = _node("If", ["fits"], ["past"], then_branch=reuse, else_branch=fill)
    nodes, weights = [*check.node, choose, *act.node], [*check.initializer, *act.initializer]
    return helper.make_graph(nodes, "step", check.input, act.output, weights)


def _for_each_row(one: GraphProto) -> GraphProto:
    """A loop over the batch. Fixed shapes inside it run faster, and any method's code fits."""
    inputs, outputs = ([_batched(v) for v in values] for values in (one.input, one.output))
    body = onnx.compose.add_prefix_graph(one, "row.")
    for branch in (a.g for node in body.node for a in node.attribute if a.HasField("g")):
        _rename(branch, {value.name: f"row.{value.name}" for value in inputs})
    before, after = ([f"{v.name}.rows" for v in values] for values in (inputs, outputs))
    nodes = [
        _node("Constant", [], ["axis"], value_ints=[1]),
        *(_node("Unsqueeze", [v.name, "axis"], [f"{v.name}.rows"]) for v in inputs),
        _node("Scan", before, after, body=body, num_scan_inputs=len(inputs)),
        *(_node("Squeeze", [f"{v.name}.rows", "axis"], [v.name]) for v in outputs),
    ]
    return helper.make_graph(nodes, "policy", inputs, outputs)


class _Call(nn.Module):
    def __init__(self, parts: Parts, method: Callable[..., Any]) -> None:
        super().__init__()
        self.parts, self.method = parts, method

    def forward(self, *inputs: Tensor) -> Any:
        with FasterCalls():
            return self.method(*inputs)


def _trace(
    parts: Parts, method: Callable[..., Any], inputs: dict[str, Tensor], outputs: Sequence[str]
) -> GraphProto:
    """The method's graph. All names but those of its inputs and outputs are its own."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes a twentieth of its successor's time.
        # Its other warnings are about shapes becoming constants, which they are meant to.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Call(parts, method).eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=outputs,
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue()).graph
    results = method(*inputs.values())
    results = results if isinstance(results, tuple) else (results,)
    for value, result in zip(graph.output, results, strict=True):
        value.CopyFrom(_info(value.name, value.type.tensor_type.elem_type, result.shape))
    own = {name for node in graph.node for name in node.output} - set(outputs)
    own |= {weight.name for weight in graph.initializer}
    _rename(graph, {name: f"{method.__name__}.{name}" for name in own})
    for node in graph.node:
        node.name = f"{method.__name__}.{node.name}"
    return graph


def _rename(graph: GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for weight in graph.initializer:
        weight.name = names.get(weight.name, weight.name)


def _batched(value: ValueInfoProto) -> ValueInfoProto:
    tensor = value.type.tensor_type
    return _info(
        value.name, tensor.elem_type, ["batch", *(d.dim_value for d in tensor.shape.dim[1:])]
    )


_node, _info = helper.make_node, helper.make_tensor_value_info
