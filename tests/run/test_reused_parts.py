"""A segmenter that is taken over brings its parts with it."""

import pytest
import tiny
import toy

import tstm


def test_other_parts_are_refused_only_if_they_are_named(tmp_path):
    options = {"recipe": "smoke", "threads": 1}
    plain = tiny.SETTINGS | {"segmenter.parts": 0}
    source = tstm.train_segmenter(toy.TASK, settings=plain, out=tmp_path / "plain", **options)
    options |= {"segmenter": source, "evaluate": False, "out": tmp_path / "run"}
    with pytest.raises(tstm.UserError, match=r"segmenter\.parts"):
        tstm.train(toy.TASK, settings=plain | {"segmenter.parts": 8}, **options)
    run = tstm.train(toy.TASK, settings=tiny.SETTINGS, **options)
    assert tstm.load_segmenter(run).parts == ()
