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
    from tstm.exporting.write import export
    from tstm.report.write import write_report
    from tstm.run.evaluate import evaluate
    from tstm.run.policy_file import load_policy
    from tstm.run.segmenter_file import load_segmenter
    from tstm.run.train import Run, train, train_segmenter
    from tstm.tools.doctor import doctor
    from tstm.tools.label.command import label
    from tstm.tools.mask_video import mask_video
    from tstm.tools.preview import preview

__all__ = [
    "Clip",
    "MaskObservation",
    "Run",
    "UserError",
    "doctor",
    "evaluate",
    "export",
    "get_dmcgb",
    "label",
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
    "Run": "run.train",
    "UserError": "core.errors",
    "doctor": "tools.doctor",
    "evaluate": "run.evaluate",
    "export": "exporting.write",
    "get_dmcgb": "envs.download",
    "label": "tools.label.command",
    "load_policy": "run.policy_file",
    "load_segmenter": "run.segmenter_file",
    "make_env": "envs.tasks",
    "mask_video": "tools.mask_video",
    "preview": "tools.preview",
    "train": "run.train",
    "train_segmenter": "run.train",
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
