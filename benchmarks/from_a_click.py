"""From one box for each object to an exported segmenter: its cost, its IoU and its speed.

    python benchmarks/from_a_click.py CLIP WORK --box X0,Y0,X1,Y1 ... [--backgrounds VIDEOS]

Everything runs on one core, in CPU time. Steps that WORK holds already are not repeated.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tstm
from tstm.core.types import Clip
from tstm.labels import held_out
from tstm.labels.sources import davis
from tstm.media.backdrops import Backdrops
from tstm.media.frames import open_frames
from tstm.media.masking import Masker

BACKGROUNDS_A_FRAME = 25
THE_END = {"labels.davis.hold_out": "sequences"}
"""Hold out the clip's last fifth, which is harder than the recipe's middle one."""


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def report_iou(segmenter: object, labels: Path, backgrounds: Path | None) -> None:
    """The objects are pasted by SAM 2's masks, and each held-out frame meets other videos."""
    frames = list(davis.held_out(labels, davis.DavisSettings(), 1, 64))
    scenes = {"its own background": frames}
    if backgrounds:
        backdrops = Backdrops(backgrounds, seed=0, hold=1)
        scenes["other backgrounds"] = (
            Clip(backdrops.behind(c.frames[0], c.masks[0])[None], c.masks, parts=c.parts)
            for c in BACKGROUNDS_A_FRAME * frames
        )
    for name, clips in scenes.items():
        scores = held_out.score(segmenter, clips, by_object=True)[0]
        each = list(scores["objects"].values())
        print(f"IoU on {name}: {np.mean(each):.3f}, by object {np.round(each, 3)}")


def student_seconds(segmenter: object, frames: list[np.ndarray]) -> float:
    """From a camera's frame to the objects' numbers at that size."""
    masked = Masker(segmenter).follow(frames)
    return float(np.median([seconds(lambda: next(masked)) for _ in frames]))


def sam_seconds(frames: list[np.ndarray], boxes: list[list[float]]) -> float:
    """For a frame, once its memory is as full as `tstm label` lets it get."""
    import torch

    from tstm.tensors.device import cpu_threads
    from tstm.tools.label.dataset import MODEL
    from tstm.tools.label.prompts import make_prompts
    from tstm.tools.label.sam import Question, Sam
    from tstm.tools.label.track import RECENT

    sam = Sam(MODEL, torch.device("cpu"))
    with cpu_threads(1):
        first = sam.look(frames[0], [Question(p) for p in make_prompts(boxes, (), 0, None)])
        questions = [Question(None, seen, RECENT + 1, RECENT * [seen]) for seen in first]
        return seconds(lambda: list(sam.look(frames[1], questions)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--box", action="append", required=True)
    parser.add_argument("--backgrounds", type=Path, help="such as DMC-GB's video_hard")
    args = parser.parse_args()
    boxes = [[float(number) for number in box.split(",")] for box in args.box]
    labels, run, file = args.work / "labels", args.work / "run", args.work / "segmenter.onnx"
    steps = {
        "Labelling": lambda: tstm.label(args.clip, labels, boxes, device="cpu", threads=1),
        "Training": lambda: tstm.train_segmenter(
            labels, recipe="footage", settings=THE_END, out=run, threads=1
        ),
        "Exporting": lambda: tstm.export(run, file),
    }
    for name, step in steps.items():
        print(f"{name}: {seconds(step):.0f} s", flush=True)

    segmenter = tstm.load_segmenter(file)
    report_iou(segmenter, labels, args.backgrounds)
    frames = [frame for _, frame in itertools.islice(open_frames(args.clip)[0], 200)]
    student, sam = student_seconds(segmenter, frames), sam_seconds(frames, boxes)
    print(f"The export: {1000 * student:.1f} ms a frame, or {1 / student:.0f} frames a second")
    print(f"SAM 2: {sam:.1f} s a frame, or {sam / student:.0f} times as long")


if __name__ == "__main__":
    import cv2

    cv2.setNumThreads(1)
    main()
