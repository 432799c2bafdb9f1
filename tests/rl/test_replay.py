"""The replay against a plain list of everything that was ever added."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tstm.rl.replay import Replay, row_bytes
from tstm.tensors.randomness import CPU, Randomness

LAYOUT = {
    "age": ((), np.dtype(np.int32)),
    "action": ((1,), np.dtype(np.float32)),
    "reward": ((), np.dtype(np.float32)),
    "terminated": ((), np.dtype(bool)),
    "frames": ((3, 4, 4), np.dtype(np.uint8)),
}
EPISODES = st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=12)
quickly = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def plain(size, stack, *more, layout=LAYOUT):
    """A replay whose views are its stored frames."""
    feed = SimpleNamespace(layout={"frames": layout["frames"]}, depth=stack, views=Replay.windows)
    feed.perception = SimpleNamespace(state_size=0)
    return Replay(feed, 1, size, *more)


def history(episodes):
    """One dict a row. A frame shows its row's number, and `first` and `last` bound its episode."""
    rows = []
    for steps, terminates in episodes:
        first = len(rows)
        for age in range(steps + 1):
            number = first + age
            row = {"age": age, "first": first, "last": first + steps}
            row |= {"action": [number / 256], "reward": np.sin(number) if age else 0.0}
            row |= {"terminated": terminates and age == steps, "frames": np.full((3, 4, 4), number)}
            rows.append(row)
    return rows


def add(replay, rows, at_once):
    for start in range(0, len(rows), at_once):
        part = rows[start : start + at_once]
        replay.add({n: np.array([row[n] for row in part], t) for n, (_, t) in LAYOUT.items()})


def shown(frames):
    return frames[..., 0, 0, 0].int().tolist()


@quickly
@given(EPISODES, st.integers(20, 60), st.integers(1, 5), st.integers(1, 4), st.integers(1, 30))
def test_samples_match_the_history(episodes, size, stack, n_step, at_once):
    rows = history(episodes)
    if rows[-1]["age"] > 1:  # the last episode is still running
        rows.pop()
    replay = plain(size, stack, CPU)
    add(replay, rows, at_once)
    batch = replay.sample(24, Randomness(0), n_step, 0.9)

    def window(end):
        return [max(end - back, rows[end]["first"]) for back in reversed(range(stack))]

    for i, seen in enumerate(shown(batch.views)):
        start = seen[-1]
        end = min(start + n_step, rows[start]["last"], len(rows) - 1)
        assert end > start
        assert seen == window(start)
        assert shown(batch.next_views)[i] == window(end)
        assert batch.action[i].tolist() == rows[start + 1]["action"]
        rewards = [row["reward"] for row in rows[start + 1 : end + 1]]
        total = sum(0.9**t * reward for t, reward in enumerate(rewards))
        assert batch.reward[i].item() == pytest.approx(total, abs=1e-5)
        bootstrap = 0 if rows[end]["terminated"] else 0.9 ** (end - start)
        assert batch.discount[i].item() == pytest.approx(bootstrap)


def test_every_kept_transition_is_drawn_equally_often():
    rows = history([(4, False), (1, True), (9, False), (3, True), (6, False)])
    replay = plain(20, 3, CPU)
    add(replay, rows, 7)
    starts = np.array(shown(replay.sample(15_000, Randomness(0)).views))[:, -1]
    # Rows 8 to 27 are left. A window reaches two rows back, and 16, 20 and 27 end episodes.
    kept = [row for row in range(10, 27) if row not in (16, 20)]
    found, counts = np.unique(starts, return_counts=True)
    assert found.tolist() == kept
    assert counts == pytest.approx(1000, rel=0.12)


@settings(quickly, max_examples=15)
@given(EPISODES, st.integers(20, 60), st.integers(5, 70))
def test_saving_in_instalments_restores_the_same_samples(tmp_path_factory, episodes, size, gap):
    rows, folder = history(episodes), tmp_path_factory.mktemp("replay")
    whole, resumed = plain(size, 3, CPU), plain(size, 3, CPU)
    add(whole, rows, 4)
    for start in range(0, len(rows), gap):
        add(resumed, rows[start : start + gap], 4)
        state = resumed.save(folder)
        resumed.prune(folder)
        resumed = plain(size, 3, CPU)
        resumed.load(folder, state, "")
    ours, theirs = (replay.sample(50, Randomness(1), 3, 0.9) for replay in (whole, resumed))
    for part in ("views", "next_views", "actions", "reward", "discount"):
        assert torch.equal(getattr(ours, part), getattr(theirs, part))
    assert resumed.largest_reward == whole.largest_reward


def test_a_snapshot_writes_the_new_frames_only_and_the_folder_stops_growing(tmp_path):
    frame = 3 * 84 * 84
    layout = LAYOUT | {"frames": ((3, 84, 84), np.dtype(np.uint8))}
    replay, seen = plain(100, 5, CPU, layout=layout), set()
    assert sum(field.nbytes for field in replay.fields.values()) < 100 * frame * 1.01
    for _ in range(15):
        replay.add({name: np.ones((10, *shape), t) for name, (shape, t) in layout.items()})
        replay.save(tmp_path)
        replay.prune(tmp_path)
        files = {(p.name, p.stat().st_mtime_ns, p.stat().st_size) for p in tmp_path.iterdir()}
        assert sum(size for *_, size in files - seen) == pytest.approx(10 * frame, rel=0.02)
        assert sum(size for *_, size in files) < 112 * frame
        seen = files


@quickly
@given(EPISODES, st.integers(1, 30), st.booleans())
def test_episodes_that_end_early_cost_no_step(tmp_path_factory, episodes, at_once, on_disk):
    rows, folder = history(episodes), tmp_path_factory.mktemp("replay")
    steps = len(rows) - len(episodes)
    replay, resumed = (
        plain(steps + 1, 2, CPU, folder if on_disk else None, steps) for _ in range(2)
    )
    add(replay, rows, at_once)
    resumed.load(folder / "saved", replay.save(folder / "saved"), "")
    starts = [number for number, row in enumerate(rows) if number != row["last"]]
    for each in (replay, resumed):
        assert each.newest(steps).tolist() == starts
        assert shown(each.windows(np.array(starts))[:, -1]) == starts


@quickly
@given(EPISODES, st.integers(8, 60))
def test_its_newest_rows_go_on_in_a_larger_ring(tmp_path_factory, episodes, kept):
    rows, folder = history([(9, False), *episodes, (2, False)]), tmp_path_factory.mktemp("replay")
    replay, longer = plain(40, 3, CPU), plain(300, 3, CPU)
    add(replay, rows[:-3], 5)
    replay.keep_newest(kept * row_bytes(LAYOUT))
    longer.load(folder, replay.save(folder), "")
    add(longer, rows[-3:], 3)
    first = max(len(rows) - 3 - min(kept, 40), 0)
    starts = [n for n in range(first and first + 2, len(rows)) if n != rows[n]["last"]]
    windows = [[max(n - back, rows[n]["first"]) for back in (2, 1, 0)] for n in starts]
    assert shown(longer.windows(longer.newest(1000))) == windows
