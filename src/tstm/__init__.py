"""Visual reinforcement learning that still works when the background changes.

The names in `__all__` are the public interface. Each is imported when it is first used, so
importing this package loads nothing heavy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tstm.core.errors import UserError
    from tstm.core.types import Clip
    from tstm.envs.download import get_dmcgb
    from tstm.envs.tasks import make_env
    from tstm.envs.wrappers import MaskObservation
    from tstm.report.write import write_report
    from tstm.workflow.doctor import doctor
    from tstm.workflow.evaluate import evaluate
    from tstm.workflow.export import export
    from tstm.workflow.first_look import preview
    from tstm.workflow.mask_video import mask_video
    from tstm.workflow.policies import load_policy, load_segmenter
    from tstm.workflow.train import Run, train, train_segmenter

__all__ = [
    "Clip",
    "MaskObservation",
    "Run",
    "UserError",
    "doctor",
    "evaluate",
    "export",
    "get_dmcgb",
    "load_policy",
    "load_segmenter",
    "make_env",
    "mask_video",
    "preview",
    "train",
    "train_segmenter",
    "write_report",
]

_HOMES = {
    "Clip": "core.types",
    "MaskObservation": "envs.wrappers",
    "Run": "workflow.train",
    "UserError": "core.errors",
    "doctor": "workflow.doctor",
    "evaluate": "workflow.evaluate",
    "export": "workflow.export",
    "get_dmcgb": "envs.download",
    "load_policy": "workflow.policies",
    "load_segmenter": "workflow.policies",
    "make_env": "envs.tasks",
    "mask_video": "workflow.mask_video",
    "preview": "workflow.first_look",
    "train": "workflow.train",
    "train_segmenter": "workflow.train",
    "write_report": "report.write",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("tstm")
    if name not in _HOMES:
        raise AttributeError(f"module 'tstm' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tstm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
