"""`tstm label`, with a stand-in for the model. The real one runs with TSTM_TEST_WIDE=1."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from filmed import ByColour, film, truth, use_stand_in
from footage import save_image, save_video
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backend_bases import KeyEvent, MouseEvent
from matplotlib.figure import Figure
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core.types import mask_iou
from tstm.labels.sources import davis
from tstm.media.masks import read_parts, write_parts
from tstm.tools.label import window
from tstm.tools.label.clip import spread
from tstm.tools.label.dataset import MODEL
from tstm.tools.label.prompts import Prompt
from tstm.tools.label.sam import Question, Sam

SCALE = 0.25
BOTH = "--box 22,5,62,65 --point 110,62"
wide = pytest.mark.skipif(not os.environ.get("TSTM_TEST_WIDE"), reason="set TSTM_TEST_WIDE=1")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    save_video(tmp_path / "clip.mp4", film(20, SCALE), pixels="yuv444p")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "yes")
    use_stand_in(monkeypatch)
    return tmp_path


def label(words, source="clip.mp4", out="set"):
    return main(
        ["label", source, "--out", out, "--count", "6", "--threads", "1", *shlex.split(words)]
    )


def masks(folder, name="clip"):
    files = sorted((folder / "Annotations" / name).iterdir())
    return {int(file.stem): read_parts(file)[0] for file in files}


def worst(found, numbers=(1, 2)):
    pairs = [(parts, truth(frame, SCALE)) for frame, parts in found.items()]
    return min(mask_iou(ours == n, true == n) for ours, true in pairs for n in numbers)


def test_each_prompt_becomes_a_part_of_a_data_set(desk, capsys):
    assert label(f"{BOTH} --json") == 0
    result, found = json.loads(capsys.readouterr().out), masks(desk / "set")
    assert result["frames"] == list(found) and result["found"] == {"1": 6, "2": 6}
    assert (min(found), max(found)) == (0, 19) and worst(found) > 0.85
    assert Image.open(result["sheet"]).size == (4 * 402, 2 * 227)
    clips = davis.load(desk / "set", davis.DavisSettings(crop=False), (32, 48), 1)
    assert {tuple(np.unique(clip.parts)) for clip in clips} == {(0, 1, 2)}


def test_a_later_frame_of_a_turned_video_is_followed_both_ways(desk):
    stored = [np.rot90(frame, -1) for frame in film(20, SCALE)]
    save_video(desk / "turned.mp4", stored, pixels="yuv444p", turn=(90, False))
    assert label("--point 45,35 --point 104,62 --frame 13", "turned.mp4") == 0
    found = masks(desk / "set", "turned")
    assert {0, 13, 19} <= set(found) and worst(found) > 0.85


def test_it_resumes_with_the_masks_that_are_missing(desk, monkeypatch):
    monkeypatch.setattr(ByColour, "fails_at", 7)
    assert label(BOTH) == 130 and not (desk / "set/Annotations").exists()
    ByColour.fails_at = None
    assert label("") == 0 and label(BOTH) == 0
    assert ByColour.asked == 12 and worst(masks(desk / "set")) > 0.85


def test_a_prompt_mends_its_object_from_its_frame_on(desk, capsys):
    frames = film(20, SCALE)
    for index in range(10, 20):  # the stand-in loses an object that changes colour
        frames[index][truth(index, SCALE) == 2] = (250, 40, 200)
    save_video(desk / "clip.mp4", frames, pixels="yuv444p")
    assert label(BOTH) == 0 and worst(masks(desk / "set"), [2]) == 0
    assert label("--frame 10 --point 105,62") == 2 and "--object N" in capsys.readouterr().err
    bad, asked = [n for n in masks(desk / "set") if n >= 10], ByColour.asked
    assert label(f"--frame {bad[0]} --point 105,62 --object 2") == 0
    assert worst(masks(desk / "set")) > 0.85 and ByColour.asked == asked + len(bad)


def test_a_misplaced_prompt_is_pointed_at_and_can_be_dropped(desk, capsys):
    frames = film(20, SCALE)
    for frame in frames:
        frame[72:] = (250, 40, 200)  # a floor
    save_video(desk / "clip.mp4", frames, pixels="yuv444p")
    assert label(BOTH) == 0
    good, said = masks(desk / "set"), capsys.readouterr().out
    assert "Look at frame" not in said and "in force" not in said
    for words in ("--frame 17 --object 2 --point 80,85", BOTH):
        assert label(words) == 0
        said = capsys.readouterr().out
        assert f"frame 17: it covers {(masks(desk / 'set')[17] == 2).mean():.1%}" in said
        assert said.count("Look at frame") == 1 and "--frame 17 --object 2 --point 80,85" in said
    for words in ("", "--frame 17", "--frame 17 --object 1"):
        assert label(f"--drop {words}") == 2
        assert "--frame 17 --object 2 --point 80,85" in capsys.readouterr().err
    assert label("--frame 17 --object 2 --drop") == 0 and "in force" not in capsys.readouterr().out
    np.testing.assert_equal(masks(desk / "set"), good)
    assert label("--frame 0 --object 2 --drop") == 0 and masks(desk / "set")[19].max() == 1
    assert label("--frame 0 --object 1 --drop") == 2 and "only prompt" in capsys.readouterr().err


def test_training_on_what_has_no_masks_yet_names_this_command(desk, monkeypatch, capsys):
    monkeypatch.setattr(ByColour, "fails_at", 1)
    assert label(BOTH, out="begun") == 130 and label("", out="grid") == 2
    (desk / "empty").mkdir()
    (desk / "clip.mp4").rename(desk / "My clip.MOV")
    capsys.readouterr()
    for name in ("My clip.MOV", "begun", "grid", "empty", "./empty"):
        for more in ([], ["--recipe", "footage"], ["--settings"]):
            assert main(["segmenter", name, *more]) == 2
            assert "`tstm label" in capsys.readouterr().err
    assert not (desk / "runs").exists()
    (desk / "reach").mkdir()
    assert main(["segmenter", "reach", "--settings"]) == 0


def test_masks_that_the_user_changed_stay(desk):
    label(BOTH)
    write_parts(desk / "set/Annotations/clip/00000.png", np.ones((90, 160), np.uint8))
    (desk / "set/Annotations/clip/00019.png").unlink()
    assert label(BOTH) == 0
    assert masks(desk / "set")[0].all() and 19 not in masks(desk / "set")


def test_edited_masks_outlast_new_prompts_and_another_count(desk, capsys):
    label(BOTH)
    edited, drawn = list(masks(desk / "set"))[1:], np.ones((90, 160), np.uint8)
    for number in edited:
        write_parts(desk / f"set/Annotations/clip/{number:05d}.png", drawn)
    assert label("--object 2 --point 45,35") == 0
    assert "00019.png stays" in capsys.readouterr().err
    assert label("--count 2") == 0
    found = masks(desk / "set")
    assert all((found[number] == drawn).all() for number in edited) and 2 not in found[0]
    assert len(list((desk / "set/JPEGImages/clip").iterdir())) == len(found) == 6
    (desk / "set/Annotations/clip/00019.png").unlink()
    assert label("--count 2") == 0 and mask_iou(masks(desk / "set")[19] > 0, drawn > 0) < 0.5


def test_a_new_clip_of_the_same_name_gets_nothing_of_one_that_failed(desk):
    save_video(desk / "clip.mp4", [0 * frame for frame in film(20, SCALE)])
    assert label(BOTH) == 2
    save_video(desk / "clip.mp4", film(20, SCALE), pixels="yuv444p")
    assert label(BOTH) == 0 and worst(masks(desk / "set")) > 0.85


def test_clips_are_told_apart_by_content_and_not_by_name(desk):
    for index, frame in enumerate(film(5, SCALE, seed=1)):
        save_image(desk / "other" / "clip" / f"frame{index}.png", frame)
    assert label(BOTH) == 0 and label(BOTH, "other/clip") == 0
    (desk / "clip.mp4").rename(desk / "moved.mp4")
    assert label("", "moved.mp4") == 0
    assert sorted(path.name for path in (desk / "set/JPEGImages").iterdir()) == ["clip", "clip-2"]
    assert list(masks(desk / "set", "clip-2")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--point 161,10", "outside the frame: clip.mp4 is 160 pixels wide and 90 high"),
        ("--point -5,10", "outside the frame"),
        ("--box 10,10,50,91", "outside the frame"),
        ("--box 0.1,0.1,0.5,0.9", "not shares"),
        ("--box 10,10,10,50", "no area"),
        ("--box 10,10,50", "not X0,Y0,X1,Y1"),
        ("--point nan,3", "not X,Y"),
        ("--point 9,9 --frame 20", "from 0 to 19"),
        ("--frame 1 --point 9,9 --frame 2 --point 8,8", "one --frame"),
        (f"{BOTH} --exclude 5,5", "Name it with --object"),
        ("--exclude 5,5 --object 1", "only excluded points"),
        ("--point 9,9 --object 0", "from 1 to 16"),
        ("--point 9,9 --count 1", "at least two"),
        ("--point 9,9 --model ./absent", "is no folder"),
        ("--point 9,9 --drop", "only removes"),
        ("--frame 0 --object 1 --drop", "no prompt to drop"),
        ("--point 9,9 --out .", "did not write"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(desk, capsys, words, cause):
    assert label(words) == 2 and cause in capsys.readouterr().err
    assert [path.name for path in desk.iterdir()] == ["clip.mp4"]


def test_an_object_that_is_not_found_is_named_and_forgotten(desk, capsys):
    assert label("--point 45,35 --point 150,5") == 2
    assert "Object 2, at 150,5 on frame 0, is not found in clip." in capsys.readouterr().err
    frames = film(20, SCALE)
    frames[0][:12, 140:] = (255, 0, 0)
    save_video(desk / "flash.mp4", frames, pixels="yuv444p")
    assert label("--point 150,5", "flash.mp4") == 2
    assert "not found in any other frame" in capsys.readouterr().err
    assert label("--point 45,35") == 0 and worst(masks(desk / "set"), [1]) > 0.85


def test_a_model_that_cannot_be_had_gives_one_message(desk):
    (desk / "empty").mkdir()
    script = "import sys; from tstm.cli.main import main; words = sys.argv[1:]\n"
    script += "others = (main([*words, '--model', name]) for name in ('empty', 'models/sam2'))\n"
    script += "sys.exit(main(words) + sum(others))"
    words = ["label", "clip.mp4", "--point", "45,35", "--out", "set", "--device", "cpu"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(desk / "hub")}
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=offline, capture_output=True, text=True
    )
    fetched, read, absent = (line for line in done.stderr.splitlines() if not line[:4].isdecimal())
    assert done.returncode == 6 and fetched.startswith(
        f"Error: The model {MODEL} cannot be fetched"
    )
    assert "empty cannot be read" in read
    assert f"no folder {desk / 'models/sam2'} exists" in absent


def test_without_a_display_the_frame_is_saved_with_a_grid(desk, capsys):
    assert label("--frame 3") == 2
    assert "grid-clip-3.png shows frame 3 with a pixel grid, enlarged 5" in capsys.readouterr().err
    grid = np.array(Image.open(desk / "set/grid-clip-3.png"))
    assert grid.shape == (450, 800, 3)  # five times enlarged, with a line every ten pixels
    assert grid[425, 700].min() > 160 > grid[425, 725].max()
    assert label(BOTH) == 0


def test_what_is_clicked_and_dragged_in_the_window_is_labelled(desk, monkeypatch):
    def ask(frame, title, number):
        marks = window.Marks(figure := Figure(), frame, number)
        figure.draw_without_rendering()
        canvas, to_screen = figure.canvas, figure.axes[0].transData.transform
        for start, end in [((62, 5), (22, 65)), ((5, 5), (5, 5)), (None, None), 2 * [(110, 62)]]:
            if start is None:
                canvas.callbacks.process(
                    key := "key_press_event", KeyEvent(key, canvas, "backspace")
                )
                continue
            for name, at in (
                ("button_press", start),
                ("motion_notify", end),
                ("button_release", end),
            ):
                event = MouseEvent(f"{name}_event", canvas, *to_screen(at), 1)
                canvas.callbacks.process(event.name, event)
        assert marks.spots == [(62, 5, 22, 65), (110, 62)]
        return marks.spots

    monkeypatch.setattr(window, "ask", ask)
    assert tstm.label("clip.mp4", "set", count=3)["found"] == {1: 3, 2: 3}
    assert worst(masks(desk / "set")) > 0.85


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(0, 255), min_size=1, max_size=80), st.integers(2, 40))
def test_chosen_frames_are_distinct_and_span_the_clip(changes, count):
    chosen = spread(np.array(changes), np.random.default_rng(0).random(len(changes)), count)
    assert chosen == sorted(set(chosen)) and len(chosen) == min(count, len(changes))
    assert (chosen[0], chosen[-1]) == (0, len(changes) - 1)


def test_chosen_frames_follow_the_motion_and_avoid_blur():
    chosen = np.array(spread(np.repeat([0.0, 5.0], 200), np.arange(400) % 2, 20))
    assert (chosen >= 200).sum() >= 15 and (chosen[1:] % 2).all()


@wide
def test_the_real_model_answers_as_in_its_own_video_session():
    from transformers import Sam2VideoInferenceSession, Sam2VideoModel

    frames, box = film(13)[::6], (90, 20, 250, 260)
    sam, prompt = Sam(MODEL, torch.device("cpu")), Prompt(object=1, frame=0, box=box)
    ours = list(sam.look(frames[0], [Question(prompt)]))
    for age in (1, 2):
        ours += sam.look(frames[age], [Question(None, ours[0], age, ours[1:])])

    pictures = np.stack([Image.fromarray(f).resize((1024, 1024), Image.BILINEAR) for f in frames])
    video = (pictures / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    session = Sam2VideoInferenceSession(torch.tensor(video).movedim(-1, 1), dtype=torch.float32)
    corners = torch.tensor(box).view(1, 1, 2, 2) * 1024 / torch.tensor([640, 360])
    clicks = {"point_coords": corners, "point_labels": torch.tensor([[[2, 3]]])}
    session.add_point_inputs(session.obj_id_to_idx(1), 0, clicks)
    session.obj_with_new_inputs = [1]
    theirs = Sam2VideoModel.from_pretrained(MODEL).propagate_in_video_iterator(session, 0)
    for found, output in zip(ours, theirs, strict=True):
        assert mask_iou(found.logits.numpy() > 0, output.pred_masks[0, 0].numpy() > 0) > 0.98
        assert (found.logits > 0).any()


@wide
def test_the_real_model_obeys_a_click_that_goes_against_its_memory():
    sam, (frame,) = Sam(MODEL, torch.device("cpu")), film(1)
    (arm,) = sam.look(frame, [Question(Prompt(object=1, frame=0, box=(90, 20, 250, 260)))])
    (mended,) = sam.look(frame, [Question(Prompt(object=1, frame=1, points=[(420, 250)]), arm, 1)])
    assert mended.logits[250 * 256 // 360, 420 * 256 // 640] > 0
