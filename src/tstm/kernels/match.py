"""Whether a layer is exactly what a kernel computes. Each check raises `Unfit` with the cause."""

from typing import Any

from torch import Tensor, nn

from tstm.kernels.library import Unfit


class Fast(nn.Module):
    """A network's stand-in, whose first base is that network. It adds no state.

    A kernel never calls the layers, so it checks them with `match` at every call: a user may
    change one at any time. Whatever is unfit goes to the network's own code.
    """

    def match(self) -> Any:
        """What the kernels need of this module."""
        raise NotImplementedError

    def scope(self) -> str:
        """What they compute, for the report."""
        return "values and gradients"


def untouched(layer: Any, kind: type | None = None) -> Any:
    """The layer, if calling it runs nothing but its class's `forward`."""
    if kind and type(layer) is not kind:
        raise Unfit(f"it has a {type(layer).__name__} in place of a {kind.__name__}")
    own = layer.__dict__
    if (
        own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
        or "forward" in own
    ):
        raise Unfit(f"its {type(layer).__name__} has a hook, or a forward of its own")
    return layer


def weights(layer: Any, shape: tuple[int, ...], biases: int | None) -> list[Tensor]:
    """The weight, then the bias if one is expected."""
    found = layer._parameters
    weight, bias = found.get("weight"), found.get("bias")
    if weight is not None and weight.shape == shape:
        if bias is not None and bias.shape == (biases,):
            return [weight, bias]
        if bias is None and biases is None:
            return [weight]
    raise Unfit(f"its {type(layer).__name__} has other parameters than the kernel takes")


def conv(
    layer: Any,
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    pad: int = 0,
    kind: type = nn.Conv2d,
    depthwise: bool = False,
) -> list[Tensor]:
    """The `weights` of a square convolution. A depthwise one has no bias."""
    untouched(layer, kind)
    found = *layer.stride, *layer.padding, *layer.dilation, *layer.output_padding, layer.groups
    groups = inputs if depthwise else 1
    if found != (stride, stride, pad, pad, 1, 1, 0, 0, groups) or layer.padding_mode != "zeros":
        raise Unfit(f"its {kind.__name__} has another stride, padding, dilation or grouping")
    channels = (outputs, inputs // groups) if kind is nn.Conv2d else (inputs, outputs)
    return weights(layer, (*channels, kernel, kernel), None if depthwise else outputs)


def members(container: Any, kind: type, count: int) -> list[Any]:
    """The layers of a `Sequential` or a `ModuleList`."""
    layers = list(untouched(container, kind)._modules.values())
    if len(layers) != count:
        raise Unfit(f"its {kind.__name__} has {len(layers)} layers in place of {count}")
    return layers
