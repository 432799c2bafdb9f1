"""Finding an OpenGL backend that works without a display."""

import functools
import importlib
import os
import subprocess
import sys
from typing import Any

from tstm.core.errors import UserError

_INSTALL = (
    "On Debian or Ubuntu, run: sudo apt-get install libegl1 libgl1 libgl1-mesa-dri "
    "(or libosmesa6). On Fedora: sudo dnf install mesa-libEGL mesa-libGL mesa-dri-drivers."
)
_PROBE = """
import mujoco
context = mujoco.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50).free()
context.free()
"""


@functools.cache
def ensure_gl() -> str:
    """Name a working backend, and set MUJOCO_GL to it for this process and its children.

    Call it before importing mujoco or dm_control, which read that variable once.
    """
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    if backend:
        os.environ["MUJOCO_GL"] = backend
        advice = f"MUJOCO_GL={backend} is set; unset it to let tstm choose."
    elif sys.platform == "linux":
        backend = os.environ["MUJOCO_GL"] = _first_that_works()
        advice = "Choose another backend with MUJOCO_GL."
    else:
        backend = "cgl" if sys.platform == "darwin" else "glfw"
        advice = "Choose another backend with MUJOCO_GL."
    try:
        context = _open(backend, 16)
        with context.as_current():
            mujoco = importlib.import_module("mujoco")
            mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50).free()
        context.free()
    except Exception as error:  # a missing library surfaces as almost any type
        cause = " ".join(str(error).split())
        raise UserError(
            f"OpenGL does not work with the backend '{backend}' ({cause}). {advice} {_INSTALL}"
        ) from error
    return backend


def open_context(size: int) -> Any:
    """A new OpenGL context. Draw inside its `as_current()`, which restores the previous one."""
    return _open(ensure_gl(), size)


@functools.cache
def renderer_name() -> str:
    context = open_context(16)
    from OpenGL import GL  # only now: it settles on a backend when it is imported

    with context.as_current():
        name: str = GL.glGetString(GL.GL_RENDERER).decode()
    context.free()
    return name


def _open(backend: str, size: int) -> Any:
    # mujoco.GLContext would be the wrong class if the user's code imported mujoco first.
    headless = backend in ("egl", "osmesa")
    return importlib.import_module(f"mujoco.{backend}" if headless else "mujoco").GLContext(
        size, size
    )


def _first_that_works() -> str:
    """Try each in a child: a process can load only one, and a broken driver may crash it."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    causes = []
    for backend in ("egl", "osmesa", "glfw") if has_display else ("egl", "osmesa"):
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": backend},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if probe.returncode == 0:
            return backend
        last_line = probe.stderr.strip().rpartition("\n")[2]
        causes.append(f"{backend}: {last_line[:120] or 'crashed'}")
    raise UserError(
        f"No OpenGL backend works, so nothing can be rendered. {_INSTALL} Tried {'; '.join(causes)}"
    )
