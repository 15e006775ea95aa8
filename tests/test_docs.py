import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from dreamray import cli
from dreamray.config.run import RunConfig
from dreamray.config.sources import presets, read_settings
from dreamray.tools import check, train
from dreamray.tools.sweeps.plan import read_plan

from helpers import BARELY, TINY, TINY_ENCODER, fitting

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Their commands need minutes, Ray or other packages, so here they are only parsed.
PARSED = ("README.md", "results.md", "speed.md", "clusters.md", "env-packages.md", "rllib.md", "sweeps.md")
# The test file that runs each of these pages' `py` examples.
RUN_ELSEWHERE = {
    "plant-logs.md": "training/test_plant.py",
    "rllib.md": "platform/test_rllib.py",
    "sweeps.md": "tools/sweeps/test_sweep.py",
}
ARM = "import gymnasium\n\n\ndef make_env(joints=1):\n    return gymnasium.make('Pendulum-v1')\n"
FILE_NAME = re.compile(r"# (\w+\.py)\n")


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(code):
    """The arguments of the `dreamray` commands, also those that Ray is given, but for any with placeholders."""
    pattern = r"(?:(?:^|&& |-- )dreamray |(submit\.py) -- )(.*?)(?= &&| +#|$)"
    for is_submitted, line in re.findall(pattern, code.replace("\\\n", ""), re.MULTILINE):
        if is_submitted:  # It passes through a second shell.
            yield ["sweep" if "sweeps/" in line else "train", *shlex.split(" ".join(shlex.split(line)))]
        elif not re.search(r"\b(SOURCE|RUN|LOGS|FILE|NAME|N)\b", line):
            yield shlex.split(line)


def shell_text(page):
    return "".join(code for kind, code in blocks(page) if not kind)


def runnable(page):
    runs_commands = page.name not in (*PARSED, *RUN_ELSEWHERE)
    return [
        (kind, code)
        for kind, code in blocks(page)
        if kind in ("python", "csv")
        or (runs_commands and (FILE_NAME.match(code) or (not kind and any(commands(code)))))
    ]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, capfd, request):
    """Only the sizes are smaller than written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(train, "train", partial(tiny, train.train))
    monkeypatch.setattr(check, "check", partial(tiny, check.check))
    (tmp_path / "robots").mkdir()
    (tmp_path / "robots" / "arm.py").write_text(ARM)
    if page.name == "training.md":
        shutil.copytree(request.getfixturevalue("cartpole_run"), "runs/cartpole")
    names = {}
    for kind, code in runnable(page):
        if kind == "python":
            exec(code, names)
        elif kind:
            Path("log.csv" if kind == "csv" else FILE_NAME.match(code)[1]).write_text(code)
        else:
            for words in commands(code):
                run_command(words, capfd)
    assert any(tmp_path.glob("runs/*/result.json"))


def tiny(command, source, *words, **settings):
    if Path(str(source), "config.toml").exists():  # A run's settings are tiny already.
        return command(source, *words, **settings)
    return fitting(command, source, *words, base=(*TINY, *TINY_ENCODER, *BARELY), **settings)


def run_command(words, capfd):
    words, target = (words[:-2], words[-1]) if ">" in words else (words, "printed")
    # It never returns. The test of the installed package plays.
    if words[0] != "play":
        capfd.readouterr()
        assert cli.main(words + ["--episodes=2"] * (words[0] == "eval")) == 0, words
        Path(target).write_text(capfd.readouterr().out)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(shell_text(page)))], ids=lambda p: p.name)
def test_commands_and_their_settings_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(shell_text(page)):
        arguments, extra = cli._parser().parse_known_args(words[: words.index(">")] if ">" in words else words)
        assert not [word for word in extra if word.startswith("-")], words
        if arguments.name in ("train", "check"):
            source = arguments.source if arguments.source in presets() else "Any-v0"
            RunConfig.parse(read_settings(source, [*arguments.overrides, *extra], {})[1])
        if arguments.name == "sweep" and arguments.file.startswith("experiments"):
            read_plan(Path(arguments.file), [*arguments.overrides, *extra], {})


def test_toml_examples_are_valid(tmp_path):
    examples = [code for page in PAGES for kind, code in blocks(page) if kind == "toml"]
    assert examples
    for code in examples:
        (file := tmp_path / "example.toml").write_text(code)
        if code.startswith("source"):
            assert read_plan(file, [], {}).points
        else:
            RunConfig.parse(read_settings(str(file), [], {})[1])


def test_no_example_is_without_a_test():
    for page in PAGES:
        for kind, code in blocks(page):
            if kind == "py" and page.name in RUN_ELSEWHERE:
                assert page.name in (ROOT / "tests" / RUN_ELSEWHERE[page.name]).read_text()
            else:
                assert kind in ("", "toml") or (kind, code) in runnable(page), (page.name, code)
        for path in re.findall(r"\b(?:benchmarks|experiments|tests)/[\w/-]+\.(?:py|toml|yaml)", page.read_text()):
            assert (ROOT / path).exists(), (page.name, path)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
    for page in PAGES:
        for link, anchor in re.findall(r"\]\(([^)#:]*)#([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / link if link else page).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page
