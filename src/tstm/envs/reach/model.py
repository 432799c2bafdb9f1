"""Builds Reach's MuJoCo model for one scene, with the arm's full meshes or coarse ones."""

from pathlib import Path

import mujoco
import numpy as np
from numpy.typing import NDArray

from tstm.envs.reach.scenes import TINTS, table_image

_ASSETS = Path(__file__).with_name("xarm")
_HIDDEN_GROUP = 3
_CELL = 0.02
"""Side of the cells within which the vertices of a coarse mesh merge, in metres."""
STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def build_model(scene: str, cheap: bool) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(_ASSETS / "reach.xml"))
    for path in sorted((_ASSETS / "mesh").glob("*.stl")):
        spec.add_mesh(name=path.stem, file=f"mesh/{path.name}")
    spec.texture("sky").rgb1 = spec.texture("tint").rgb1 = TINTS[scene]
    if cheap:
        _draw_coarse_meshes(spec)
    model = spec.compile()
    table = model.texture("table").id
    image = table_image(scene).ravel()
    faces = model.tex_height[table] // model.tex_width[table]
    start = model.tex_adr[table]
    model.tex_data[start : start + faces * image.size] = np.tile(image, faces)
    return model


def _draw_coarse_meshes(spec: mujoco.MjSpec) -> None:
    """Hide each mesh behind a weightless, intangible stand-in. The physics stays as it is."""
    for geom in [geom for geom in spec.geoms if geom.meshname]:
        name = geom.meshname
        triangles = np.fromfile(_ASSETS / "mesh" / f"{name}.stl", STL_TRIANGLE, offset=84)
        cell = _CELL / 2 if "finger" in name or "knuckle" in name else _CELL
        vertices, faces = decimate(triangles["corners"].astype(np.float64), cell)
        spec.add_mesh(
            name=f"coarse_{name}",
            uservert=vertices.ravel().tolist(),
            userface=faces.ravel().tolist(),
            inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )
        geom.parent.add_geom(
            type=geom.type,
            meshname=f"coarse_{name}",
            material=geom.material,
            rgba=geom.rgba,
            contype=0,
            conaffinity=0,
            mass=0,
        )
        geom.group = _HIDDEN_GROUP


def decimate(
    triangles: NDArray[np.float64], cell: float
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Triangles [N, 3, 3] to vertices and faces, with one vertex for each cell of a grid.

    That vertex is the point nearest to the planes of the cell's triangles, which keeps edges
    and outlines where the cell's mean would shrink them.
    """
    corners = triangles.reshape(-1, 3)
    cells = np.floor((corners - corners.min(0)) / cell).astype(np.intp)
    _, cluster = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_inverse=True)

    def total(values: NDArray[np.float64]) -> NDArray[np.float64]:
        columns = values.reshape(len(corners), -1).T
        sums = np.stack([np.bincount(cluster, column) for column in columns], axis=1)
        return sums.astype(np.float64).reshape(-1, *values.shape[1:])

    mean = total(corners) / np.bincount(cluster)[:, None]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)[:, None, None] + 1e-20
    planes = np.repeat(normals[:, :, None] * normals[:, None, :] / areas, 3, axis=0)
    stiffness = total(planes)
    pull = total(planes @ (corners - mean[cluster])[:, :, None])
    to_mean = 0.02 * np.trace(stiffness, axis1=1, axis2=2)[:, None, None] + 1e-20
    vertices = mean + np.linalg.solve(stiffness + to_mean * np.eye(3), pull)[..., 0]

    faces = cluster.reshape(-1, 3)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    lowest_first = (faces.argmin(1)[:, None] + np.arange(3)) % 3
    return vertices, np.unique(np.take_along_axis(faces, lowest_first, axis=1), axis=0)
