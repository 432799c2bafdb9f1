"""How often an export's guard fires: on a failed camera, and while the policy plays test scenes.

python benchmarks/guard.py policy.onnx [--episodes 3] [--data DIR]
"""

import argparse
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from tstm.core.seeds import evaluation_seed
from tstm.deploy.policy import ExportedPolicy
from tstm.envs.base import EnvSettings
from tstm.envs.data import data_folder
from tstm.envs.driver import Driver
from tstm.envs.tasks import find_task
from tstm.media.video_reader import read_video

APART, VIDEOS = 20, "**/video_hard/*.mp4"


def fires(policy: ExportedPolicy, windows: np.ndarray) -> list[bool]:
    (low, high), width = policy.about.coverage_limits, policy.about.state_size
    state = np.zeros((len(windows), width), np.float32) if width else None
    coverage = policy.run_upright(windows, state)["coverage"]
    return list((coverage < low) | (coverage > high))


def failed_cameras(policy: ExportedPolicy, data: Path) -> dict[str, np.ndarray]:
    """Windows by kind. Each video gives up to five, `APART` frames apart."""
    length, size, videos = policy.window, policy.size, []
    for path in sorted(data.glob(VIDEOS)):
        frames = islice(read_video(path), 4 * APART + length)
        small = [cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA) for frame in frames]
        videos += [small[at : at + length] for at in range(0, len(small) - length + 1, APART)]
    shape = length, size, size, 3
    return {
        "black": np.zeros((1, *shape), np.uint8),
        "white": np.full((1, *shape), 255, np.uint8),
        "noise": np.random.default_rng(0).integers(256, size=(50, *shape), dtype=np.uint8),
        "video with no agent": np.array(videos),
    }


def in_scene(policy: ExportedPolicy, scene: str, episodes: int, data: Path) -> list[bool]:
    task, settings, fired = find_task(policy.about.task), EnvSettings(**policy.about.env), []
    make, seed = partial(task.make, scene, settings, data=data), policy.about.training_seed
    with closing(Driver(make, evaluation_seed(seed), policy.window)) as driver:
        for running in driver.play(range(1, episodes + 1), policy.act):
            fired += fires(policy, np.stack([stream.window for stream in running]))
    return fired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--scenes", nargs="*", default=["video_hard", "camera", "light"])
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    policy, data = ExportedPolicy(args.export), data_folder(args.data)
    if policy.about.coverage_limits is None or len(policy.about.cameras) > 1:
        parser.error("give the export of a policy with a segmenter and one camera")
    if not any(data.glob(VIDEOS)):
        parser.error(f"{data} has no videos: run `tstm data get dmcgb`")
    print("Limits:", policy.about.coverage_limits)
    for kind, windows in failed_cameras(policy, data).items():
        print(f"{kind}: {np.mean(fires(policy, windows)):.1%}", flush=True)
    for scene in args.scenes:
        print(f"{scene}: {np.mean(in_scene(policy, scene, args.episodes, data)):.1%}", flush=True)


if __name__ == "__main__":
    main()
