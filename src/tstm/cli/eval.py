"""tstm eval"""

import argparse
import json
from pathlib import Path

from tstm.cli.output import tell
from tstm.cli.settings_flags import add_threads_option, add_trust_option


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or an exported .onnx file")
    parser.add_argument(
        "--scenes",
        nargs="+",
        metavar="NAME",
        help="names, in which * stands for anything; default: all but camera, light and gb2_*",
    )
    parser.add_argument(
        "--resume", action="store_true", help="play only scenes that the run has no such score in"
    )
    parser.add_argument("--episodes", type=int, metavar="N", help="default: the recipe's")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="of the episodes; default: the run's seed + 42"
    )
    parser.add_argument(
        "--data", metavar="DIR", help="the benchmark's videos; default: $TSTM_DATA, then your cache"
    )
    parser.add_argument(
        "--task", metavar="TASK", help="score in another environment with the same actions"
    )
    parser.add_argument(
        "--true-masks",
        action="store_true",
        help="diagnostic: give the policy the simulator's masks",
    )
    add_threads_option(parser)
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add_trust_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from tstm.core.runs import RunFolder
    from tstm.envs.tasks import choose_scenes, find_task

    subject = RunFolder(Path(args.run).expanduser())
    scenes = args.scenes and " ".join(args.scenes).replace(",", " ").split()
    task = None if args.task is None else find_task(args.task).name
    if scenes and task is None and subject.record_file.exists():
        task = subject.record()["task"]
    if task and scenes:  # a slip is refused before the heavy imports
        scenes = choose_scenes(scenes, task)
    from tstm.report.scores import score_table
    from tstm.run.evaluate import evaluate

    result = evaluate(
        args.run,
        scenes=scenes,
        episodes=args.episodes,
        seed=args.seed,
        data=args.data,
        task=args.task,
        true_masks=args.true_masks,
        resume=args.resume,
        threads=args.threads,
        device=args.device,
        trust=args.trust,
    )
    tell(json.dumps(result) if args.json else score_table(result, subject))
