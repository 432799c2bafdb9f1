"""Put the kernels into networks from outside, and take them out again."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

from tstm.kernels.compact import FastCompactNetwork, FastCompactTrunk
from tstm.kernels.dense import FastMlp
from tstm.kernels.layers import FastPaperNetwork
from tstm.kernels.library import Unfit, address, library, require
from tstm.kernels.lstm import FastConvLstm
from tstm.kernels.match import Fast
from tstm.kernels.stack import FastPaperTrunk

KERNELS = FastMlp, FastCompactTrunk, FastPaperTrunk, FastCompactNetwork, FastPaperNetwork
FAST: dict[type, type] = {fast.__bases__[0]: fast for fast in (*KERNELS, FastConvLstm)}

Module = TypeVar("Module", bound=nn.Module)


def accelerate(networks: nn.Module | Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Give each network in a module, or among named parts, its kernels, in place.

    Only its class changes. The report has, by name, what was `replaced`, and what was `left` to
    PyTorch and why. A second call changes nothing, and reports the present state.
    """
    roots = networks if isinstance(networks, Mapping) else {"": networks}
    report: dict[str, dict[str, str]] = {"replaced": {}, "left": {}}
    seen: set[nn.Module] = set()
    covered: set[nn.Module] = set()
    for prefix, root in roots.items():
        for name, module in root.named_modules(seen, prefix) if isinstance(root, nn.Module) else ():
            if type(module) in FAST:
                module.__class__ = FAST[type(module)]
            if issubclass(type(module), tuple(FAST)):
                covered.update(module.modules())
                try:
                    report["replaced"][name] = _scope(module)
                except Unfit as cause:
                    report["left"][name] = str(cause)
            elif module not in covered and module._parameters:
                report["left"][name] = f"no kernel takes this {type(module).__name__}"
    return report


def fast(module: Module) -> Module:
    """The module itself, after `accelerate`."""
    accelerate(module)
    return module


def plain(module: Module) -> Module:
    """The module itself, with `accelerate` undone."""
    for part in module.modules():
        if type(part) in FAST.values():
            part.__class__ = type(part).__bases__[0]
    return module


def _scope(module: nn.Module) -> str:
    if not isinstance(module, Fast):
        raise Unfit(f"it is of a subclass, {type(module).__name__}")
    module.match()
    for parameter in module.parameters():
        address(parameter)
    require(library() is not None, "the kernels are switched off, or could not be built")
    return module.scope()
