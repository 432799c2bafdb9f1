"""Run an exported policy with onnxruntime and numpy alone.

    python robot.py policy.onnx frames.npy     # uint8 [T, H, W, 3], as your camera gives them

On a robot, copy `Controller`, and call it with each frame. A policy with several cameras takes a
list of frames, in the order of `cameras`, and one with a state takes that second. Hold each action
for `action_repeat` control steps, and take the next frame then.
"""

import functools
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


class Controller:
    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        about = self.session.get_modelmeta().custom_metadata_map
        self.length, self.size = int(about["window"]), int(about["size"])
        self.action_repeat = int(about["action_repeat"])
        self.limits = json.loads(about["coverage_limits"])
        self.cameras = json.loads(about.get("cameras", "[]"))
        self.crops = json.loads(about.get("crops", "[[0, 0, 1, 1]]"))
        self.rows = slice(None, None, -1 if json.loads(about["flip"]) else 1)
        self.state_size = sum(i.shape[1] for i in self.session.get_inputs() if i.name == "state")
        self.names = [output.name for output in self.session.get_outputs()]
        self.reset()

    def reset(self) -> None:
        """Call it at the start of each episode."""
        self.window: list[np.ndarray] = []
        caches = [i for i in self.session.get_inputs() if i.name == "cache"]
        self.kept = {i.name: np.zeros((1, i.shape[1]), np.float32) for i in caches}

    def __call__(
        self, frame: np.ndarray | Sequence[np.ndarray], state: np.ndarray | None = None
    ) -> tuple[np.ndarray, str | None]:
        """The action in the environment's units, and "empty" or "full" if a mask is unusual."""
        if (given := 0 if state is None else len(state)) != self.state_size:
            raise ValueError(f"This policy reads {self.state_size} numbers of state, not {given}.")
        if given and not np.isfinite(state).all():
            raise ValueError(f"The state {state} is not finite. Check its sensors.")
        if len(self.crops) > 1:
            if len(frame) != len(self.crops):
                raise ValueError(f"This policy takes a list of frames: {', '.join(self.cameras)}.")
            frame = np.stack([self.fitted(*pair) for pair in zip(frame, self.crops, strict=True)])
        else:
            frame = self.fitted(np.asarray(frame), self.crops[0])
        self.window = [*self.window[1:], frame] if self.window else [frame] * self.length
        inputs = {"frames": np.stack(self.window)[None], **self.kept}
        if self.state_size:
            inputs["state"] = np.asarray(state, np.float32)[None]
        outputs = dict(zip(self.names, self.session.run(None, inputs), strict=True))
        self.kept = {name: outputs[f"next_{name}"] for name in self.kept}
        fault = None
        if self.limits:  # a method without a segmenter has no mask to watch
            (low, high), coverage = self.limits, outputs["coverage"]
            fault = "empty" if (coverage < low).any() else None
            fault = "full" if (coverage > high).any() else fault
        return outputs["action"][0], fault

    def fitted(self, frame: np.ndarray, crop: list[float]) -> np.ndarray:
        """Cropped and scaled as in training."""
        if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
            raise ValueError(f"A frame is uint8 [H, W, 3], not {frame.dtype} {list(frame.shape)}.")
        left, top, right, bottom = np.rint(np.multiply(crop, 2 * frame.shape[1::-1])).astype(int)
        return shrink(frame[self.rows][top:bottom, left:right][self.rows], self.size)


def shrink(frame: np.ndarray, size: int) -> np.ndarray:
    """As in training. If both sides shrink, OpenCV's resize with INTER_AREA is faster."""
    height, width, _ = frame.shape
    if (height, width) == (size, size):
        return frame.copy()  # a camera may reuse its buffer
    rows = shares(height, size) @ frame.reshape(height, -1)
    return np.rint(shares(width, size) @ rows.reshape(size, width, 3)).astype(np.uint8)


@functools.cache
def shares(old: int, new: int) -> np.ndarray:
    """[new, old]: how much of each new pixel lies on each old one."""
    edges, starts = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlap.clip(0) * new / old).astype(np.float32)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for name in sys.argv[1:]:
        if not Path(name).is_file():
            sys.exit(f"Error: there is no file {name}.")
    controller = Controller(sys.argv[1])
    for frame in np.load(sys.argv[2]):
        try:
            action, fault = controller(frame)
        except ValueError as error:
            sys.exit(f"Error: {error}")
        print(*action, *([f"# the mask is {fault}: stop the robot"] if fault else []))
