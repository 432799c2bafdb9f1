"""What refining the segmenter changes in a run."""

import numpy as np
import tiny
import torch
import toy

import tstm
from tstm.rl.replay import Replay
from tstm.segment.store import read_segmenter


def test_the_policy_ends_with_the_refined_student(toy_run):
    used = tstm.load_policy(toy_run).perception.segmenter
    for stage, expected in (("student", False), ("refine_student", True)):
        stored = read_segmenter(toy_run / stage / "weights.safetensors")
        assert all(map(torch.equal, stored.parameters(), used.parameters())) == expected


def test_the_last_updates_see_the_first_students_views_unless_they_retire(tmp_path, monkeypatch):
    drawn, transitions = [], Replay.transitions

    def note(replay, rows, *more):
        drawn.append(rows)
        return transitions(replay, rows, *more)

    monkeypatch.setattr(Replay, "transitions", note)
    for retire in (False, True):
        settings = tiny.SETTINGS | {"refine.at": 0.3, "refine.retire": retire, "sac.batch": 32}
        options = {"recipe": "smoke", "threads": 1, "evaluate": False}
        tstm.train(toy.TASK, settings=settings, out=tmp_path / str(retire), **options)
        # The pause comes after two episodes of five frames.
        assert (np.min(drawn[-2:]) >= 10) == retire
