"""Show that a change alters no number: short runs of both pipelines and every method.

    python benchmarks/same_numbers.py before.json       # on the old code: records checksums
    python benchmarks/same_numbers.py before.json       # on the new code: compares with them

Processors round differently, so make both on one machine. Further words choose runs by name.
"""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ |= {"LP_NUM_THREADS": "0", "TQDM_DISABLE": "1"}

import safetensors.numpy

import tstm

METHODS = ["tstm", "sac", "soda", "svea", "sgqn", "madi", "madi_gt", "simgrl", "ppo", "tstm_ppo"]
TINY = {"epochs": 1, "epoch_batches": 2, "batch": 2}
PAPER = {
    "steps": 10,
    "env": {"size": 64, "episode_steps": 4},
    "labels.episodes": 2,
    "segmenter": {"teacher": TINY, "student": TINY, "validation_windows": 1},
    "networks.hidden": 64,
    "loop.random_steps": 4,
    "evaluation.episodes": 1,
}
QUICK = {"segmenter.teacher.epoch_batches": 25, "evaluation.episodes": 2}


def runs() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for method in METHODS:
        yield f"quick {method}", "cartpole_swingup", {"method": method, "settings": QUICK}
        own = {method: {"rollout": 4, "batch": 4}} if "ppo" in method else {"sac.batch": 2}
        own |= {"soda.batch": 2} if method == "soda" else {}
        options = {"recipe": "paper", "method": method, "settings": PAPER | own}
        yield f"paper {method}", "cartpole_swingup", options
    yield "code tstm", "reach", {"recipe": "code", "settings": PAPER | {"sac.batch": 2}}
    yield "quick reach", "reach", {"threads": 2, "settings": QUICK}
    yield (
        "quick walker",
        "walker_walk",
        {"settings": QUICK | {"replay.capacity": 100, "steps": 130}},
    )
    yield "quick motion", "Pendulum-v1", {"settings": QUICK}
    yield "quick flow", "finger_spin", {"settings": QUICK | {"labels": "flow"}}
    yield "quick gymnasium", "InvertedPendulum-v5", {"settings": QUICK | {"steps": 30}}
    yield "quick no_seg", "reach", {"settings": {"tstm.segmentation": False}}


def checksums(run: tstm.Run) -> dict[str, str]:
    found: dict[str, Any] = {}
    for path in sorted(run.path.rglob("*.safetensors")):
        if path.relative_to(run.path).parts[0] == "rl":  # kept for going on, in any layout
            continue
        tensors = safetensors.numpy.load_file(path)
        found[str(path.relative_to(run.path))] = sorted(t.tobytes() for t in tensors.values())
    for path in sorted(run.path.rglob("metrics.jsonl")):
        rows = map(json.loads, path.read_text().splitlines())
        found[str(path.relative_to(run.path))] = [
            sorted((r | {"seconds": 0}).items()) for r in rows
        ]
    scenes = (run.scores or {})["scenes"]
    found["scores"] = {name: (s["returns"], s["mask_iou"]) for name, s in scenes.items()}
    return {k: hashlib.sha256(repr(v).encode()).hexdigest()[:12] for k, v in found.items()}


def main(file: Path, words: list[str]) -> int:
    recorded, differing = json.loads(file.read_text()) if file.exists() else {}, 0
    for name, task, options in runs():
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            options = {"recipe": "smoke", "threads": 1, "device": "cpu"} | options
            found = checksums(tstm.train(task, out=Path(folder, "run"), data=folder, **options))
        state = "the same" if name in recorded else "recorded"
        before = recorded.setdefault(name, found)
        changed = [part for part in before | found if before.get(part) != found.get(part)]
        print(f"{name}: {'DIFFERS in ' + ', '.join(changed) if changed else state}", flush=True)
        differing += bool(changed)
        file.write_text(json.dumps(recorded, indent=1))
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
