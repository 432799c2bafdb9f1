"""A simulator's mask looks through glass, since what shows there is not the glass."""

from contextlib import closing

import mujoco
import numpy as np
import pytest

from tstm.envs.render.camera import Camera, fixed_view

WORLD = """
<mujoco>
  <asset><material name="glass" rgba="0 .3 .4 .1"/></asset>
  <worldbody>
    <camera pos="0 0 3"/>
    {wall}
    <body><joint/><geom size=".15"/></body>
    <body pos="0 0 .5"><joint/><geom size=".1" pos=".7 0 0"/>{pane}</body>
    <body pos="-.8 0 0"><geom size=".1" rgba="0 1 0 .1"/><geom size=".1" group="3"/></body>
  </worldbody>
</mujoco>"""


def drawn(wall="", pane=""):
    model = mujoco.MjModel.from_xml_string(WORLD.format(wall=wall, pane=pane))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    with closing(Camera(model, data, fixed_view(0), 48)) as camera:
        before, parts = camera.frame(), camera.parts()
        assert np.array_equal(camera.frame(), before)
        return before, parts


@pytest.mark.parametrize("place", ["wall", "pane"])
def test_glass_changes_the_frame_and_not_the_mask_while_a_faint_goal_stays(place):
    frame, parts = drawn()
    assert set(parts.ravel()) == {0, 1, 2, 3}
    sheet = '<geom type="box" size=".4 .4 .01" pos="0 0 .3" {}/>'
    for clear in ('material="glass"', 'rgba="0 .3 .4 .15"'):
        behind_glass, its_parts = drawn(**{place: sheet.format(clear)})
        assert (behind_glass != frame).any() and np.array_equal(its_parts, parts)
    assert 1 not in drawn(**{place: sheet.format('material="glass" rgba="0 .3 .4 .5"')})[1]
