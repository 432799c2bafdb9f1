"""What refining the segmenter changes in a run."""

import torch

import tstm
from tstm.segment.store import read_segmenter


def test_the_policy_ends_with_the_refined_student(toy_run):
    used = tstm.load_policy(toy_run).perception.segmenter
    for stage, expected in (("student", False), ("refine_student", True)):
        stored = read_segmenter(toy_run / stage / "weights.safetensors")
        assert all(map(torch.equal, stored.parameters(), used.parameters())) == expected
