"""The commands and their flags. Imports nothing heavy, so that help and mistakes are answered at once."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from boostcl_jax import __version__
from boostcl_jax.cli.overrides import PREFIX, split_overrides
from boostcl_jax.errors import UserError

_CONFIG_HELP = "Any config key can be set with --config.KEY=VALUE, such as --config.head.width=4000."
_CONFIGURABLE = ("train", "learn", "suggest", "compare", "doctor", "bench")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the arguments, with `--config.KEY=VALUE` flags gathered in `overrides`."""
    overrides, rest = split_overrides(argv)
    arguments, unknown = _build_parser().parse_known_args(rest)
    if undashed := [word for word in unknown if "=" in word and not word.startswith("--")]:
        setting = undashed[0].lstrip("-").removeprefix("config.")
        raise UserError(f"{undashed[0]} is not a flag. Write --config.{setting}.")
    if unknown or (overrides and arguments.command not in _CONFIGURABLE):
        extra = unknown or [PREFIX + key for key in overrides]
        raise UserError(
            f"`{arguments.command}` does not take {' '.join(extra)}. See `boostcl {arguments.command} --help`."
        )
    arguments.overrides, arguments.same = overrides, dict(getattr(arguments, "same", ()))
    if hasattr(arguments, "distributed"):
        _check_cluster(arguments)
    return arguments


def call_with(arguments: argparse.Namespace, function: Callable[..., Any], *first: Any) -> Any:
    """Calls a function with `first`, and with each argument that is named like one of its other parameters."""
    import inspect  # which `--help` need not wait for

    names = list(inspect.signature(function).parameters)[len(first) :]
    return function(*first, **{name: getattr(arguments, name) for name in names if hasattr(arguments, name)})


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="boostcl", description="Teach an image classifier new classes without forgetting the old.")
    parser.add_argument("--version", action="version", version=f"boostcl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, *positional: str, **extra: Any) -> argparse.ArgumentParser:
        """Adds a command, which the function of its name in `boostcl_jax.cli.MODULE` runs."""
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **extra)
        sub.set_defaults(module=module, verbose=True)
        for argument in positional:
            sub.add_argument(argument, metavar=argument.upper())
        return sub

    train = command("train", "train", "Run a benchmark task by task, or resume it.", epilog=_CONFIG_HELP)
    train.add_argument("--config", required=True, metavar="CONFIG[:METHOD]", help="a .py file or a shipped name")
    train.add_argument("--workdir", metavar="DIR", help="a folder or a gs:// path (default: runs/CONFIG-METHOD)")
    train.add_argument("--reuse", metavar="DIR", help="share training and features with other runs that name DIR")

    doctor = command("doctor", "doctor", "Check that a run will work, before it starts.", epilog=_CONFIG_HELP)
    doctor.add_argument("--config", metavar="CONFIG[:METHOD]", help="as for train; without it, only the machine")
    doctor.add_argument("--workdir", metavar="DIR", help="as for train; nothing is left in it")

    report = command("report", "report", "Turn runs into tables, figures and one HTML page.")
    report.add_argument("dirs", nargs="+", metavar="DIR", help="workdirs, or folders that hold some")
    report.add_argument("--out", default="report", metavar="DIR", help="where to write (default: report)")

    summary = "Create or extend a model from a SOURCE: a folder of CLASS/IMAGE, or a table of path and label."
    learn = command("learn", "learn", summary, "model", epilog=_CONFIG_HELP)
    learn.add_argument("--method", help="for a new model (default: lda)")
    learn.add_argument("--force", action="store_true", help="count again the images that were learned before")
    learn.add_argument("--check", metavar="SOURCE", help="score the model on these images, before and after")
    learn.add_argument("--max-drop", type=float, metavar="POINTS", help="keep no model whose known classes lose more")
    learn.add_argument("--relabel", action="store_true", help="forget an image under any other class as it is learned")
    learn.add_argument("--suspects", metavar="FILE", help="review the labels that look wrong in an .html or a .csv")

    summary = "Name the images that are most worth labelling next. MODEL need not exist yet."
    suggest = command("suggest", "suggest", summary, "model", epilog=_CONFIG_HELP)
    suggest.add_argument("--count", type=_parse_count, default=50, metavar="N", help="how many (default: 50)")
    suggest.add_argument("--out", metavar="FILE", help="an .html page to label them in, or a .csv table")

    summary = "Try methods and backbones on a SOURCE, and recommend one."
    compare = command("compare", "compare", summary, epilog=_CONFIG_HELP)
    compare.add_argument(
        "--methods", nargs="+", default=argparse.SUPPRESS, metavar="METHOD", help="default: lda one-pass"
    )
    compare.add_argument("--backbones", nargs="+", default=[], metavar="NAME", help="default: that of learn")

    predict = command("predict", "predict", "Name the class of each image.", "model")
    predict.add_argument("--format", choices=("csv", "jsonl"), default="csv")
    predict.add_argument("--top", type=_parse_count, default=1, metavar="K", help="the K likeliest classes")
    predict.add_argument("--batch-size", type=_parse_count, default=256, metavar="N", help="images between outputs")

    evaluate = command("evaluate", "evaluate", "Test a model on a SOURCE.", "model")
    evaluate.add_argument("--plot", metavar="FILE", help="draw the confusion matrix to a .png, .svg or .pdf")
    evaluate.add_argument("--errors", metavar="FILE", help="review the wrong images in an .html or a .csv")

    rename = command("rename", "models", "Give a class another name.", "model", "old", "new")
    rename.add_argument("--join", action="store_true", help="NEW is a class already: make the two one")

    forget = command("forget", "models", "Take images or classes out of a model.", "model")
    forget.add_argument("source", nargs="*", metavar="SOURCE", help="a class folder, a table, or image files")
    forget.add_argument(
        "--class",
        dest="classes",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="whole classes, without their images",
    )
    forget.add_argument("--purge", action="store_true", help="delete the history and cached features too, for good")
    meaning = "forget images that were learned in another arithmetic; a few percent of them stays"
    forget.add_argument("--inexact", action="store_true", help=meaning)

    merge = command("merge", "models", "Make the model that saw all that several models saw.", "out")
    merge.add_argument("models", nargs="+", metavar="MODEL")
    merge.add_argument("--shared", metavar="SOURCE", help="the images that several of them have learned")

    info = command("info", "models", "Describe and check a model or an export.", "model")
    info.add_argument("--files", action="store_true", help="print its images as a table that learn reads")
    command("rollback", "models", "Undo the last learn, rename, forget or merge.", "model")
    export = command("export", "models", "Write only what prediction needs.", "model", "out")
    export.add_argument("--format", choices=("native", "onnx"), default="native", help="onnx runs without this library")
    export.add_argument("--int8", action="store_true", help="with onnx: a smaller file that is faster on a CPU")
    export.add_argument("--with-backbone", action="store_true", help="for a machine with no network")
    bench = command("bench", "bench", "Time the head, the backbone and the input against peers, or the commands.")
    _add_bench_flags(bench)

    for sub in (predict, suggest):
        sub.add_argument("paths", nargs="+", metavar="PATH", help="image files, folders to search, or tables")
    for sub in (learn, evaluate, compare):
        sub.add_argument("source", metavar="SOURCE")
        sub.add_argument("--skip-unreadable", action="store_true", help="leave out files that cannot be read")
    for sub in (learn, evaluate, compare, forget, merge):
        meaning = "NAME is the model's CLASS"
        sub.add_argument("--same", type=_parse_pair, action="append", default=[], metavar="NAME=CLASS", help=meaning)
    for sub in (learn, evaluate, compare, merge):
        sub.add_argument("--distinct", action="store_true", help="take alike or compound names as classes of their own")
    for sub in (learn, evaluate, info, rename, forget, merge, doctor, suggest, compare):
        sub.add_argument("--json", action="store_true", help="print JSON")
    for sub in (predict, evaluate, export, rename, forget, merge):
        sub.add_argument("--backbone", metavar="PATH", help="where the backbone's weights are, if they have moved")
    for sub in (predict, evaluate, export):
        sub.add_argument("--first-backbone", metavar="PATH", help="the same for a first stage's own backbone")
    for sub in (predict, evaluate):
        sub.add_argument("--dtype", help="auto, float32, bfloat16 or int8 (default: the model's own arithmetic)")
        sub.add_argument("--threshold", type=_parse_share, default=0.0, help='answer "unknown" below this confidence')
    for sub in (train, learn, bench, doctor):
        _add_cluster_flags(sub)
    return parser


def _add_bench_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if two sides give different answers. commands, memory and growth need one CPU host."
    suites = ("head", "vote", "backbone", "input", "step", "commands", "schedule", "memory", "growth", "accelerator")
    parser.add_argument("suite", nargs="?", choices=suites, help="default: head, vote and backbone")
    meaning = (
        "also write the results as JSON; - prints only that. step writes images_a_second, step_rate, input_rate, "
        "waiting and compile_seconds for each stage, and input writes host_ms"
    )
    parser.add_argument("--json", metavar="FILE", help=meaning)
    parser.add_argument("--repeats", type=_parse_count, default=3, help="timed runs after the first (default: 3)")
    sweeps = parser.add_argument_group("sweeps", "Each takes several values, and every combination is run.")
    samples = "samples in a task (default: 5000), or images for commands (default: 1 100 2000)"
    sweeps.add_argument("--n", type=_parse_counts, nargs="+", help=samples)
    for flag, default, meaning in [
        ("--width", 2000, "width of a view"),
        ("--views", 15, "number of views"),
        ("--classes", 100, "classes after the timed task"),
    ]:
        sweeps.add_argument(
            flag, type=_parse_counts, nargs="+", default=[[default]], help=f"{meaning} (default: {default})"
        )
    parser.add_argument("--features", metavar="NPZ", help="real features: train_x, train_y, test_x, test_y")
    parser.add_argument("--ridge", type=float, help="fix lambda (default: chosen, or 1e6 in rows that need it fixed)")
    parser.add_argument("--backbone", nargs="+", default=["dinov2-small"], help="Hugging Face ids, folders or presets")
    parser.add_argument("--image-size", type=_parse_count, default=224)
    parser.add_argument("--batch-size", type=_parse_count, default=16)
    parser.add_argument("--no-peers", action="store_true", help="time only this library")
    parser.add_argument("--config", metavar="CONFIG[:METHOD]", help="for step: its settings and data, as in train")
    parser.add_argument("--steps", type=_parse_count, default=10, help="for step: the timed steps (default: 10)")


def _add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts", "Start the same command on each. See docs/scaling.md.")
    group.add_argument("--distributed", action="store_true", help="detect the TPU pod, SLURM or Open MPI job")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="process 0's address, instead of detection")
    group.add_argument("--num-processes", type=_parse_count, metavar="N")
    group.add_argument("--process-id", type=int, metavar="I")
    group.add_argument(
        "--host-timeout",
        type=_parse_count,
        default=60,
        metavar="SECONDS",
        help="stop when a host is silent this long",
    )


def _check_cluster(arguments: argparse.Namespace) -> None:
    given = [value is not None for value in (arguments.coordinator, arguments.num_processes, arguments.process_id)]
    if any(given):
        if not all(given):
            raise UserError("Give --coordinator, --num-processes and --process-id together.")
        if not 0 <= arguments.process_id < arguments.num_processes:
            raise UserError(f"--process-id must be from 0 to {arguments.num_processes - 1}.")
        if not arguments.coordinator.rpartition(":")[2].isdigit() or ":" not in arguments.coordinator:
            raise UserError(f"--coordinator takes HOST:PORT, not {arguments.coordinator!r}.")
        arguments.distributed = True


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parse_counts(text: str) -> list[int]:
    return [_parse_count(part) for part in text.split(",")]


def _parse_pair(text: str) -> tuple[str, str]:
    name, equals, meant = text.partition("=")
    if not (name and equals and meant):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=CLASS")
    return name, meant


def _parse_share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
