import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dreamray
from dreamray.config.sources import read_settings
from dreamray.core.score import Score

from helpers import BARELY, GUARDED, TINY, fitting, toy, train_tiny
from toy_envs import Counting

QUICK = [word for word in TINY if not word.startswith("evaluation.episodes")]
QUICK += ["dynamics.updates=1", "dynamics.later_updates=1", *GUARDED]


def train(folder, budget, *overrides, quiet=True, **kwargs):
    env = {"kwargs": {"tally": str(folder / "tally"), **kwargs}}
    words = [f"budget.real_steps={budget}", *overrides]
    run = fitting(dreamray.train, toy("Counting"), *words, base=QUICK, env=env, out=folder / "run", quiet=quiet)
    return run.result, len((folder / "tally").read_text())


@settings(max_examples=12)
@given(st.integers(2, 900), st.sampled_from(["dream", "real"]), st.integers(1, 4), st.sampled_from([6, 99]))
def test_the_budget_covers_the_last_evaluation(tmp_path_factory, budget, arena, repeat, length):
    folder, words = tmp_path_factory.mktemp("budget"), [f"controller.arena={arena}", f"env.action_repeat={repeat}"]
    result, played = train(folder, budget, *words, length=length)
    assert played == result.real_steps <= budget and result.evaluation_steps <= budget / 10
    again, played_in_all = train(folder, budget, *words, length=length)
    assert (again.return_mean, played_in_all) == (result.return_mean, played)


def test_the_episodes_that_chose_the_agent_count_only_where_new_ones_are_fewer(tmp_path_factory):
    roomy, _ = train(tmp_path_factory.mktemp("roomy"), 900)
    assert (roomy.episodes, roomy.reused_episodes) == (15, 0)
    tight, _ = train(tmp_path_factory.mktemp("tight"), 150, "rounds=1", "evaluation.checks=0")
    assert (tight.episodes, tight.reused_episodes, tight.scored_in) == (6, 4, "real")


def test_a_few_short_episodes_do_not_start_many_long_ones(tmp_path):
    lengths = itertools.chain([2] * 3, itertools.repeat(40))

    class Lucky(Counting):
        def reset(self, **options):
            self.length = next(lengths) if options.get("seed") else 2
            return super().reset(**options)

    words = "collect.steps=100", "env.max_steps=40", "env.batch=8", "rounds=1"
    run = train_tiny(Lucky, tmp_path, *BARELY, *words)
    rows = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows if row["stage"] == "collect"][:2] == [6, 6 + 6 * 40]


def test_a_budget_with_no_whole_episode_gives_a_dream_s_score(tmp_path):
    result, played = train(tmp_path, 30, "report=true", length=99)
    assert played <= 30 and result.scored_in == "dream"
    assert "No real episode" in dreamray.report(tmp_path / "run").verdict


def test_an_evaluation_outside_the_budget_is_announced_first(tmp_path, capsys):
    result, played = train(tmp_path, 100, "evaluation.episodes=30", quiet=False)
    assert played - 180 == result.real_steps <= 100
    assert "up to 1,200 more real steps" in capsys.readouterr().err.partition("round 1")[0]


def test_a_preset_s_long_evaluation_gives_way_to_a_budget():
    def episodes(*words):
        return read_settings("take-cover", words, {})[1]["evaluation"].get("episodes")

    assert [episodes(), episodes("budget.real_steps=9"), episodes("budget.real_steps=9", "evaluation.episodes=5")] == [
        1000,
        None,
        5,
    ]


@given(*[st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=6)] * 2)
def test_pooled_scores_equal_the_score_of_all_their_episodes(first, second):
    pooled = Score.of(np.array(first)).pooled(Score.of(np.array(second)))
    assert pooled.model_dump() == pytest.approx(Score.of(np.array(first + second)).model_dump(), abs=1e-6)


def test_one_episode_claims_no_standard_error(tmp_path):
    result, _ = train(tmp_path, 100, "evaluation.episodes=1", "report=true")
    assert str(result).endswith(" in 1 episode") and "+-" not in str(result)
    assert json.loads((tmp_path / "run" / "result.json").read_text())["return_sem"] is None
    assert "±" not in (tmp_path / "run" / "report.html").read_text().partition("dream return")[0]
