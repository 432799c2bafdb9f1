"""tstm mask"""

import argparse
from pathlib import Path

from tstm.cli.output import tell


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or an exported .onnx file")
    parser.add_argument("input", type=Path, metavar="INPUT", help="a video or a folder of frames")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PATH",
        help="a folder for PNG masks, or a video's name for the cut-out video",
    )
    parser.add_argument(
        "--threads", type=int, metavar="N", help="cores to use; default: all, up to 16"
    )


def run(args: argparse.Namespace) -> None:
    from tstm.core.resources import count_threads
    from tstm.run.policy_file import load_segmenter
    from tstm.tensors.device import cpu_threads
    from tstm.tools.mask_video import mask_video

    with cpu_threads(count_threads(args.threads)):
        result = mask_video(load_segmenter(args.run), args.input, args.out)
    tell(
        f"Masked {result['frames']} frame(s) into {args.out}. "
        f"The masks cover {result['coverage']:.1%} of a frame."
    )
