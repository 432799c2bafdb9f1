import pytest
from made_up_runs import make_run

from tstm.core.runs import RunFolder
from tstm.report.scores import score_table

SCORE = {"mean": 30.0, "std": 4.0, "mask_iou": 0.9, "notes": []}
RESULT = {"task": "reach", "method": "tstm", "episodes": 30, "true_masks": False}


@pytest.fixture
def row(tmp_path):
    def first(scene="train", settings=None, trained_on="reach", **more):
        run = RunFolder(make_run(tmp_path / "run", settings=settings, task=trained_on))
        return score_table(RESULT | {"scenes": {scene: SCORE}} | more, run).splitlines()[3].split()

    return first


def test_the_published_score_stands_beside_the_return(row):
    assert row() == ["train", "30.0", "33.1", "±", "2", "4.0", "0.90"]


def test_an_ablation_gets_its_own_published_score(row):
    task = "cartpole_swingup"
    found = row("video_hard", {"tstm.segmentation": False}, trained_on=task, task=task)
    assert found[2:5] == ["333", "±", "33"]


def test_other_episodes_get_no_published_score_and_one_episode_no_spread(row):
    assert row(changed_episodes=True, episodes=1) == ["train", "30.0", "0.90"]


def test_a_policy_from_another_task_gets_no_published_score(row):
    assert row(trained_on="my_arm:make") == ["train", "30.0", "4.0", "0.90"]


@pytest.mark.parametrize(("task", "count"), [("reach", 5), ("reach", 4), ("my_arm:make", 5)])
def test_only_all_of_reachs_test_scenes_make_its_mean(tmp_path, task, count):
    scenes = {f"test{n}": SCORE | {"mean": 10.0 * n} for n in range(1, count + 1)}
    result = RESULT | {"task": task, "scenes": scenes}
    table = score_table(result, RunFolder(make_run(tmp_path, task=task)))
    means = [line.split() for line in table.splitlines() if line.startswith("test1-5")]
    assert means == [["test1-5", "30.0", "31.4"]] * ((task, count) == ("reach", 5))


def test_the_controller_has_a_row_under_its_name(tmp_path):
    result = RESULT | {"scenes": {"train": SCORE}, "straight_line": 32.26}
    table = score_table(result, RunFolder(make_run(tmp_path)))
    assert table.splitlines()[4].split() == ["straight", "line", "32.3"]
    assert "Straight line: a controller that reads the true state" in table


def test_a_diagnostic_gets_no_published_score(row):
    assert row(true_masks=True) == ["train", "30.0", "4.0", "0.90"]
