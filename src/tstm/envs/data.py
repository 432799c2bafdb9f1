"""Where the benchmark's videos and colour lists are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from tstm.core.errors import UserError


def default_folder() -> Path:
    """$TSTM_DATA, or else the user's cache. It need not exist yet."""
    named = os.environ.get("TSTM_DATA")
    return Path(named).expanduser() if named else user_cache_path("tstm") / "dmcgb"


def data_folder(given: Path | None) -> Path:
    """The folder that holds video_easy/, video_hard/ and the colour files.

    Only the default folder may be absent, whether or not it is named.
    """
    if given is None or Path(given) == default_folder():
        return default_folder()
    folder = Path(given).expanduser()
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise UserError(
            f"The data folder {folder} {fault}. Correct the path, "
            f"or fetch the data with: tstm data get dmcgb --to {folder}"
        )
    if folder.name in ("video_easy", "video_hard") and not any(folder.glob("video_*/")):
        raise UserError(f"{folder} is one scene. Pass its parent: --data {folder.parent}")
    return folder
