from tstm.report.scores import score_table

SCORE = {"mean": 30.0, "std": 4.0, "mask_iou": 0.9, "notes": []}
RESULT = {"task": "reach", "method": "tstm", "episodes": 30, "true_masks": False}


def row(**more):
    return score_table(RESULT | {"scenes": {"train": SCORE}} | more).splitlines()[3].split()


def test_the_published_score_stands_beside_the_return():
    assert row() == ["train", "30.0", "33.1", "±", "2", "4.0", "0.90"]


def test_other_episodes_get_no_published_score_and_one_episode_no_spread():
    assert row(changed_episodes=True, episodes=1) == ["train", "30.0", "0.90"]


def test_a_diagnostic_gets_no_published_score():
    assert row(true_masks=True) == ["train", "30.0", "4.0", "0.90"]
