"""Run folders with chosen scores, laid out as `tstm train` leaves them."""

import json

import numpy as np
from PIL import Image

REACH = ("train", "test1", "test2", "test3", "test4", "test5")
DMC = ("train", "color_easy", "color_hard", "video_easy", "video_hard")
TSTM = {"segmentation": True, "inv_weight": 1.0, "consistency_weight": 2.0}
TSTM |= {"inv_lambda": 2.5, "inv_mu": 1.25, "inv_rho": 0.005}


def make_run(
    folder,
    score=10.0,
    *,
    task="reach",
    method="tstm",
    seed=0,
    recipe="quick",
    settings=None,
    notes=None,
    trained=True,
    episodes=20,
    **record,
):
    """`score` is one number for all scenes, a dict by scene, or None for no evaluation."""
    tree = {"method": method, "seed": seed, "steps": 1000, "window": 5, "sac": {"lr": 0.001}}
    tree |= {"labels": {"source": "simulator"}} | ({"tstm": dict(TSTM)} if method == "tstm" else {})
    for name, value in (settings or {}).items():
        branch, _, leaf = name.rpartition(".")
        (tree.setdefault(branch, {}) if branch else tree)[leaf] = value
    about = {"format": 1, "task": task, "method": method, "kind": "policy", "recipe": recipe}
    about |= {"settings": tree, "backgrounds": {"source": "generated"}}
    write(folder / "run.json", about | {"versions": {"tstm": "0.1.0"}} | record)

    if not isinstance(score, dict | None):
        score = dict.fromkeys(REACH if task == "reach" else DMC, score)
    last = (score or {}).get("train", 1)
    noise = np.random.default_rng(seed).normal(1, 0.1, episodes + 1).tolist()
    rows = [
        {"agent_step": i * 1000 // episodes, "return": last * (i / episodes) ** 0.5 * noise[i]}
        for i in range(1, 1 + (episodes if trained else episodes // 2))
    ]
    (folder / "rl").mkdir()
    (folder / "rl/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if method == "tstm":
        write(folder / "mask_check/done.json", {"seconds": 30.0})
        Image.new("RGB", (96, 48), "teal").save(folder / "mask_check/masks.png")
    if trained:
        write(folder / "rl/done.json", {"seconds": 90.0 + 60 * seed, "device": "cpu", "threads": 1})
    if trained and score is not None:
        iou = 0.9 if method == "tstm" else None
        scenes = {
            scene: {"mean": mean, "mask_iou": iou, "notes": (notes or {}).get(scene, [])}
            for scene, mean in score.items()
        }
        write(folder / "evaluation.json", {"format": 1, "episodes": 30, "scenes": scenes})
    return folder


def score_elsewhere(folder, task, scene, mean, notes=(), data=None):
    """What `tstm eval --task` adds to a run of `make_run`."""
    record = json.loads((folder / "run.json").read_text())
    record["settings"]["evaluation"] = {"episodes": 30}
    write(folder / "run.json", record)
    conditions = {"task": task, "source": {}, "data": data or {}}
    score = {"mean": mean, "mask_iou": 0.5, "notes": list(notes), "conditions": conditions}
    about = {"format": 1, "episodes": 30, "seed": record["settings"]["seed"] + 42}
    about |= {"true_masks": False, "scenes": {scene: score}}
    write(folder / f"scores/{scene}-{task}.json", about)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
