import numpy as np
import pytest
from footage import cut, disc, save_image, save_sequence
from PIL import Image

from tstm.core.errors import UserError
from tstm.labels.sources.davis import DavisSettings, check, describe, load

AREA = int(disc(0, 64, 48).sum())


def clips_of(folder, size=32, window=5, **settings):
    return load(folder, DavisSettings(**settings), size, window)


def write_lists(folder, encoding="utf-8", **lists):
    folder.mkdir(parents=True)
    for split, text in lists.items():
        (folder / f"{split}.txt").write_bytes(text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_palette_set_with_split_lists(tmp_path, encoding):
    root = tmp_path / "DAVIS"
    for name, count in (("one", 5), ("two", 6), ("unlisted", 5)):
        save_sequence(root, name, count, "480p")
    write_lists(root / "ImageSets" / "2016", train="one\n", val="two\n")
    write_lists(root / "ImageSets" / "2017", encoding, train="two\r\n\r\n", val="one")
    one = describe(tmp_path)["sequences"]["one"]
    assert one["foreground_pixels"] == [AREA] * 5 and one["void_pixels"] == [40] * 5
    clips = clips_of(root)
    assert [clip.held_out for clip in clips] == [True, False, False]
    assert all(clip.frames.shape == (5, 32, 32, 3) for clip in clips)
    assert clips[0].void.any() and not (clips[0].void & clips[0].masks).any()


def test_grey_set_with_lists_of_paths(tmp_path):
    for name in ("a", "b"):
        save_sequence(tmp_path, name, 5, "480p", palette=False)
        save_sequence(tmp_path, name, 2, "1080p", palette=False)
    line = "/JPEGImages/480p/{0}/00000.jpg /Annotations/480p/{0}/00000.png \n"
    write_lists(tmp_path / "ImageSets" / "480p", train=line.format("b"), val=line.format("a"))
    assert describe(tmp_path)["sequences"]["a"]["foreground_pixels"] == [AREA] * 5
    assert [(c.held_out, c.void.any()) for c in clips_of(tmp_path)] == [(True, 0), (False, 0)]


def test_one_crop_a_window_keeps_the_motion(tmp_path):
    save_sequence(tmp_path, "a", 5, palette=False), save_sequence(tmp_path, "b", 3, palette=False)
    clip, short = clips_of(tmp_path, size=70)
    columns = np.nonzero(clip.masks.any((0, 1)))[0]
    extent = np.any([disc(i, 64, 48) for i in range(5)], axis=0).any(0).sum()
    scale = 70 / (1.3 * extent)
    assert len(columns) == pytest.approx(70 / 1.3, abs=2)
    assert columns.mean() == pytest.approx(35, abs=2)
    centres = [np.nonzero(mask)[1].mean() for mask in clip.masks]
    assert np.diff(centres) == pytest.approx([3 * scale] * 4, rel=0.1)
    assert ((clip.frames[..., 1] > 140) == clip.masks).mean() > 0.98
    assert len(short.frames) == 3 and short.held_out and not clip.held_out


def test_missing_mask_is_void_and_shifts_nothing(tmp_path, caplog):
    save_sequence(tmp_path, "one", 8, palette=False)
    (tmp_path / "Annotations" / "one" / "00002.png").unlink()
    (tmp_path / "JPEGImages" / ".DS_Store").touch()
    counts = describe(tmp_path)["sequences"]["one"]["foreground_pixels"]
    assert counts == [AREA, AREA, None, *[AREA] * 5]
    assert len(caplog.messages) == 1 and "00002" in caplog.text
    clips = clips_of(tmp_path)
    assert clips[0].void.all((1, 2)).tolist() == [False, False, True, False, False]
    assert all(((c.frames[..., 1] > 140) == c.masks)[~c.void].mean() > 0.97 for c in clips)
    assert [clip.held_out for clip in clips] == [False, False, False, True]


def test_large_set_is_thinned_to_the_memory_given(tmp_path, caplog):
    save_sequence(tmp_path, "a", 12), save_sequence(tmp_path, "b", 12)
    clips = clips_of(tmp_path, size=84, max_megabytes=1)
    assert 0.8e6 < sum(c.frames.nbytes + c.masks.nbytes + c.void.nbytes for c in clips) <= 1e6
    assert {clip.held_out for clip in clips} == {False, True} and "of the 16" in caplog.text


@pytest.mark.parametrize("read", [describe, clips_of])
def test_faulty_sets_are_refused(tmp_path, read):
    with pytest.raises(UserError, match=r"not in DAVIS layout.*JPEGImages"):
        read(tmp_path)
    save_sequence(tmp_path, "one", 6)
    cut(tmp_path / "JPEGImages" / "one" / "00004.jpg", 0.9)
    with pytest.raises(UserError, match=r"00004\.jpg is damaged"):
        read(tmp_path)
    save_image(tmp_path / "Annotations" / "one" / "00003.png", np.zeros((40, 40), np.uint8))
    with pytest.raises(UserError, match=r"00003\.png is 40x40.*64x48"):
        read(tmp_path)


def rewrite_masks(folder, change):
    for path in folder.rglob("*.png"):
        save_image(path, change(np.array(Image.open(path))))


@pytest.mark.parametrize("read", [check, describe])
@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("", np.zeros_like, "Every mask .* is empty"),
        ("", np.invert, "nearly full"),
        ("", np.flipud, "upside down"),
        ("b", np.invert, "sequence b .* inverted"),
        ("b", np.fliplr, "sequence b .* mirrored"),
    ],
)
def test_sets_that_cannot_teach_are_refused(tmp_path, read, part, change, cause):
    for name in "abc":
        save_sequence(tmp_path, name, 5, palette=False)
    rewrite_masks(tmp_path / "Annotations" / part, change)
    with pytest.raises(UserError, match=cause):
        read(tmp_path)


def test_one_speck_in_one_frame_is_not_an_empty_set(tmp_path):
    rewrite_masks(save_sequence(tmp_path, "a", 20, palette=False), np.zeros_like)
    save_image(tmp_path / "Annotations/a/00001.png", np.pad(np.uint8([[255]]), ((0, 47), (0, 63))))
    assert sum(describe(tmp_path)["sequences"]["a"]["foreground_pixels"]) == 1


def test_numbers_are_parts_only_if_every_sequence_has_the_same(tmp_path):
    for name in ("one", "two"):
        save_sequence(tmp_path, name, 5)
    for clip in clips_of(tmp_path):
        assert set(np.unique(clip.parts)) == {0, 1, 2} and ((clip.parts > 0) == clip.masks).all()
    save_sequence(tmp_path, "unrelated", 5, palette=False)
    assert [clip.parts for clip in clips_of(tmp_path)] == 3 * [None]


def test_the_middle_of_each_sequence_can_be_held_out(tmp_path):
    for name, count in (("long", 10), ("short", 2), ("third", 3)):
        save_sequence(tmp_path, name, count)
    held = [clip.held_out for clip in clips_of(tmp_path, window=1, hold_out="middles")]
    assert np.flatnonzero(held).tolist() == [4, 5, 13] and len(held) == 15
