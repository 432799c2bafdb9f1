"""CPU time of an export, and of one action of the exported policy, on one core.

    python benchmarks/export_speed.py [RUN ...]

With no run it times untrained policies of the recipe `quick`, with plain masks: parts cost more.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tstm.core.runs import RunFolder
from tstm.deploy.policy import ExportedPolicy
from tstm.exporting.write import write_export
from tstm.media.leaves import DeadLeaves
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.guard import UNMEASURED
from tstm.run.job import EnvFacts
from tstm.run.policy_file import Trained, build_learner, load_trained
from tstm.segment.store import build_segmenter

ACTIONS = {"reach": 2, "cartpole_swingup": 1, "walker_walk": 6}
STEPS, WARM_UP = 1000, 20


def untrained(task: str) -> Trained:
    recipe = resolve_recipe(task, "quick", {})
    facts = EnvFacts([-1.0] * ACTIONS[task], [1.0] * ACTIONS[task], 1, 100, True)
    segmenter = build_segmenter(recipe.segmenter.student, recipe.window, recipe.env.size)
    policy = build_learner(recipe, facts, segmenter, DeadLeaves())[0].policy
    return Trained(task, recipe, facts, policy.eval().requires_grad_(False), UNMEASURED)


def milliseconds(policy: ExportedPolicy) -> np.ndarray:
    """Each step of one long episode."""
    shape = (1, WARM_UP + STEPS + policy.window, policy.size, policy.size, 3)
    frames, times = np.random.default_rng(0).integers(0, 256, shape, np.uint8), []
    for step in range(WARM_UP + STEPS):
        started = time.process_time()
        policy.run(frames[:, step : step + policy.window])
        times.append(1000 * (time.process_time() - started))
    return np.array(times[WARM_UP:])


def main(runs: list[str]) -> None:
    policies = [load_trained(RunFolder(Path(run))) for run in runs] or map(untrained, ACTIONS)
    print(
        f"{'task':<20}{'cache':<7}{'export s':>8}{'MB':>5}{'least ms':>10}{'median':>8}{'99%':>8}"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.onnx")
        for trained in policies:
            for cache in (True, False):
                started = time.process_time()
                size = write_export(trained, path, cache)["bytes"] / 1e6
                took = time.process_time() - started
                least, median, worst = np.quantile(
                    milliseconds(ExportedPolicy(path)), [0, 0.5, 0.99]
                )
                name = f"{trained.task:<20}{'on' if cache else 'off':<7}"
                print(f"{name}{took:8.1f}{size:5.1f}{least:10.2f}{median:8.2f}{worst:8.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
