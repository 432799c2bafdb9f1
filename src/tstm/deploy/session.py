"""Open an exported file."""

import os
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError, require_extra
from tstm.core.files import damaged


def open_session(path: Path) -> tuple[Any, dict[str, str]]:
    """An onnxruntime session on one core, and the file's metadata."""
    require_extra("export", "onnxruntime")
    if not path.is_file():
        raise UserError(f"{path} does not exist. Name a file that `tstm export` wrote.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(
            path.read_bytes(), options, providers=["CPUExecutionProvider"]
        )
    except OSError:
        raise
    except Exception as error:  # onnxruntime's errors share no other base
        fix = "Copy it again, or write it anew with `tstm export`."
        raise damaged(path, "onnxruntime cannot load it", fix) from error
    return session, session.get_modelmeta().custom_metadata_map
