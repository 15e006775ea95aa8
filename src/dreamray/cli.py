"""The command line. Each command imports what it needs, so that help and mistakes are answered at once."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from dreamray.core.errors import INTERRUPTED, INTERRUPTED_CODE, InputError, RunError, did_you_mean
from dreamray.core.kinds import import_plugin
from dreamray.core.signals import interrupted_by_sigterm
from dreamray.data.importers.options import LogOptions

_SOURCE_HELP = "a preset, a gymnasium id, file.py:factory, an episode store, a TOML file or a run folder"
_PLUGIN_HELP = "import this module, which holds the agent's dynamics model"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    """Unlike argparse's own, it reads the package's metadata only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(parser.prog, version("dreamray"))
        parser.exit()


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
        with interrupted_by_sigterm(), _stdout_to_stderr():
            if getattr(arguments, "plugin", None):
                import_plugin(arguments.plugin)
            output = arguments.command(arguments)
    except (InputError, RunError) as error:
        print("dreamray:", *str(error).splitlines(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("dreamray:", INTERRUPTED, file=sys.stderr)
        return INTERRUPTED_CODE
    print(output)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dreamray", description="Learn a world model, train a controller in its dream, act for real.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, dest="name", metavar="COMMAND")

    train = commands.add_parser("train", help="train an agent; run it again to resume")
    train.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    train.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="such as seed=1 rounds=3")
    train.add_argument("--out", metavar="DIR", help="the run folder (default: runs/NAME, or runs/NAME-seedN)")
    train.set_defaults(command=_train)

    check = commands.add_parser("check", help="see in seconds whether an env will train, and at what cost")
    check.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    check.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="as for train")
    check.set_defaults(command=_check)

    logs = commands.add_parser("import", help="make an episode store from logs")
    logs.add_argument("logs", nargs="+", metavar="LOGS", help="a Minari dataset, or CSV, TSV, Parquet or .npz files")
    logs.add_argument("--out", required=True, metavar="DIR", help="the new store")
    logs.add_argument("--append", action="store_true", help="add to the store that --out is")
    logs.add_argument("--env", metavar="SOURCE", help="take the spaces and the time limit from this env")
    logs.add_argument("--observation-space", metavar="SPACE", help="such as 'Discrete(16)'; default: a Box")
    logs.add_argument("--action-space", metavar="SPACE", help="such as 'Box(-2, 2)'; default: what the actions suggest")
    for name, field in LogOptions.model_fields.items():
        logs.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=field.description)
    logs.set_defaults(command=_import, overrides=[])

    export = commands.add_parser("export", help="write an agent as ONNX, or episodes as a Minari dataset")
    export.add_argument("run", metavar="RUN", help="a run folder, an agent file or an episode store")
    formats = export.add_mutually_exclusive_group(required=True)
    formats.add_argument("--onnx", metavar="FILE", help="the agent as one graph")
    formats.add_argument("--minari", metavar="DIR", help="the episodes, in a new folder")
    export.add_argument("--plugin", metavar="MODULE", help=_PLUGIN_HELP)
    export.set_defaults(command=_export)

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
    score.add_argument("--plan", action="store_true", help="plan each action by MPPI, with the agent's critic")
    score.add_argument("--plugin", metavar="MODULE", help=_PLUGIN_HELP)
    score.add_argument("--json", action="store_true", help="print the score as one JSON object")
    score.set_defaults(command=_eval)

    report = commands.add_parser("report", help="write report.html: how good the agent is, and what to run next")
    report.add_argument("run", metavar="RUN", help="the folder of a run or of a sweep")
    report.add_argument(
        "--ablate", action="store_true", help="train and score the encoder-only and untrained-model baselines"
    )
    report.add_argument("--plugin", metavar="MODULE", help=_PLUGIN_HELP)
    report.set_defaults(command=_report)

    ask = commands.add_parser("what-if", help="forecast a plant from a logged moment, under other actions")
    ask.add_argument("run", metavar="RUN", help="the folder of a run on a plant's log")
    ask.add_argument("--at", metavar="TIME", help="the moment (default: the log's last)")
    ask.add_argument("--steps", type=int, metavar="N", help="default: as many as are given, or a day")
    for name, what in (("--action", "an action's"), ("--exogenous", "an exogenous column's")):
        about = f"{what} value, or its values with commas between them (default: as logged)"
        ask.add_argument(name, action="append", default=[], metavar="NAME=X", help=about)
    ask.add_argument("--controller", metavar="WHO", help="agent, or file.py:function, to choose the actions")
    ask.add_argument("--out", metavar="FILE", help="write every step as CSV")
    ask.set_defaults(command=_what_if)

    play = commands.add_parser("play", help="play an agent's dream in a browser")
    play.add_argument("run", metavar="RUN", help="a run folder or an agent file")
    play.add_argument("--port", type=int, default=0, metavar="P", help="on 127.0.0.1 (default: 8642, or any free one)")
    play.add_argument("--env", metavar="SOURCE", help="show this env beside the dream, in place of the stored one")
    play.add_argument("--no-browser", action="store_true", help="only print the address")
    play.add_argument("--plugin", metavar="MODULE", help=_PLUGIN_HELP)
    play.set_defaults(command=_play)

    presets = commands.add_parser("presets", help="list the presets, or print one as TOML")
    presets.add_argument("preset", nargs="?", metavar="NAME")
    presets.set_defaults(command=_presets)
    return parser


def _train(arguments: argparse.Namespace) -> str:
    from dreamray.tools.train import train

    run = train(arguments.source, *arguments.overrides, out=arguments.out)
    if run.result.estimate:
        return f"{run.result.estimate}\nrun folder {run.folder}"
    if run.result.scored_in == "dream":
        advice = f"no real env has checked it; `dreamray eval {run.folder} --env ID` does"
        return f"dream return {run.result}, in {run.result.seconds['total']:,.0f} s\n{advice}\nrun folder {run.folder}"
    cost = f"{run.result.real_steps:,} real steps in {run.result.seconds['total']:,.0f} s"
    reused = f" ({count:,} of them also chose the agent)" if (count := run.result.reused_episodes) else ""
    return f"return {run.result}{reused}, from {cost}\nrun folder {run.folder}"


def _check(arguments: argparse.Namespace) -> str:
    from dreamray.tools.check import check

    return str(check(arguments.source, *arguments.overrides))


def _import(arguments: argparse.Namespace) -> str:
    from dreamray.tools.importing import import_logs

    words = [*arguments.logs, *arguments.overrides]
    overrides = [word for word in words if word.startswith("env.") and "=" in word]
    names = [*LogOptions.model_fields, "env", "observation_space", "action_space", "append"]
    options = {name: getattr(arguments, name) for name in names}
    return str(import_logs([word for word in words if word not in overrides], arguments.out, *overrides, **options))


def _export(arguments: argparse.Namespace) -> str:
    if arguments.onnx:
        from dreamray.agents.export import export_onnx

        return f"wrote {export_onnx(arguments.run, arguments.onnx)}"
    from dreamray.data.importers.minari_format import export_minari

    return f"wrote {export_minari(arguments.run, arguments.minari)}"


def _sweep(arguments: argparse.Namespace) -> str:
    from dreamray.tools.sweeps.sweep import sweep

    return str(sweep(arguments.file, *arguments.overrides, out=arguments.out))


def _eval(arguments: argparse.Namespace) -> str:
    from dreamray.tools.evaluation import evaluate

    options = {name: getattr(arguments, name) for name in ("video", "env", "workers", "plan")}
    score = evaluate(arguments.run, arguments.episodes, arguments.seed, **options)
    return score.model_dump_json() if arguments.json else f"return {score}"


def _report(arguments: argparse.Namespace) -> str:
    from dreamray.tools.report.report import report

    written = report(arguments.run, ablate=arguments.ablate, quiet=False)
    return f"{written.verdict}\nwrote {written.page}"


def _what_if(arguments: argparse.Namespace) -> str:
    from dreamray.tools.what_if import what_if

    actions, exogenous = (
        {name: values.split(",") for name, _, values in (word.partition("=") for word in words)} or None
        for words in (arguments.action, arguments.exogenous)
    )
    forecast = what_if(
        arguments.run,
        arguments.at,
        arguments.steps,
        actions=actions,
        controller=arguments.controller,
        exogenous=exogenous,
    )
    if arguments.out:
        forecast.save(arguments.out)
    return str(forecast)


def _play(arguments: argparse.Namespace) -> str:
    from dreamray.tools.play.server import serve

    serve(arguments.run, arguments.port, arguments.env, opens_browser=not arguments.no_browser)
    return "stopped"


def _presets(arguments: argparse.Namespace) -> str:
    from dreamray.config.sources import preset_name, presets

    known = presets()
    if arguments.preset is None:
        return "\n".join(f"{name:<18}{text.splitlines()[0].lstrip('# ')}" for name, text in known.items())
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
