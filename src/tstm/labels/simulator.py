"""Clips of the training scene, labelled with the environment's own masks if those are wanted."""

from collections.abc import Callable

import numpy as np

from tstm.core.console import progress
from tstm.core.types import Actions, Clip, Frames, slide_window, start_window
from tstm.envs.base import PixelEnv

Behaviour = Callable[[Frames], Actions]
"""From a window [k, H, W, 3] to an action."""


def random_behaviour(actions: int, hold: int, seed: int) -> Behaviour:
    """Uniform actions, each held for `hold` steps."""
    rng = np.random.default_rng(seed)
    waiting: list[Actions] = []

    def act(_: Frames) -> Actions:
        if not waiting:
            waiting.extend(hold * [rng.uniform(-1, 1, actions).astype(np.float32)])
        return waiting.pop()

    return act


def record_clips(
    env: PixelEnv,
    behaviour: Behaviour,
    seed: int,
    *,
    episodes: int,
    steps: int | None,
    window: int,
    with_masks: bool,
) -> list[Clip]:
    """The frames before each action, for `episodes` episodes of at most `steps` steps.

    Episodes that end early are made up for with more of them.
    """
    steps = min(steps or env.episode_steps, env.episode_steps)
    clips: list[Clip] = []
    with progress("frames", episodes * steps, "frames") as bar:
        missing = episodes * steps
        while missing > 0:
            frame, _ = env.reset(seed=seed, options={"episode": len(clips) + 1})
            frames, masks, seen = [], [], start_window(frame, window)
            for _ in range(min(steps, missing)):
                frames.append(frame)
                if with_masks:
                    masks.append(env.mask())
                frame, _, terminated, truncated, _ = env.step(behaviour(seen))
                seen = slide_window(seen, frame)
                bar.update()
                if terminated or truncated:
                    break
            missing -= len(frames)
            clips.append(Clip(np.stack(frames), np.stack(masks) if with_masks else None))
    return clips
