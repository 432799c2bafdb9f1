"""Pick the command, run it, and turn a known error into one message and an exit status."""

import argparse
import errno
import importlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NoReturn

from tstm.cli.output import ReaderGone, results_alone, tell
from tstm.core.console import log, time_stamp
from tstm.core.errors import UserError
from tstm.core.names import choose

COMMANDS = {
    "train": "Train a policy and evaluate it. The same command again resumes.",
    "eval": "Score a run in any scenes.",
    "label": "Label footage from a click or a box, with SAM 2.",
    "segmenter": "Train a segmenter alone, with no RL.",
    "mask": "Segment a video or a folder of frames.",
    "preview": "Show what the agent will see, with its mask, before any training.",
    "export": "Write a run's policy or segmenter as one ONNX file.",
    "sweep": "Run a grid of runs, on this machine or a cluster.",
    "report": "Turn run folders into tables, curves and an HTML page.",
    "bench": "Measure speed and memory beside a plain implementation.",
    "data": "Fetch the benchmark's videos, or say how your own data is read.",
    "doctor": "Check rendering, device, memory and data.",
}
_TRAINING = ("train", "segmenter", "sweep")
_LESS_MEMORY = "lower --sac.batch, --segmenter.teacher.batch or --replay.capacity in a new run"


class Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> None:
        tell(self.format_help().rstrip())

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Messages(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else time_stamp()
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _Terminated(KeyboardInterrupt):
    pass


def refuse(error: UserError) -> int:
    print(f"Error: {error}", file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None, refused: Callable[[UserError], int] = refuse) -> int:
    """Without `argv`, the process is ours: stdout stays diverted, and a signal ends it tidily."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise _Terminated

    for number in (signal.SIGTERM, signal.SIGHUP) if argv is None else ():
        if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, unwind)
    try:
        try:
            return _explained(argv)
        except UserError as error:
            return refused(error)
    except (ReaderGone, BrokenPipeError):
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return 141
    finally:
        if received:  # partial files are gone now
            signal.raise_signal(received[0])


def _explained(argv: Sequence[str] | None) -> int:
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    words = list(sys.argv[1:] if argv is None else argv)
    command = words[0].lower() if words else ""
    again = " The same command again resumes." if command in (*_TRAINING, "label") else ""
    try:
        return _run(words, restore=argv is not None)
    except SystemExit as error:
        message = f"Code that tstm ran called exit({error.code!r}) before the work was done."
    except OSError as error:
        message = _explain(error, again)
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        memory = "The GPU's memory" if "CUDA" in str(error) else "Memory"
        advice = f", or {_LESS_MEMORY}" if command in _TRAINING else ""
        message = f"{memory} ran out. Free some and try again{advice}."
    except KeyboardInterrupt:
        print(f"\nStopped.{again}", file=sys.stderr)
        return 130
    finally:
        log.handlers, log.propagate = [], True
    raise UserError(message)


def _run(words: list[str], restore: bool) -> int:
    if words[:1] == ["--version"]:
        tell(f"tstm {metadata.version('tstm')}")
        return 0
    if not words or words[0] in ("-h", "--help", "help"):
        tell("usage: tstm COMMAND [--help]\n\nVisual RL that survives a change of background.\n")
        tell("\n".join(f"  {name:<10} {about}" for name, about in COMMANDS.items()))
        return 0
    name = choose(words[0], COMMANDS, "command")
    command = importlib.import_module(f"tstm.cli.{name}")  # only this one: the others load torch
    parser = Parser(prog=f"tstm {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    parse = getattr(command, "parse", Parser.parse_args)
    try:
        args = parse(parser, [_spelt(word) for word in words[1:]])
    except SystemExit:  # after --help
        return 0
    with results_alone(restore):
        return command.run(args) or 0


def _spelt(word: str) -> str:
    """Flags ignore letter case and take `_` for `-`."""
    if not word.startswith("--"):
        return word
    flag, equals, value = word.partition("=")
    return flag.lower().replace("_", "-") + equals + value


def _is_out_of_memory(error: Exception) -> bool:
    """torch reports it as a RuntimeError."""
    signs = ("out of memory", "can't allocate memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def _explain(error: OSError, again: str) -> str:
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full{place}: {error.strerror}. What was saved before is whole. "
            f"Free some space.{again}"
        )
    if isinstance(error, ConnectionError | TimeoutError):
        return f"A connection failed ({type(error).__name__}: {error}). Check its other end.{again}"
    return f"{error.strerror or error}{place}. Check the path and its permissions."
