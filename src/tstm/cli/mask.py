"""tstm mask"""

import argparse
import shlex
from contextlib import ExitStack
from pathlib import Path

from tstm.cli.output import tell
from tstm.cli.settings_flags import add_threads_option
from tstm.core.errors import UserError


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
        "--parts", action="store_true", help="masks hold each object's number, and not 255"
    )
    parser.add_argument(
        "--backgrounds",
        metavar="PATH",
        help="write the objects on this image or video, or on those in this folder",
    )
    parser.add_argument(
        "--hold",
        type=int,
        metavar="N",
        help="frames for which a background stays; default: a video's length, 25 for an image",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="orders the backgrounds")
    add_threads_option(parser)


def run(args: argparse.Namespace) -> None:
    from tstm.core.resources import count_threads
    from tstm.deploy.policy import is_exported
    from tstm.run.segmenter_file import is_run_or_export, load_segmenter
    from tstm.tools.mask_video import mask_video

    first, second = Path(args.run).expanduser(), args.input.expanduser()
    if is_run_or_export(second) and not is_run_or_export(first):
        words = shlex.join([str(args.input), args.run])
        raise UserError(f"The segmenter comes first, and then the footage: tstm mask {words} ...")
    threads = count_threads(args.threads)
    with ExitStack() as stack:
        if not is_exported(Path(args.run)):  # which runs on one core, perhaps without torch
            from tstm.tensors.device import cpu_threads

            stack.enter_context(cpu_threads(threads))
        options = {name: getattr(args, name) for name in ("parts", "backgrounds", "hold", "seed")}
        result = mask_video(load_segmenter(args.run), args.input, args.out, **options)
    tell(
        f"Masked {result['frames']} frame(s) into {args.out}. "
        f"The masks cover {result['coverage']:.1%} of a frame."
    )
