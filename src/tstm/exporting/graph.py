"""A module's ONNX graph, for a batch of any size."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any

import torch
from onnx import ModelProto, helper
from onnxscript import ir

from tstm.deploy.about import Metadata

OPSET, IR_VERSION = 18, 8


def translate(step: Any, any_size: bool = False) -> ModelProto:
    """`step` is a module with examples of its `inputs`, and the names of its `outputs`.

    `any_size`: its windows [B, k, H, W, 3] may also have any height and width.
    """
    axes = {0: "batch"} | ({2: "height", 3: "width"} if any_size else {})
    step, sink, muted = step.eval(), io.StringIO(), logging.root.manager.disable
    logging.disable()  # the exporter's logs, warnings and prints are about torch's own workings
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            program = torch.onnx.export(
                _capture(step, axes),
                input_names=list(step.inputs),
                output_names=step.outputs,
                dynamic_shapes=[axes] * len(step.inputs),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(muted)
    assert program is not None
    # Its notes on each node hold the paths of this machine.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    _cast_first(program.model.graph)
    program.model.ir_version = IR_VERSION
    model = program.model_proto
    for output in model.graph.output if any_size else ():  # long formulas would name their sides
        for axis, name in zip(output.type.tensor_type.shape.dim, axes.values(), strict=False):
            axis.dim_param = name if name == "batch" else f"mask_{name}"
    return model


def describe(model: ModelProto, about: Metadata, summary: str) -> dict[str, dict[str, str]]:
    """Write the metadata into the model. Returns what it says of its inputs and its outputs."""
    texts, ends = about.descriptions(), {}
    for side, values in (("inputs", model.graph.input), ("outputs", model.graph.output)):
        ends[side] = {value.name: texts[value.name] for value in values}
        for value in values:
            value.doc_string = texts[value.name]
    model.producer_name, model.producer_version = "tstm", about.tstm_version
    model.doc_string = summary
    helper.set_model_props(model, about.entries() | ends["inputs"] | ends["outputs"])
    return ends


def _cast_first(graph: ir.Graph) -> None:
    """TensorRT takes uint8 only into a Cast, so the frames' shape is read after that."""
    users = graph.inputs[0].consumers()
    casts = [node for node in users if node.op_type == "Cast" and node.graph is graph]
    if casts and (shapes := [node for node in users if node.op_type == "Shape"]):
        for node in shapes:
            node.replace_input_with(0, casts[0].outputs[0])
        graph.sort()


def _capture(step: Any, axes: dict[int, str]) -> torch.export.ExportedProgram:
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)] * len(step.inputs)
    capture = partial(torch.export.export, step, tuple(step.inputs.values()), dynamic_shapes=shapes)
    try:
        program = capture()
    except Exception:  # only the strict mode, which takes less of Python, can follow `len(batch)`
        program = capture(strict=True)
    # The exporter fails on a float and an integer as bounds, as in `clamp(0.5, 1)`.
    for node in program.graph.nodes:
        if str(node.target).startswith(("aten.clamp", "aten.clip")):
            bounds = node.args[1:]
            if set(map(type, bounds)) == {int, float}:
                node.args = node.args[0], *map(float, bounds)
    program.graph_module.recompile()
    return program
