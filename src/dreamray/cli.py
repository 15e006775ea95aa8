"""The command line. Each command imports what it needs, so that help and mistakes are answered at once."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from dreamray.core.errors import InputError, RunError, did_you_mean


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    # As under `python -m`, `module:Id` finds a module in the current folder; last, so that it hides no library.
    sys.path.append(os.getcwd())  # noqa: PTH109
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # Settings may stand on both sides of an option.
        arguments, extra = _parser().parse_known_args(argv)
        if extra and ("overrides" not in arguments or any(word.startswith("-") for word in extra)):
            raise InputError(f"unknown argument {extra[0]}; see `dreamray {arguments.name} --help`")
        arguments.overrides = [*getattr(arguments, "overrides", []), *extra]
        with _stdout_to_stderr():
            output = arguments.command(arguments)
    except (InputError, RunError) as error:
        print("dreamray:", *str(error).splitlines(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("dreamray: interrupted; `train` and `sweep` resume when run again", file=sys.stderr)
        return 130
    print(output)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dreamray", description="Learn a world model, train a controller in its dream, act for real.")
    commands = parser.add_subparsers(required=True, dest="name", metavar="COMMAND")

    train = commands.add_parser("train", help="train an agent; run it again to resume")
    train.add_argument("source", metavar="SOURCE", help="a preset, a gymnasium id, file.py:factory or a TOML file")
    train.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="such as seed=1 rounds=3")
    train.add_argument("--out", metavar="DIR", help="the run folder (default: runs/NAME, or runs/NAME-seedN)")
    train.set_defaults(command=_train)

    sweep = commands.add_parser("sweep", help="try many settings on Ray Tune; run it again to resume")
    sweep.add_argument("file", metavar="FILE", help="a sweep's TOML file")
    sweep.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="settings for every trial")
    sweep.add_argument("--out", metavar="DIR", help="a folder or a URI (default: runs/NAME-sweep)")
    sweep.set_defaults(command=_sweep)

    score = commands.add_parser("eval", help="score an agent in the real env")
    score.add_argument("run", metavar="RUN", help="a run folder or an agent file")
    score.add_argument("--episodes", type=int, default=100, metavar="N", help="default: 100")
    score.add_argument("--seed", type=int, default=0, metavar="S", help="the first episode's env seed (default: 0)")
    score.add_argument("--video", metavar="FILE", help="film the first episode to an .mp4 or .gif")
    score.add_argument("--env", metavar="SOURCE", help="play this env in place of the stored one")
    score.add_argument("--workers", type=int, default=0, metavar="N", help="Ray actors (default: none)")
    score.add_argument("--json", action="store_true", help="print the score as one JSON object")
    score.set_defaults(command=_eval)

    presets = commands.add_parser("presets", help="list the presets, or print one as TOML")
    presets.add_argument("preset", nargs="?", metavar="NAME")
    presets.set_defaults(command=_presets)
    return parser


def _train(arguments: argparse.Namespace) -> str:
    from dreamray.pipeline.train import train

    run = train(arguments.source, *arguments.overrides, out=arguments.out)
    cost = f"{run.result.real_steps:,} real steps in {run.result.seconds['total']:,.0f} s"
    return f"return {run.result}, from {cost}\nrun folder {run.folder}"


def _sweep(arguments: argparse.Namespace) -> str:
    from dreamray.pipeline.sweeps.sweep import sweep

    return str(sweep(arguments.file, *arguments.overrides, out=arguments.out))


def _eval(arguments: argparse.Namespace) -> str:
    from dreamray.pipeline.evaluation import evaluate

    options = {name: getattr(arguments, name) for name in ("video", "env", "workers")}
    score = evaluate(arguments.run, arguments.episodes, arguments.seed, **options)
    return score.model_dump_json() if arguments.json else f"return {score}"


def _presets(arguments: argparse.Namespace) -> str:
    from dreamray.pipeline.sources import preset_name, presets

    known = presets()
    if arguments.preset is None:
        return "\n".join(f"{name:<12}{text.splitlines()[0].lstrip('# ')}" for name, text in known.items())
    name = preset_name(arguments.preset)
    if name not in known:
        hint = did_you_mean(arguments.preset, known, f"choose from {', '.join(known)}")
        raise InputError(f"unknown preset {arguments.preset!r}; {hint}")
    return known[name].rstrip()


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever an env or its engine prints stays out of the command's own output."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
