"""Draw only those triangles of a mesh that can colour a pixel.

At 84x84 nine in ten of Reach's 127,000 triangles face away or fall between the points that OpenGL
samples, and a software renderer spends most of a frame on them. Leaving them out changes no pixel.
"""

import copy

import mujoco
import numpy as np
from numpy.typing import NDArray

_MARGIN = 1 / 128
"""In pixels: twice the step to which a rasteriser rounds corners."""


class SamplePoints:
    """One point in each row of a square grid that divides a pixel, in the given columns."""

    def __init__(self, columns: tuple[int, ...], area: mujoco.MjrRect) -> None:
        self._lines = lines = len(columns)
        self._limits = lines * np.array([[area.width], [area.height]], np.float32)
        points = np.zeros((lines * area.height + 1, lines * area.width + 1), np.int32)
        for row, column in enumerate(columns):
            points[row + 1 :: lines, column + 1 :: lines] = 1
        self._before = points.cumsum(0, np.int32).cumsum(1, np.int32)

    def boxed(self, xy: NDArray[np.float32], corners: NDArray[np.intp]) -> NDArray[np.intp]:
        """The triangles with a point in their bounding box. `xy` is [2, vertices], in pixels."""
        boxes = np.empty((xy.shape[1], 4), np.int16)
        boxes.T[:2] = ((xy - _MARGIN) * self._lines + 0.5).clip(0, self._limits)
        boxes.T[2:] = -((xy + _MARGIN) * self._lines + 0.5).clip(0, self._limits)
        # Upper ends are negated, so that one minimum joins the boxes of a triangle's corners.
        boxes = boxes.view(np.int64).take(corners).view(np.int16).min(0).reshape(-1, 4)
        left, bottom, right, top = boxes.T
        kept = np.flatnonzero((left + right < 0) & (bottom + top < 0))
        left, bottom, right, top = abs(boxes.take(kept, axis=0).T.astype(np.intp, order="C"))
        bottom, top = bottom * self._before.shape[1], top * self._before.shape[1]
        count = self._before.take
        above = count(top + right) - count(top + left)
        return kept[above > count(bottom + right) - count(bottom + left)]


class Sieve:
    """For a perspective camera, and a scene with no shadows or reflections in which each mesh
    belongs to one geom."""

    def __init__(self, model: mujoco.MjModel, area: mujoco.MjrRect) -> None:
        self.multisamples = SamplePoints((1, 3, 0, 2), area)
        """The standard four, which colour frames use."""
        self.centres = SamplePoints((0,), area)
        """Those of a render in flat colours."""
        self._size = np.array([area.width, area.height])
        self._drawn = copy.copy(model)  # its faces are rewritten; the physics keeps the originals
        self._drawn.mesh_graphadr[:] = -1  # or each upload would compile the convex hull too
        geoms = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))
        self._meshes = [_Mesh(model, geom) for geom in geoms]

    def sift(
        self,
        data: mujoco.MjData,
        scene: mujoco.MjvScene,
        context: mujoco.MjrContext,
        points: SamplePoints | None,
    ) -> None:
        """Leave in the current `context` what can cover `points`; with None, every triangle."""
        eye = mujoco.mjv_averageCamera(*scene.camera)
        to_pixels = self._projection(eye)
        for mesh in self._meshes:
            turn, place = data.geom_xmat[mesh.geom].reshape(3, 3), data.geom_xpos[mesh.geom]
            matrix = to_pixels @ np.column_stack([turn, place - eye.pos])
            if mesh.sifted_for == (key := (matrix.tobytes(), points)):
                continue
            mesh.sifted_for = key
            projected = matrix.astype(np.float32) @ mesh.vertices
            if points is None or projected[2].min() <= eye.frustum_near:
                kept = np.arange(mesh.corners.shape[1])
            else:
                xy = projected[:2] / projected[2]
                kept = points.boxed(xy, mesh.corners)
                kept = kept[_may_face_the_eye(xy.take(mesh.corners.take(kept, axis=1), axis=1))]
            mesh.upload(kept, self._drawn, context)

    def _projection(self, eye: mujoco.MjvGLCamera) -> NDArray[np.float64]:
        """From a point's offset from the eye to (x, y, 1) in pixels, times its depth."""
        focal = self._size[1] * eye.frustum_near / (eye.frustum_top - eye.frustum_bottom)
        across = focal * np.stack([np.cross(eye.forward, eye.up), eye.up])
        return np.vstack([across + np.outer(self._size / 2, eye.forward), eye.forward])


class _Mesh:
    def __init__(self, model: mujoco.MjModel, geom: int) -> None:
        self.geom, self._id = geom, model.geom_dataid[geom]
        first, count = model.mesh_vertadr[self._id], model.mesh_vertnum[self._id]
        self.vertices = np.ones((4, count), np.float32)
        self.vertices[:3] = model.mesh_vert[first : first + count].T
        self._first = model.mesh_faceadr[self._id]
        rows = slice(self._first, self._first + model.mesh_facenum[self._id])
        self._faces, self._normals = model.mesh_face[rows], model.mesh_facenormal[rows]
        self.corners = np.ascontiguousarray(self._faces.T, np.intp)
        self.sifted_for: object = None

    def upload(
        self, kept: NDArray[np.intp], drawn: mujoco.MjModel, context: mujoco.MjrContext
    ) -> None:
        rows = slice(self._first, self._first + len(kept))
        drawn.mesh_face[rows] = self._faces.take(kept, axis=0)
        drawn.mesh_facenormal[rows] = self._normals.take(kept, axis=0)
        drawn.mesh_facenum[self._id] = len(kept)
        mujoco.mjr_uploadMesh(drawn, context, self._id)


def _may_face_the_eye(triangles: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Of [x and y, 3 corners, N]: those that turn left, or may once their corners are rounded."""
    dx, dy = triangles[:, 1:] - triangles[:, :1]
    doubt = _MARGIN * ((abs(dx) + abs(dy)).sum(0) + 2 * _MARGIN)
    facing: NDArray[np.bool_] = dx[0] * dy[1] - dx[1] * dy[0] > -doubt
    return facing
