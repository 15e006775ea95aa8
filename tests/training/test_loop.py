import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dreamray
from dreamray.core.score import Score
from dreamray.training.loop import CoTraining

from helpers import BARELY, GUARDED, TINY, agent_bytes, toy, train_tiny


@settings(max_examples=12)
@given(st.integers(2, 700), st.sampled_from(["dream", "real"]), st.integers(1, 4), st.sampled_from([6, 99]))
def test_the_budget_is_a_hard_cap_and_every_step_is_counted(tmp_path_factory, budget, arena, repeat, length):
    folder = tmp_path_factory.mktemp("budget")
    env = {"kwargs": {"tally": str(folder / "tally"), "length": length}, "action_repeat": repeat}
    quick = ["dynamics.updates=1", "dynamics.later_updates=1", f"controller.arena={arena}", *GUARDED]
    result = train_tiny(toy("Counting"), folder / "run", *quick, env=env, budget={"real_steps": budget}).result
    assert result.evaluation_steps == result.episodes * min(length, 40)
    assert len((folder / "tally").read_text()) - result.evaluation_steps == result.real_steps <= budget


def test_a_target_is_confirmed_on_ten_episodes_however_brief_a_rounds_score_is(tmp_path):
    words = [
        *BARELY,
        "rounds=3",
        "env.max_steps=6",
        "evaluation.selection_episodes=20",
        "evaluation.selection_steps=12",
    ]
    reached, missed = (train_tiny(toy("Counting"), tmp_path / str(t), *words, target_return=t).result for t in (1, 999))
    assert (reached.stopped_by, [record.selection.episodes for record in reached.rounds]) == ("target_return", [10])
    assert [record.selection.episodes for record in missed.rounds] == [2, 2, 2]


def test_rounds_stop_when_they_no_longer_help(tmp_path):
    result = train_tiny(toy("Fork"), tmp_path, *BARELY, "rounds=9", "patience=2", "dream.curiosity=0").result
    assert (result.stopped_by, len(result.rounds)) == ("patience", 3)


def test_rounds_that_search_for_a_reward_do_not_use_up_patience(tmp_path):
    assert len(train_tiny(toy("Fork"), tmp_path, *BARELY, "rounds=3", "patience=1").result.rounds) == 3


@pytest.mark.parametrize("dynamics", ["mlp", "mdn_rnn"])
def test_a_run_with_no_budget_keeps_to_the_steps_that_it_announces(tmp_path, capsys, dynamics):
    words = [*TINY, *GUARDED, f"dynamics.kind={dynamics}", "env.kwargs.length=99"]
    result = dreamray.train(toy("Counting"), *words, out=tmp_path).result
    [most] = re.findall(r"up to ([\d,]+) real steps", capsys.readouterr().err.partition("round 1")[0])
    assert result.real_steps <= int(most.replace(",", "")) < 2 * result.real_steps


def test_the_agent_kept_is_the_best_on_real_episodes(tmp_path, monkeypatch):
    play, agents = CoTraining._play, []

    def scored(self, *arguments, **options):
        play(self, *arguments, **options)
        if self._round > 1 and options.get("count_steps"):
            agents.append(agent_bytes(tmp_path))
        return Score(return_mean=[10, 30, 20][self._round - 1], return_sem=0, episodes=4)

    monkeypatch.setattr(CoTraining, "_play", scored)
    run = train_tiny("cartpole", tmp_path, rounds=3)
    assert run.result.best_round == 2
    assert agents[0] != agents[1] == agent_bytes(run)


def test_a_lucky_round_that_was_not_kept_does_not_block_a_better_agent(tmp_path, monkeypatch):
    play, returns = CoTraining._play, [[0.0, 200.0] * 10, [150.0], [40.0, 240.0] * 10]

    def scored(self, *arguments, **options):
        play(self, *arguments, **options)
        return Score.of(np.array(returns[self._round - 1]))

    monkeypatch.setattr(CoTraining, "_play", scored)
    assert train_tiny("cartpole", tmp_path, rounds=2).result.best_round == 1
    assert train_tiny("cartpole", tmp_path, rounds=3).result.best_round == 3


def test_a_run_stops_at_its_target(tmp_path):
    result = train_tiny(toy("Counting"), tmp_path, target_return=140, rounds=5).result
    assert (result.stopped_by, len(result.rounds)) == ("target_return", 1)


def test_a_lucky_episode_neither_beats_many_nor_reaches_the_target(tmp_path):
    many, lucky = Score.of(np.array([100.0, 300.0] * 10)), Score.of(np.array([250.0]))
    assert many.replaces(lucky, guessed_spread=100) and not lucky.replaces(many)
    result = train_tiny(toy("Counting"), tmp_path, "budget.real_steps=24", target_return=140, rounds=9).result
    # The budget has room for only three of the four episodes that would confirm it.
    assert (result.rounds[0].selection.episodes, result.stopped_by) == (3, "budget.real_steps")


def test_a_later_agent_is_kept_when_too_few_episodes_can_tell_it_from_an_earlier_one():
    easy_start, hard_start = Score.of(np.array([-2.0])), Score.of(np.array([-240.0]))
    assert hard_start.replaces(easy_start, guessed_spread=90)
    assert not Score.of(np.array([-1200.0])).replaces(easy_start, guessed_spread=90)
    assert not Score.of(np.array([-330.0, -150.0] * 20)).replaces(Score.of(np.array([-240.0, -60.0] * 20)))


def test_a_small_budget_is_spread_over_the_rounds(tmp_path):
    result = train_tiny(toy("Counting"), tmp_path, "budget.real_steps=300", rounds=4).result
    spent = np.diff([0] + [record.real_steps for record in result.rounds])
    assert len(spent) == 4 and spent.min() >= 40 and spent[0] >= 100


def test_seeds_differ(tmp_path, cartpole_run):
    assert agent_bytes(train_tiny("cartpole", tmp_path, seed=1)) != agent_bytes(cartpole_run)


def test_training_leaves_the_callers_random_state_and_threads_alone(tmp_path):
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    train_tiny("cartpole", tmp_path, rounds=1, threads=2)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert before[2] == torch.get_num_threads()


def test_the_result_file_has_its_figures(cartpole_run):
    result = json.loads((cartpole_run.folder / "result.json").read_text())
    assert result["real_steps"] == result["rounds"][-1]["real_steps"] > 0
    assert result["dream_steps"] > 0 and result["dream_return"] > 0 and 8 < result["random_return"] < 40
    total = result["seconds"].pop("total")
    assert total == pytest.approx(sum(result["seconds"].values()), abs=0.1)


def test_tensorboard_reads_losses_pictures_fitness_and_returns(beacon_run):
    events = EventAccumulator(str(beacon_run.folder / "tensorboard")).Reload()
    expected = {"codec/reconstruction", "dynamics/held_out_end", "controller/fitness", "round/dream_return"}
    assert expected <= set(events.Tags()["scalars"])
    assert set(events.Tags()["images"]) == {"reconstruction/obs", "real_and_dreamed/obs", "dream/obs"}
    [real] = events.Scalars("round/real_return")
    assert real.step == beacon_run.result.real_steps
    assert real.value == pytest.approx(beacon_run.result.rounds[0].selection.return_mean)
