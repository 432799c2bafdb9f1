"""`tstm bench`, at a tiny size."""

import contextlib
import io
import json

import pytest
import toy

from tstm.bench.text import describe
from tstm.cli.main import main
from tstm.core import resources

TINY = f"bench --task {toy.TASK} --threads 1 --repeats 1 --batch 2 --size 44".split()


@pytest.fixture(scope="module")
def result():
    parts = "--parts update Action evaluation replay methods --methods sac ppo"
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*TINY, *f"{parts} --episodes 2 --frames 20 --json".split()]) == 0
    return json.loads(out.getvalue())


def test_each_ratio_is_the_baselines_time_over_ours(result):
    assert result["ratios"].keys() == {"update", "action", "evaluation"}
    for name, ratio in result["ratios"].items():
        plain, ours = result[name]["baseline"], result[name]["tuned"]
        assert ratio == pytest.approx(plain["seconds"] / ours["seconds"])
        assert len(plain["samples"]) == len(ours["samples"]) > 0


def test_both_sides_evaluate_the_same_episodes(result):
    plain, ours = (result["evaluation"][side]["mean_return"] for side in ("baseline", "tuned"))
    assert ours == pytest.approx(plain, abs=0.05)


def test_the_other_figures_follow_from_the_sizes(result):
    assert result["update"]["tuned"]["peak_memory"] > 100e6
    assert 0.5 < result["update"]["gflop"] < 3
    replay = result["replay"]
    assert (replay["frame_bytes"], replay["mask_bytes"]) == (3 * 44**2, 5 * 44**2 // 8)
    assert replay["large"]["frames"] == 10 * replay["small"]["frames"]
    assert result["methods"].keys() == {"sac", "ppo"}
    for figures in result["methods"].values():
        assert figures["training_fps"] * figures["training_hours"] == pytest.approx(500_000 / 3600)


def test_the_tables_name_every_part(result):
    text = describe(result)
    assert f"{result['ratios']['update']:.1f}x" in text
    assert all(word in text for word in ("2 episodes", "share of peak", "5,808 bytes", "ppo"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--parts updat", "Did you mean 'update'"),
        ("--methods sacc", "Did you mean 'sac'"),
        ("--repeats 0", "--repeats must be from 1 to 100"),
        ("--size 46", "multiple of 4"),
        ("--device cuda:99", "not available"),
    ],
)
def test_a_mistake_is_refused_in_one_line(words, message, capsys):
    assert main([*TINY, *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_too_little_memory_is_refused_before_any_work(monkeypatch, capsys):
    monkeypatch.setattr(resources, "available_memory", lambda: 3e9)
    assert main(["bench", "--device", "cpu"]) == 2
    assert "Lower --batch" in capsys.readouterr().err
