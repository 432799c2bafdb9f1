from contextlib import closing

import numpy as np
import pytest

from tstm.envs.base import EnvSettings
from tstm.envs.render import sieve
from tstm.envs.render.gl import renderer_name
from tstm.envs.tasks import find_task


def pictures(size, steps):
    """Frames and masks of a seeded wander through Reach."""
    with closing(find_task("reach").make("test1", EnvSettings(size=size))) as env:
        env.reset(seed=size)
        for action in np.random.default_rng(size).uniform(-0.6, 1, (steps, 2)):
            yield env.step(action)[0], env.mask()


def assert_as_with_whole_meshes(monkeypatch, size, steps):
    monkeypatch.setattr("tstm.envs.render.camera._sieve_is_exact", {})
    first, later = (list(pictures(size, steps)) for _ in range(2))  # only the first tries it out
    monkeypatch.setattr("tstm.envs.render.camera.renderer_name", lambda: "a GPU")
    whole = list(pictures(size, steps))
    np.testing.assert_equal(first, whole)
    np.testing.assert_equal(later, whole)


@pytest.mark.parametrize(("size", "steps"), [(84, 12), (45, 3), (200, 3)])
def test_leaving_triangles_out_changes_no_pixel(monkeypatch, size, steps):
    if "llvmpipe" not in renderer_name():
        pytest.skip("only a software renderer is spared")
    counts, upload = [], sieve._Mesh.upload

    def counted(mesh, kept, *rest):
        counts.append((len(kept), mesh.corners.shape[1]))
        upload(mesh, kept, *rest)

    monkeypatch.setattr(sieve._Mesh, "upload", counted)
    assert_as_with_whole_meshes(monkeypatch, size, steps)
    kept, triangles = np.sum(counts, axis=0)
    assert len(counts) > 10 * steps
    assert kept < 0.3 * triangles


def test_a_driver_that_samples_other_points_gets_whole_meshes(monkeypatch):
    standard = sieve.SamplePoints
    monkeypatch.setattr(sieve, "SamplePoints", lambda columns, area: standard((0,), area))
    assert_as_with_whole_meshes(monkeypatch, 84, 2)
