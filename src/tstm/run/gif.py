"""A GIF of a trained policy: the scene, its mask, and what the encoder reads."""

from contextlib import closing
from pathlib import Path

import numpy as np

from tstm.core.types import slide_window, start_window
from tstm.envs.base import PixelEnv
from tstm.media.video import write_gif
from tstm.policy.acting import PixelPolicy
from tstm.report.pictures import captioned

STEPS = 100


def write_preview(path: Path, policy: PixelPolicy, env: PixelEnv, seed: int, scene: str) -> None:
    pictures = []
    with closing(env):
        window = start_window(env.reset(seed=seed)[0], policy.window)
        for _ in range(STEPS):
            views, masks = policy.look(window[None])
            seen = policy.perception.view.picture(views[0, -1]).movedim(0, -1)
            panels = {scene: window[-1]}
            if masks is not None:
                panels["mask"] = np.repeat(masks[0, -1, ..., None].numpy() > 0.5, 3, 2) * np.uint8(
                    255
                )
            pictures.append(captioned(panels | {"policy sees": seen.byte().numpy()}))
            frame, _, terminated, truncated, _ = env.step(policy.actor(views)[0].numpy())
            if terminated or truncated:
                frame, _ = env.reset()
            window = (
                start_window(frame, policy.window)
                if terminated or truncated
                else slide_window(window, frame)
            )
            if truncated and len(pictures) < STEPS // 4:
                break
    write_gif(path, pictures, fps=15)
