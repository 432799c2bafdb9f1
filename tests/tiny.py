"""The shortest run that has every stage, and what tests compare of two runs."""

import json
import zlib

import numpy as np
import toy

SETTINGS = toy.SMALL | {
    "steps": 24,
    "window": 3,
    "env.episode_steps": 4,
    "labels.episodes": 2,
    "segmenter.teacher.epochs": 2,
    "segmenter.teacher.epoch_batches": 2,
    "segmenter.student.epochs": 2,
    "segmenter.student.epoch_batches": 1,
    "refine.at": 0.5,
    "refine.episodes": 1,
    "view.softness": 8.0,  # so that a barely trained student still lets some picture through
    "networks.hidden": 16,
    "sac.batch": 4,
    "sac.updates_per_step": 0.5,
    "loop.random_steps": 6,
    "loop.envs": 1,
    "loop.round": 3,
    "loop.overlap": True,
}
_TIMINGS = ("seconds", "peak_memory", "threads")


def command(out, *more, task=toy.TASK):
    """The words of `tstm train`. Later flags override earlier ones."""
    flags = [word for name, value in SETTINGS.items() for word in (f"--{name}", value)]
    words = ["train", task, "--recipe", "smoke", "--threads", 1, "--out", out, *flags, *more]
    return [str(word) for word in words]


def numbers(run):
    """Every file of a run folder by name, with all of its content that a seed should decide."""
    found = {}
    for path in sorted(run.rglob("*")):
        name = str(path.relative_to(run))
        if path.suffix == ".safetensors":
            found[name] = zlib.crc32(path.read_bytes())
        elif path.suffix == ".json":
            found[name] = _untimed(path.read_text())
        elif path.suffix == ".jsonl":
            found[name] = [_untimed(line) for line in path.read_text().splitlines()]
        else:
            found[name] = None
    return found


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _untimed(text):
    return {name: value for name, value in json.loads(text).items() if name not in _TIMINGS}


class OnePicture:
    """A source of images that always gives the same one."""

    def __init__(self, picture):
        self.picture = np.asarray(picture, np.uint8)

    def draw(self, rng, count, side):
        return np.broadcast_to(self.picture, (count, side, side, 3)).copy()
