"""Where masks come from. Each file here is one source under its own name, and defines `Source`."""

import importlib
import pkgutil

from tstm.labels.source import LabelSource

SOURCES: dict[str, type[LabelSource]] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").Source
    for module in pkgutil.iter_modules(__path__)
}
