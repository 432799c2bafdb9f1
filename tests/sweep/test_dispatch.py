"""When a command is tried again, with a scripted stand-in for the workers."""

import os
from types import SimpleNamespace

import pytest

from tstm.sweep.dispatch import dispatch
from tstm.sweep.plan import Command
from tstm.sweep.task import Outcome, Place

PREEMPTED = Outcome("Ended by signal 15.", interrupted=True)


class Ended:
    def __init__(self, outcome):
        self.done, self.result, self.release = lambda: True, lambda: outcome, lambda: None


def endings(out, names, attempt, objection=lambda: None, after=None, earlier=()):
    def submit(function, place, name, words, scenes, **options):
        return Ended(attempt(name))

    client = SimpleNamespace(status="running", submit=submit)
    pool = SimpleNamespace(client=client, device="cpu", slots=lambda: (1, {}), want=lambda _: None)
    commands = [Command(name, [], after) for name in names]
    return list(dispatch(commands, pool, Place(out, out, 1), {}, objection, dict(earlier)))


@pytest.mark.parametrize(("saves", "tries", "failure"), [(0, 3, PREEMPTED.failure), (20, 21, None)])
def test_an_interrupted_run_goes_on_while_it_gets_further(tmp_path, saves, tries, failure):
    snapshot, made = tmp_path / "a/rl/snapshot.safetensors", []
    snapshot.parent.mkdir(parents=True)

    def attempt(name):
        made.append(name)
        if len(made) <= saves:
            snapshot.touch()
            os.utime(snapshot, (len(made), len(made)))
        return PREEMPTED if len(made) <= 20 else Outcome()

    assert endings(tmp_path, ["a"], attempt) == [("a", failure)]
    assert len(made) == tries


def test_nothing_starts_after_an_objection(tmp_path):
    made = []

    def attempt(name):
        made.append(name)
        return Outcome()

    found = endings(tmp_path, "abc", attempt, lambda: "Edited." if made else None)
    assert (found, made) == ([("a", None), ("b", "Edited."), ("c", "Edited.")], ["a"])


@pytest.mark.parametrize(("ended", "failure"), [(None, None), ("No.", "Its segmenter failed: No.")])
def test_a_run_follows_a_segmenter_that_another_pool_trained(tmp_path, ended, failure):
    found = endings(tmp_path, "a", lambda _: Outcome(), after="s", earlier={"s": ended})
    assert found == [("a", failure)]
