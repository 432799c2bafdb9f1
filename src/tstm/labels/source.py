"""What a label source is, and the recorder that gives it frames of the task."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tstm.core import settings as base
from tstm.core.console import log, progress
from tstm.core.seeds import derive_seed
from tstm.core.types import Actions, Clip, Frames, Parts
from tstm.envs.base import PixelEnv
from tstm.envs.demos import Demonstration
from tstm.envs.driver import Driver


@dataclass(frozen=True)
class Recorder:
    """Plays the training scene."""

    task: str
    make_env: Callable[[], PixelEnv]
    seed: int
    """With the `purpose` of a recording, it decides the episodes and the random actions."""
    window: int
    hold: int
    """Agent steps for which each random action is held."""
    cameras: int = 1
    demos: Callable[[], list[Demonstration]] = list

    def record(
        self,
        purpose: str,
        episodes: int,
        steps: int | None,
        *,
        true_masks: bool,
        act: Callable[..., Actions] | None = None,
        latest_start: int = 0,
    ) -> list[Clip]:
        """The frames before each action, for `episodes` episodes of at most `steps` steps.

        Episodes that end early are made up for with more of them. Without `act`, actions are
        random. With `true_masks`, clips have the environment's masks, if it has any. Each episode
        gives one clip for each camera, in turn. It starts at any step up to `latest_start`, or
        earlier if the episode ends too soon for that.
        """
        env, clips = self.make_env(), list[Clip]()
        steps = min(steps or env.episode_steps, env.episode_steps)
        act = act or self._at_random(len(env.action_low), purpose)
        driver = Driver(lambda: env, derive_seed(self.seed, purpose, "episodes"), self.window)
        starts = np.random.default_rng(derive_seed(self.seed, purpose, "starts"))
        with closing(driver), progress("frames", missing := episodes * steps, "frames") as bar:
            while missing > 0:
                length, start = min(steps, missing), int(starts.integers(latest_start + 1))
                frames, parts = deque[Frames](maxlen=length), deque[Parts](maxlen=length)
                for (stream,) in driver.play([len(clips) // env.cameras + 1], act, start + length):
                    frames.append(stream.frame.copy())
                    parts += [env.parts()] if true_masks and env.has_masks else []
                    bar.update(int(stream.age < length))
                missing -= len(frames)
                clips += clips_by_camera(np.array(frames), np.array(parts) if parts else None)
        return clips

    def demonstrated(self, episodes: int, *, true_masks: bool) -> list[Clip]:
        """As `record`, from the first demonstrations. They show poses that chance never reaches."""
        demos = self.demos()
        usable = [demo for demo in demos if demo.parts is not None or not true_masks]
        if len(usable) < len(demos):
            log.warning(
                "%d of %d demonstrations have no masks, and do not repeat from their seeds, so the "
                'segmenter cannot learn from them. Record info["mask"], or pass --labels motion.',
                len(demos) - len(usable),
                len(demos),
            )
        found = (
            clips_by_camera(d.frames, d.parts if true_masks else None) for d in usable[:episodes]
        )
        return [clip for clips in found for clip in clips]

    def _at_random(self, actions: int, purpose: str) -> Callable[..., Actions]:
        rng = np.random.default_rng(derive_seed(self.seed, purpose, "actions"))
        waiting: list[Actions] = []

        def act(*_: object) -> Actions:
            if not waiting:
                waiting.extend(self.hold * [rng.uniform(-1, 1, (1, actions)).astype(np.float32)])
            return waiting.pop()

        return act


def clips_by_camera(frames: Frames, parts: Parts | None) -> list[Clip]:
    """One episode's frames [T, *camera_axis, H, W, 3] and part numbers."""
    if frames.ndim == 4:
        return [Clip(frames, None if parts is None else parts > 0, parts=parts)]
    return [
        clips_by_camera(frames[:, i], None if parts is None else parts[:, i])[0]
        for i in range(frames.shape[1])
    ]


class LabelSource:
    """A source that labels the task's frames needs only `label`."""

    Settings: ClassVar[type[base.Settings]] = base.Settings
    """Its fields are the flags --labels.NAME.FIELD."""
    true_masks: ClassVar[bool] = False
    """Whether the clips that it is given hold the environment's own masks."""
    of_the_task: ClassVar[bool] = True
    """Off: it brings frames of its own, so RL's frames cannot refine the segmenter."""

    def __init__(self, labels: Any, settings: Any) -> None:
        """The run's `labels.*` settings, and among them its own."""
        self.labels, self.settings = labels, settings

    def check(self, recorder: Recorder | None) -> None:
        """Refuse what cannot work, before anything is written. Footage has no recorder."""

    def clips(self, recorder: Recorder | None, size: int, window: int) -> list[Clip]:
        """The first labelled clips, with frames `size` pixels wide."""
        assert recorder is not None
        lengths = self.labels.episodes, self.labels.episode_steps
        clips = recorder.record("labels", *lengths, true_masks=self.true_masks)
        clips += recorder.demonstrated(self.labels.episodes, true_masks=self.true_masks)
        return self.label_cameras(clips, recorder.cameras)

    def label_cameras(self, clips: list[Clip], cameras: int) -> list[Clip]:
        """`label` for a recorder's clips. It sees one camera's at a time, and so one scene."""
        labelled = list(clips)
        for camera in range(cameras):
            labelled[camera::cameras] = self.label(clips[camera::cameras])
        return labelled

    def label(self, clips: list[Clip]) -> list[Clip]:
        """The clips with their masks. At refinement it gets the old clips with the new ones."""
        return clips
