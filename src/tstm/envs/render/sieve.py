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
_FIELD = 21
_FEW = 1000
"""So many triangles are drawn sooner than they are sifted."""


class SamplePoints:
    """One point in each row of a square grid that divides a pixel, in the given columns."""

    def __init__(self, columns: tuple[int, ...], area: mujoco.MjrRect) -> None:
        self._lines = lines = len(columns)
        self._limits = lines * np.array([[area.width], [area.height]], np.float32)
        # A point is (1, x, y) in three fields of one integer. The total over a box then counts its
        # points, and if there is only one, says where it is.
        y, x = np.indices((lines * area.height, lines * area.width))
        points = (x % lines == np.take(columns, y % lines)) * (
            1 + (x << _FIELD) + (y << 2 * _FIELD)
        )
        self._before = np.pad(points, (1, 0)).cumsum(0).cumsum(1)

    def covering(self, xy: NDArray[np.float32], corners: NDArray[np.intp]) -> NDArray[np.intp]:
        """The triangles that may face the eye and cover a point. `xy`: [2, vertices], in pixels."""
        kept, totals = self._boxed(xy, corners)
        triangles = xy.take(corners.take(kept, axis=1), axis=1)
        count, *place = (totals >> shift & (1 << _FIELD) - 1 for shift in (0, _FIELD, 2 * _FIELD))
        only = (np.array(place, np.float32) + 0.5) / self._lines
        # A triangle holds its own centre whenever it faces the eye.
        x, y = triangles - np.where(count == 1, only, triangles.sum(1) / 3)[:, None]
        doubt = _MARGIN * ((abs(x) + abs(y)).sum(0) + _MARGIN)
        return kept[(x * y[[1, 2, 0]] - y * x[[1, 2, 0]]).min(0) > -doubt]

    def _boxed(
        self, xy: NDArray[np.float32], corners: NDArray[np.intp]
    ) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The triangles with points in their bounding box, and the total of those points."""
        boxes = np.empty((xy.shape[1], 4), np.int16)
        boxes.T[:2] = ((xy - _MARGIN) * self._lines + 0.5).clip(0, self._limits)
        boxes.T[2:] = -((xy + _MARGIN) * self._lines + 0.5).clip(0, self._limits)
        # Upper ends are negated, so that one minimum joins the boxes of a triangle's corners.
        boxes = boxes.view(np.int64).take(corners).view(np.int16).min(0).reshape(-1, 4)
        left, bottom, right, top = boxes.T
        kept = np.flatnonzero((left + right < 0) & (bottom + top < 0))
        left, bottom, right, top = abs(boxes.take(kept, axis=0).T.astype(np.intp, order="C"))
        bottom, top = bottom * self._before.shape[1], top * self._before.shape[1]
        at = self._before.take
        totals = at(top + right) - at(top + left) - at(bottom + right) + at(bottom + left)
        found = np.flatnonzero(totals)
        return kept[found], totals[found]


class Sieve:
    """For a perspective camera, and a scene with no shadows or reflections.

    A mesh stays whole if it is small, has texture coordinates, or belongs to several geoms.
    """

    def __init__(self, model: mujoco.MjModel, area: mujoco.MjrRect) -> None:
        self.multisamples = SamplePoints((1, 3, 0, 2), area)
        """The standard four, which colour frames use."""
        self.centres = SamplePoints((0,), area)
        """Those of a render in flat colours."""
        self._size = np.array([area.width, area.height])
        self.drawn = copy.copy(model)
        """The model to make the context from. Sifted meshes are rewritten, and start empty."""
        self.drawn.mesh_graphadr[:] = -1  # or each upload would compile the convex hull too
        geoms = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))
        meshes = model.geom_dataid[geoms]
        worth = (model.mesh_facenum[meshes] > _FEW) & (model.mesh_texcoordadr[meshes] < 0)
        worth &= np.bincount(meshes)[meshes] == 1
        self.drawn.mesh_facenum[meshes[worth]] = 0
        self._meshes = [_Mesh(model, int(geom)) for geom in geoms[worth]]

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
            mesh.upload(mesh.kept(matrix, eye.frustum_near, points), self.drawn, context)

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
        self._known: dict[SamplePoints | None, tuple[bytes, NDArray[np.intp]]] = {}
        self._uploaded: object = None

    def kept(
        self, matrix: NDArray[np.float64], near: float, points: SamplePoints | None
    ) -> NDArray[np.intp]:
        """The same array again while the mesh stays where it is, as the arm's base does."""
        if points not in self._known or self._known[points][0] != matrix.tobytes():
            projected = matrix.astype(np.float32) @ self.vertices
            if points is None or projected[2].min() <= near:
                kept = np.arange(self.corners.shape[1])
            else:
                kept = points.covering(projected[:2] / projected[2], self.corners)
            self._known[points] = matrix.tobytes(), kept
        return self._known[points][1]

    def upload(
        self, kept: NDArray[np.intp], drawn: mujoco.MjModel, context: mujoco.MjrContext
    ) -> None:
        if kept is self._uploaded:
            return
        rows, self._uploaded = slice(self._first, self._first + len(kept)), kept
        drawn.mesh_face[rows] = self._faces.take(kept, axis=0)
        drawn.mesh_facenormal[rows] = self._normals.take(kept, axis=0)
        drawn.mesh_facenum[self._id] = len(kept)
        mujoco.mjr_uploadMesh(drawn, context, self._id)
