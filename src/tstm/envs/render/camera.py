"""The one route by which MuJoCo models are drawn: frames and true masks."""

import weakref
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from tstm.core.types import Frames, Parts
from tstm.envs.disturbances import Disturbance
from tstm.envs.render.disturb import disturb
from tstm.envs.render.gl import (
    ensure_gl,
    lost_in_fork,
    open_context,
    refuse_after_fork,
    renderer_name,
)
from tstm.envs.render.parts import Numbering, agent_parts, panes
from tstm.envs.render.sieve import Sieve

_ID_COLOURS = [int(mujoco.mjtRndFlag.mjRND_SEGMENT), int(mujoco.mjtRndFlag.mjRND_IDCOLOR)]
_CHEAP_SHADOWS = 256
"""Side of the shadow map. With none, a policy would first see its own body's shade when tested."""
_ALL = int(mujoco.mjtCatBit.mjCAT_ALL)
_sieve_is_exact: dict[int, bool] = {}
"""By frame size, once a camera of this process has tried it."""


def fixed_view(camera: int) -> mujoco.MjvCamera:
    view = mujoco.MjvCamera()
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
    return view


class Camera:
    """Draws pictures `size` high and `aspect` times as wide, in a context of its own.

    The context is current only while it draws, so other cameras and other renderers in the
    process are left undisturbed. `cheap` drops reflections, and coarsens shapes and shadows.
    `sift` spares a software renderer the triangles that colour no pixel; see `Sieve`.
    `parts` are what a mask keeps, if not the benchmarks' `agent_parts`.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        view: mujoco.MjvCamera,
        size: int,
        aspect: float = 1,
        *,
        cheap: bool = False,
        sift: bool = False,
        parts: Numbering | None = None,
    ) -> None:
        self._model, self._data, self._view = model, data, view
        self._parts = agent_parts(model) if parts is None else parts
        self._panes = panes(model, self._parts)
        self._disturbance: Disturbance | None = None
        self._option = mujoco.MjvOption()
        self._option.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._scene = mujoco.MjvScene(model, 1000 + 2 * (model.ngeom + model.nsite))
        self._shapes = self._scene.geoms
        width = round(size * aspect)
        self._area = mujoco.MjrRect(0, 0, width, size)
        self._pixels = np.empty((size, width, 3), np.uint8)
        if cheap:
            quality = model.vis.quality
            quality.shadowsize = min(quality.shadowsize, _CHEAP_SHADOWS)
            quality.numslices, quality.numstacks, quality.numquads = 12, 6, 2
            self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        buffer = model.vis.global_
        declared = buffer.offwidth, buffer.offheight
        buffer.offwidth, buffer.offheight = width, size
        sift = sift and "llvmpipe" in renderer_name() and _sieve_is_exact.get(size, True)
        self._sieve = Sieve(model, self._area) if sift else None
        drawn = self._sieve.drawn if self._sieve else model
        self._gl = open_context(max(width, size))
        with self._gl.as_current():
            self._context = mujoco.MjrContext(drawn, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        buffer.offwidth, buffer.offheight = declared
        self.close = weakref.finalize(self, _free, self._gl, self._context)
        # At exit dm_control may already have shut EGL down, which frees everything.
        self.close.atexit = ensure_gl() != "egl"
        if self._sieve and size not in _sieve_is_exact:
            _sieve_is_exact[size] = self._try_sieve(self._sieve)

    def disturb(self, disturbance: Disturbance | None) -> None:
        """From now on, in frames and masks alike."""
        self._disturbance = disturbance

    def frame(self) -> Frames:
        return self._render()[::-1].copy()

    def parts(self) -> Parts:
        colours = self._model.geom_rgba
        glass, colours[self._panes] = colours[self._panes], 0  # MuJoCo then leaves them out
        self._scene.flags[_ID_COLOURS] = True
        try:
            ids: NDArray[np.intp] = self._render()[::-1].astype(np.intp)
        finally:
            self._scene.flags[_ID_COLOURS], colours[self._panes] = False, glass
        shapes = self._shapes[: self._scene.ngeom]
        kept = np.zeros(len(shapes) + 2, np.uint8)  # colour 0 is the background
        for shape in shapes:
            kept[shape.segid + 1] = self._parts.get((shape.objtype, shape.objid), 0)
        kept[0] = 0
        return kept.take(ids[..., 0] + (ids[..., 1] << 8) + (ids[..., 2] << 16), mode="clip")

    def reload_texture(self, texture: int) -> None:
        """Take up a change to the model's texture data."""
        refuse_after_fork()
        with self._gl.as_current():
            mujoco.mjr_uploadTexture(self._model, self._context, texture)

    def reload_terrain(self) -> None:
        """Take up a change to the model's height fields."""
        refuse_after_fork()
        for field in range(self._model.nhfield):
            with self._gl.as_current():
                mujoco.mjr_uploadHField(self._model, self._context, field)

    def _try_sieve(self, sieve: Sieve) -> bool:
        """Give it up if a frame differs, as it would if the driver sampled other points."""
        sifted, self._sieve = self.frame(), None
        with self._gl.as_current():
            sieve.sift(self._data, self._scene, self._context, None)
        if np.array_equal(self.frame(), sifted):
            self._sieve = sieve
        return self._sieve is not None

    def _render(self) -> Frames:
        """Bottom row first, in a buffer that the next call overwrites."""
        refuse_after_fork()
        mujoco.mjv_updateScene(
            self._model, self._data, self._option, None, self._view, _ALL, self._scene
        )
        if self._disturbance:
            disturb(self._disturbance, self._model, self._data, self._view, self._scene)
        with self._gl.as_current():
            if sieve := self._sieve:
                points = sieve.centres if self._scene.flags[_ID_COLOURS[0]] else sieve.multisamples
                sieve.sift(self._data, self._scene, self._context, points)
            mujoco.mjr_render(self._area, self._scene, self._context)
            mujoco.mjr_readPixels(self._pixels, None, self._area, self._context)
        return self._pixels


def _free(gl: Any, context: mujoco.MjrContext) -> None:
    if lost_in_fork():
        return
    # Freed under another current context, it would delete that one's buffers and textures.
    with gl.as_current():
        context.free()
    gl.free()
