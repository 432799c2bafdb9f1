"""tstm mask"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder with a segmenter")
    parser.add_argument("input", type=Path, metavar="INPUT", help="a video or a folder of frames")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PATH",
        help="a folder for PNG masks, or a video's name for the cut-out video",
    )


def run(args: argparse.Namespace) -> None:
    from tstm.workflow.mask_video import mask_video
    from tstm.workflow.policies import load_segmenter

    result = mask_video(load_segmenter(args.run), args.input, args.out)
    print(f"Masked {result['frames']} frame(s) into {args.out}")
