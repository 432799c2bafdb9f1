"""A segmenter's ONNX graph, for frames of any height and width."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import torch
from onnx import ModelProto
from onnxscript import ir

from tstm.exporting.graph import IR_VERSION, OPSET

_AXES = {0: "batch", 2: "height", 3: "width"}


def translate_with_free_sides(step: Any) -> ModelProto:
    """As `graph.translate`, for a module whose one input is windows [B, k, H, W, 3]."""
    step, sink, muted = step.eval(), io.StringIO(), logging.root.manager.disable
    free = [dict.fromkeys(_AXES, torch.export.Dim.DYNAMIC)]
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            program = torch.onnx.export(
                torch.export.export(step, tuple(step.inputs.values()), dynamic_shapes=free),
                input_names=list(step.inputs),
                output_names=step.outputs,
                dynamic_shapes=[_AXES],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(muted)
    assert program is not None
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    program.model.ir_version = IR_VERSION
    model = program.model_proto
    for output in model.graph.output:  # their sides would be named by long formulas
        for axis, name in zip(output.type.tensor_type.shape.dim, _AXES.values(), strict=False):
            axis.dim_param = name if name == "batch" else f"mask_{name}"
    return model
