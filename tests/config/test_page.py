"""The configuration page, read as a person would, against what runs resolve."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from dreamray.config.resolve import CASES, _cases, with_defaults
from dreamray.config.run import KINDS, flatten
from dreamray.config.sources import nest
from dreamray.envs.config import EnvConfig
from dreamray.envs.spaces import describe_spaces
from dreamray.models.machine.config import SequenceConfig

DOCS = Path(__file__).parents[2] / "docs"
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS / "configuration.md").read_text(), re.MULTILINE))
BY_ANCHOR = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-"): title for title in SECTIONS}
GENERAL = ["Top level", "env", "budget", "collect", "codec", "dynamics", "dream", "controller"]
GENERAL += ["finetune", "evaluation"]

NUMBERS, IMAGE, ENV = Box(-1, 1, (3,)), Box(0, 255, (64, 64, 3), np.uint8), {"env.id": "Any-v0"}
SITUATIONS = {
    "numbers": (NUMBERS, Discrete(2), ENV),
    "a body under a budget": (NUMBERS, NUMBERS, ENV | {"budget.real_steps": 5000}),
    "choices": (Discrete(5), Discrete(2), ENV),
    "images": (IMAGE, NUMBERS, ENV),
    "frequent images": (IMAGE, Discrete(2), ENV | {"collect.every": 100}),
    "labels": (NUMBERS, NUMBERS, ENV | {"codec.losses.angle.weight": 2}),
    "real arena": (NUMBERS, NUMBERS, ENV | {"controller.arena": "real"}),
    "real arena on images": (IMAGE, NUMBERS, ENV | {"controller.arena": "real"}),
    "logs": (NUMBERS, NUMBERS, {"collect.store": "logs"}),
    "logged images": (IMAGE, NUMBERS, {"collect.store": "logs"}),
    "plant": (NUMBERS, NUMBERS, {"collect.store": "logs", "reward": "goal.py:reward"}),
}
VARIANTS = [{}, *({f"{name}.kind": kind} for name in KINDS for kind in KINDS[name].names)]
VARIANTS += [{"controller.kind": "rllib", "controller.algorithm": name} for name in ("sac", "appo")]
VARIANTS += [{"dynamics.kind": "e2c"} | other for other in ({"dynamics.loss": "published"}, {"dynamics.joint": False})]


def printed(titles, cases=()):
    """Each key's default by these sections, of which a later goes over an earlier."""
    values = {}
    for title in titles:
        for key, cell in re.findall(r"^\| `([\w.]+)` \| (.*?) \|", SECTIONS[title], re.MULTILINE):
            holding = [
                text for case, text in re.findall(r"(?:^|; )(?:([^`]+): )?`(.*?)`", cell) if case in ("", *cases)
            ]
            values[key] = json.loads(holding[-1]) if holding else None
        for case, cell in re.findall(r"^\| ([^`|]+) \| (`.*) \|$", SECTIONS[title], re.MULTILINE):
            if case in cases:
                values |= {key: json.loads(text) for key, text in re.findall(r"`([\w.]+)=(.*?)`", cell)}
    return flatten(values)


def sections_of(name, kind):
    title = f"{name}, with kind {kind}"
    return [*(BY_ANCHOR[anchor] for anchor in re.findall(r"\]\(#(.*?)\)", SECTIONS[title])), title]


def cases_of(config, spec):
    cases, model = _cases(config, spec), KINDS["dynamics"].find(config.dynamics.kind)
    of_the_model = {
        "gradients": "numbers" in cases and model.has_gradients,
        "whole log": model.fits_a_timeline,
        "online model": model.learns_online and not config.is_offline,
    }
    cases |= {case for case, holds in of_the_model.items() if holds}
    return cases | config.dynamics.cases(cases) | config.controller.cases(cases)


def resolved(situation, variant):
    observation, action, settings = SITUATIONS[situation]
    spec = describe_spaces(observation, action, EnvConfig())
    config = with_defaults(nest(settings | variant), spec)
    return config, cases_of(config, spec)


def test_the_page_is_current():
    writer = runpy.run_path(str(DOCS / "write_configuration.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "run python docs/write_configuration.py"


@pytest.mark.parametrize("situation", SITUATIONS)
def test_each_printed_default_is_what_a_run_resolves(situation):
    for variant in VARIANTS:
        config, cases = resolved(situation, variant)
        own = [title for name in KINDS for title in sections_of(name, getattr(config, name).kind)]
        found, expected = printed(GENERAL + own, cases), flatten(config.model_dump(mode="json"))
        if "labelled vectors" in cases:
            found |= {key.replace("NAME", "angle"): value for key, value in printed(["codec.losses.NAME"]).items()}
        given = {key: expected[key] for key in SITUATIONS[situation][2] | variant}
        assert found | given == expected, variant


def test_every_case_has_been_compared():
    assert set(CASES) <= {case for situation in SITUATIONS for case in resolved(situation, {})[1]}


def test_the_printed_defaults_of_sequences_are_theirs():
    title = "Settings of fit_sequences"
    machine = printed(["dynamics, with kind world_machine"])
    shared = {name: machine[f"dynamics.{name}"] for name in re.findall(r"`(\w+)`", SECTIONS[title].splitlines()[-1])}
    assert printed([title]) | shared == SequenceConfig().model_dump(mode="json")
