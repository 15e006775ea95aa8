import re
import runpy
import shlex
from pathlib import Path

import pytest

import dreamray
from dreamray import cli
from dreamray.config.run import RunConfig
from dreamray.config.sources import presets, read_settings
from dreamray.tools.sweeps.plan import read_plan

from helpers import TINY, fitting

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_configuration_page_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_configuration.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "run python docs/write_configuration.py"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    train = dreamray.train
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dreamray, "train", lambda source, *words, **named: fitting(train, source, *words, **named))
    monkeypatch.syspath_prepend(tmp_path)
    for name, code in re.findall(r"```py\n# (\w+\.py)\n(.*?)```", page.read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert names["run"].result.episodes > 0 if "run" in names else names["model"].history


def commands(page):
    """The `dreamray` commands in a page's plain code blocks, but for those with placeholders."""
    blocks = [code for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL) if not kind]
    lines = re.findall(r"(?:^|&& )dreamray (.*?)(?= &&| +#|$)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line) for line in lines if not re.search(r"\b(SOURCE|RUN|LOGS|FILE|NAME|N)\b", line)]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_and_their_settings_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(page):
        arguments, extra = cli._parser().parse_known_args(words[: words.index(">")] if ">" in words else words)
        assert not [word for word in extra if word.startswith("-")], words
        if arguments.name in ("train", "check"):
            source = arguments.source if arguments.source in presets() else "Any-v0"
            RunConfig.parse(read_settings(source, [*arguments.overrides, *extra], {})[1])
        if arguments.name == "sweep" and arguments.file.startswith("experiments"):
            read_plan(Path(arguments.file), [*arguments.overrides, *extra], {})


def test_the_first_run_works_as_it_is_written(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    # The installed package's test trains at full size, and plays.
    for words in filter(lambda words: words[0] != "play", commands(ROOT / "docs" / "first-run.md")):
        words, target = (words[:-2], words[-1]) if ">" in words else (words, "printed")
        assert cli.main(words + TINY * (words[0] == "train")) == 0, words
        Path(target).write_text(capfd.readouterr().out)
    assert {path.parent.name for path in tmp_path.glob("runs/*/result.json")} == {"cartpole", "frugal", "mine-seed1"}


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
    for page in PAGES:
        for link, anchor in re.findall(r"\]\(([^)#:]*)#([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / link if link else page).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page
