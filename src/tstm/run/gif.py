"""A GIF of a trained policy: the scene, its mask, and what the encoder reads."""

from contextlib import closing
from pathlib import Path

import numpy as np

from tstm.core.types import Frames
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver
from tstm.media.video_writer import write_gif
from tstm.policy.acting import PixelPolicy
from tstm.report.pictures import captioned

STEPS = 100


def write_preview(path: Path, policy: PixelPolicy, env: PixelEnv, seed: int, scene: str) -> None:
    pictures: list[Frames] = []
    with closing(Driver(lambda: env, seed, policy.window)) as driver:
        for episode in range(1, STEPS):
            for (stream,) in driver.play([episode], policy.act, STEPS - len(pictures)):
                views, masks = policy.look(stream.window[None])
                rows, newest = [], policy.perception.newest
                for camera, frame in enumerate(env.by_camera(stream.frame)):
                    panels = {scene: frame}
                    if masks is not None:
                        kept = newest(masks[0])[camera, ..., None].numpy() > 0.5
                        panels["mask"] = np.repeat(kept, 3, 2) * np.uint8(255)
                    seen = policy.perception.view.picture(newest(views[0])[camera]).movedim(0, -1)
                    rows.append(captioned(panels | {"policy sees": seen.byte().numpy()}))
                pictures.append(np.vstack(rows))
            if len(pictures) == STEPS or (not stream.terminated and len(pictures) < STEPS // 4):
                break
    write_gif(path, pictures, fps=15)
