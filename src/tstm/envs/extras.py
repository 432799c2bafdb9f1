"""The simulators that only some installs have."""

import sys
from importlib import metadata

from tstm.core.errors import UserError, installed

MODULES = {"dmc": "dm_control", "metaworld": "metaworld"}
"""By the extra that brings each. They need different MuJoCos, so an install has at most one."""
_DMC_MUJOCO = (4, 2)


def lack(extra: str) -> str | None:
    """Why that extra's tasks cannot run here, if they cannot, and how to mend it."""
    install = f"run: pip install '.[{extra}]'"
    if not installed(MODULES[extra]):
        if extra == "dmc" and sys.version_info >= (3, 13):
            return f"needs the extra dmc, and so Python 3.11 or 3.12. With one of those, {install}"
        rival = any(map(installed, MODULES.values()))
        where = "a new virtual environment, for another MuJoCo" if rival else "a tstm checkout"
        return f"needs the extra {extra}. In {where}, {install}"
    mujoco = metadata.version("mujoco")
    if extra == "dmc" and tuple(map(int, mujoco.split(".")[:2])) < _DMC_MUJOCO:
        return (
            f"needs the extra dmc, which cannot use MuJoCo {mujoco}. "
            f"In a new virtual environment, {install}"
        )
    return None


def require(extra: str, task: str) -> None:
    if why := lack(extra):
        raise UserError(f"{task} {why}")
