"""The environment's own masks."""

from tstm.core.console import muted
from tstm.core.errors import UserError
from tstm.labels.source import LabelSource, Recorder
from tstm.labels.trial import refuse_unusable


class Source(LabelSource):
    true_masks = True

    def check(self, recorder: Recorder | None) -> None:
        assert recorder is not None
        with muted():
            clips = recorder.record("trial", 4, 10, true_masks=True)
        if clips[0].masks is None:
            fix = 'Have it return info["mask"], or pass --labels motion.'
            raise UserError(f"{recorder.task} gives no masks. {fix}")
        fix = 'Have info["mask"] mark the agent and its goals alone, or pass --labels motion.'
        refuse_unusable(clips, recorder.task, fix)
        for camera in range(recorder.cameras) if recorder.cameras > 1 else ():
            own = clips[camera :: recorder.cameras]
            if any(c.masks is not None and c.masks.any() for c in own):  # it may see nothing yet
                refuse_unusable(own, f"camera {camera + 1} of {recorder.task}", fix)
