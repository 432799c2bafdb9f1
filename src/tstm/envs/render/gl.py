"""Finding an OpenGL backend that works without a display."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError
from tstm.envs.render.context import Context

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
_EGL_CUDA_DEVICE_NV = 0x323A
_bears_forks: bool | None = None
"""Whether the renderer works on in a forked child. None until this process has opened one."""
_lost = False


@functools.cache
def ensure_gl() -> str:
    """Name a working backend, and set MUJOCO_GL to it for this process and its children.

    Call it before importing mujoco or dm_control, which read that variable once.
    """
    global _bears_forks
    refuse_after_fork()
    _load_triton()
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    if backend:
        os.environ["MUJOCO_GL"] = backend
        advice = f"MUJOCO_GL={backend} is set; unset it to let tstm choose."
    elif sys.platform == "linux":
        backend = _choose()
        advice = "Choose another backend with MUJOCO_GL."
    else:
        backend = "cgl" if sys.platform == "darwin" else "glfw"
        advice = "Choose another backend with MUJOCO_GL."
    try:
        with _on_the_runs_gpu(backend):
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
    threadless = backend in ("egl", "osmesa") and os.environ.get("LP_NUM_THREADS") == "0"
    _bears_forks = threadless and "llvmpipe" in _name_of(_open(backend, 16))
    return backend


def prepare_gl() -> None:
    """Call it before a user's code runs, which may import mujoco or dm_control and draw with them.

    A backend is chosen only once that import happens, and only if that code has named none.
    """
    _load_triton()
    if "mujoco" in sys.modules:
        _choose_quietly()
    elif _OnImport not in sys.meta_path:
        sys.meta_path.insert(0, _OnImport)


def open_context(size: int) -> Context:
    """A new OpenGL context. Draw inside its `as_current()`, which restores the previous one."""
    refuse_after_fork()
    return _open(ensure_gl(), size)


@functools.cache
def renderer_name() -> str:
    return _name_of(open_context(16))


def lost_in_fork() -> bool:
    """Whether this process forked from one that had opened OpenGL.

    Mesa would then wait forever for threads that stayed in the parent, and a GPU's driver does
    not survive a fork either.
    """
    return _lost


def refuse_after_fork() -> None:
    if _lost:
        raise UserError(
            "OpenGL does not work in this process, which forked after its parent had drawn. Call "
            "tstm.make_env after the fork, with a task that can be pickled, or start the process "
            "with 'spawn', as AsyncVectorEnv(..., context='spawn') does."
        )


def _after_fork() -> None:
    global _lost
    users_own = getattr(sys.modules.get("mujoco.egl"), "EGL_DISPLAY", None) is not None
    _lost = _lost or (users_own if _bears_forks is None else not _bears_forks)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _name_of(context: Context) -> str:
    from OpenGL import GL  # only now: it settles on a backend when it is imported

    with context.as_current():
        name: str = GL.glGetString(GL.GL_RENDERER).decode()
    context.free()
    return name


@functools.cache
def _load_triton() -> None:
    """Bind Triton, which comes with torch's CUDA builds, to its own copy of LLVM.

    Mesa makes another copy global. Triton would then bind to that one and crash the process when
    torch imports it, as it does for the first optimiser.
    """
    if sys.platform != "linux" or "triton" in sys.modules:
        return
    spec = importlib.util.find_spec("triton")
    if spec and spec.origin:
        # Deep binding also passes over a preloaded malloc, so it is only for when Mesa came first.
        late = hasattr(ctypes.CDLL(None), "LLVMContextCreate")
        with contextlib.suppress(OSError):
            library = Path(spec.origin).parent / "_C/libtriton.so"
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND if late else os.RTLD_LOCAL)


class _OnImport:
    """An import finder that finds nothing."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in ("mujoco", "dm_control"):
            _choose_quietly()


@functools.cache
def _choose_quietly() -> None:
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL", "").strip():
        with contextlib.suppress(UserError):  # raised again if a camera turns out to be needed
            _choose()


def _choose() -> str:
    backend = os.environ["MUJOCO_GL"] = _first_that_works()
    homes = ("mujoco.rendering.classic.gl_context", "mujoco.gl_context")  # newer and older
    settled = next(filter(None, map(sys.modules.get, homes)), None)
    if settled and not _has_display():  # imported too early, mujoco.Renderer would ask for one
        vars(sys.modules["mujoco"])["GLContext"] = importlib.reload(settled).GLContext
    return backend


@contextlib.contextmanager
def _on_the_runs_gpu(backend: str) -> Iterator[None]:
    """Around the first context, which settles the GPU for the whole process.

    `pick_device` leaves the number of a run's GPU in TSTM_RENDER_GPU. Where the driver says which
    EGL device is which GPU, a newer mujoco reads MUJOCO_EGL_DEVICE_ID as CUDA numbers them, within
    CUDA_VISIBLE_DEVICES. An older one and dm_control read it as EGL does, so it must not stay set.
    """
    gpu, variable = os.environ.get("TSTM_RENDER_GPU", ""), "MUJOCO_EGL_DEVICE_ID"
    free = backend == "egl" and gpu.isdecimal() and variable not in os.environ
    if chosen := free and _device_id(int(gpu)):
        os.environ[variable] = chosen
    try:
        yield
    finally:
        if chosen:
            del os.environ[variable]


def _device_id(gpu: int) -> str:
    """Empty if EGL cannot draw on that GPU, as in a container without NVIDIA's library."""
    egl = importlib.import_module("mujoco.egl.egl_ext")
    numbers = [_cuda_number(egl, device) for device in egl.eglQueryDevicesEXT()]
    if hasattr(egl, "EGL_CUDA_DEVICE_NV"):
        return str(gpu) if gpu < len(numbers) - numbers.count(None) else ""
    return str(numbers.index(gpu)) if gpu in numbers else ""


def _cuda_number(egl: Any, device: Any) -> int | None:
    if not (address := egl.eglGetProcAddress("eglQueryDeviceAttribEXT")):
        return None
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(address)
    if query(device, _EGL_CUDA_DEVICE_NV, ctypes.byref(number := ctypes.c_ssize_t())):
        return number.value
    egl.eglGetError()  # or the next call would be blamed for it
    return None


def _has_display() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _open(backend: str, size: int) -> Context:
    # mujoco.GLContext would be the wrong class if the user's code imported mujoco first.
    home = f"mujoco.{backend}" if backend in ("egl", "osmesa") else "mujoco"
    return Context(importlib.import_module(home).GLContext(size, size))


def _first_that_works() -> str:
    """Try each in a child: a process can load only one, and a broken driver may crash it."""
    causes = []
    for backend in ("egl", "osmesa", "glfw") if _has_display() else ("egl", "osmesa"):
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
