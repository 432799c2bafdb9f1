"""A sweep that names scenes scores its runs in them too."""

import pytest

from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.sweep.grid import read_sweep
from tstm.sweep.plan import make_plan

SWEEP = """recipe = "smoke"
tasks = ["cartpole_swingup"]
methods = ["sac"]
seeds = [0]
scenes = [{}]
[settings]
steps = 4
env.episode_steps = 1
evaluation.episodes = 1
"""


def plan_of(folder, scenes):
    (folder / "own.toml").write_text(SWEEP.format(scenes))
    return make_plan(read_sweep(str(folder / "own.toml")), folder / "out", folder)


def test_a_run_is_finished_once_it_has_every_named_scene(tmp_path):
    (run,) = plan_of(tmp_path, '"Camera", "gb2-rotate-easy"').commands()
    for words in (run.words, run.then):
        assert main([*words, "--threads", "1"]) == 0
    scored = RunFolder(tmp_path / "out" / run.name).evaluation()["scenes"]
    assert list(scored) == ["train", "color_easy", "color_hard", "camera", "gb2_rotate_easy"]
    assert not plan_of(tmp_path, '"camera"').unfinished
    assert plan_of(tmp_path, '"light"').unfinished


@pytest.mark.parametrize(
    ("scene", "message"), [("gb2_video_hard", "needs videos"), ("lihgt", "Did you mean 'light'")]
)
def test_a_named_scene_that_cannot_run_is_refused_at_once(tmp_path, scene, message):
    with pytest.raises(UserError, match=message):
        plan_of(tmp_path, f'"{scene}"')
