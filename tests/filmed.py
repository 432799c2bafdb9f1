"""A clip with two objects to label, and a stand-in for SAM 2 that follows them by colour."""

import cv2
import numpy as np
import torch

from tstm.tools.label.sam import Sighting

ARM, TOWEL = (235, 225, 215), (30, 200, 190)
_COLOURS = np.array([ARM, TOWEL])


def truth(index, scale=1.0):
    """At scale 1, 640x360: object 1 is a bar that leans over, and 2 a block that slides left."""
    parts = np.zeros((360, 640), np.uint8)
    cv2.line(parts, (130, 225), (205 + 2 * index, 55), 1, 64)
    cv2.rectangle(parts, (385 - 2 * index, 213), (497 - 2 * index, 287), 2, -1)
    return cv2.resize(parts, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)


def film(count, scale=1.0, seed=0):
    frames = []
    for index in range(count):
        parts = truth(index, scale)
        patches = np.random.default_rng(seed).integers(20, 110, (5, 8, 3), np.uint8)
        frames.append(cv2.resize(patches, parts.shape[::-1]))
        frames[-1][parts > 0] = _COLOURS[parts[parts > 0] - 1]
    return frames


class ByColour:
    """Finds the object whose colour is at the prompt. It counts its answers in `asked`."""

    asked = 0
    fails_at = None

    def __init__(self, name, device):
        pass

    def look(self, frame, questions):
        for question in questions:
            if ByColour.asked == ByColour.fails_at:
                raise KeyboardInterrupt
            ByColour.asked += 1
            if prompt := question.prompt:
                x, y = np.reshape(prompt.box or prompt.points[0], (-1, 2)).mean(0).astype(int)
                colour = frame[y, x].astype(np.float32)
            else:
                colour = question.anchor.pointer.numpy()
            small = cv2.resize(frame, (256, 256))
            found = (np.abs(small - colour).max(-1) < 45) & (small.max(-1) > 140)
            logits = torch.tensor(2.0 * found - 1).half()
            yield Sighting(logits, torch.zeros(1), torch.tensor(colour))


def use_stand_in(monkeypatch):
    monkeypatch.setattr("tstm.tools.label.sam.Sam", ByColour)
    monkeypatch.setattr(ByColour, "asked", 0)
    monkeypatch.setattr(ByColour, "fails_at", None)
