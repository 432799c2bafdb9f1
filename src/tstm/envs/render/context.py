"""An OpenGL context that leaves other renderers undisturbed, under every MuJoCo from 3.3."""

import atexit
import ctypes
import functools
import importlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

Restore = Callable[[], object]


class Context:
    """Wraps one of MuJoCo's `GLContext`s, which in older releases can only be made current."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._backend = type(native).__module__.rpartition(".")[2]
        self._old = not hasattr(native, "as_current")
        if self._old and self._backend == "egl":
            _left_at_exit().add(native)

    def as_current(self) -> AbstractContextManager[None]:
        """Draw inside it. Whichever context was current before is so again afterwards."""
        return self._borrowed() if self._old else self._native.as_current()

    def free(self) -> None:
        self._native.free()

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        restore = _WAYS_BACK[self._backend]()
        self._native.make_current()
        try:
            yield
        finally:
            restore()


@functools.cache
def _left_at_exit() -> weakref.WeakSet[Any]:
    """MuJoCo shuts EGL down at exit, and each context would then print that it cannot be freed."""
    contexts: weakref.WeakSet[Any] = weakref.WeakSet()

    @atexit.register
    def forget() -> None:
        for context in contexts:
            context._context = None

    return contexts


def _egl() -> Restore:
    module = importlib.import_module("mujoco.egl")
    egl = module.EGL
    display = egl.eglGetCurrentDisplay() or module.EGL_DISPLAY
    draw, read = map(egl.eglGetCurrentSurface, (egl.EGL_DRAW, egl.EGL_READ))
    return functools.partial(egl.eglMakeCurrent, display, draw, read, egl.eglGetCurrentContext())


def _osmesa() -> Restore:
    library = ctypes.CDLL(importlib.import_module("OpenGL.platform").PLATFORM.GL._name)
    library.OSMesaGetCurrentContext.restype = ctypes.c_void_p
    context, buffer = ctypes.c_void_p(library.OSMesaGetCurrentContext()), ctypes.c_void_p()
    width, height, layout, kind = (ctypes.c_int() for _ in range(4))
    if context:
        library.OSMesaGetColorBuffer(context, *map(ctypes.byref, (width, height, layout, buffer)))
        library.OSMesaGetIntegerv(0x23, ctypes.byref(kind))  # OSMESA_TYPE
    return functools.partial(library.OSMesaMakeCurrent, context, buffer, kind, width, height)


def _glfw() -> Restore:
    glfw = importlib.import_module("glfw")
    return functools.partial(glfw.make_context_current, glfw.get_current_context())


def _cgl() -> Restore:
    library = ctypes.CDLL("/System/Library/Frameworks/OpenGL.framework/OpenGL")
    library.CGLGetCurrentContext.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.CGLGetCurrentContext())
    return functools.partial(library.CGLSetCurrentContext, context)


_WAYS_BACK = {"egl": _egl, "osmesa": _osmesa, "glfw": _glfw, "cgl": _cgl}
