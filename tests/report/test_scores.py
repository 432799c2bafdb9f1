import pytest
from made_up_runs import make_run

from tstm.core.runs import RunFolder
from tstm.report.scores import score_table

SCORE = {"mean": 30.0, "std": 4.0, "mask_iou": 0.9, "notes": []}
RESULT = {"task": "reach", "method": "tstm", "episodes": 30, "true_masks": False}


@pytest.fixture
def row(tmp_path):
    def first(scene="train", settings=None, **more):
        run = RunFolder(make_run(tmp_path / "run", settings=settings))
        return score_table(RESULT | {"scenes": {scene: SCORE}} | more, run).splitlines()[3].split()

    return first


def test_the_published_score_stands_beside_the_return(row):
    assert row() == ["train", "30.0", "33.1", "±", "2", "4.0", "0.90"]


def test_an_ablation_gets_its_own_published_score(row):
    found = row("video_hard", {"tstm.segmentation": False}, task="cartpole_swingup")
    assert found[2:5] == ["333", "±", "33"]


def test_other_episodes_get_no_published_score_and_one_episode_no_spread(row):
    assert row(changed_episodes=True, episodes=1) == ["train", "30.0", "0.90"]


def test_a_diagnostic_gets_no_published_score(row):
    assert row(true_masks=True) == ["train", "30.0", "4.0", "0.90"]
