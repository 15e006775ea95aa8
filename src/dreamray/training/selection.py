"""The end of a round: its record, and whether its agent replaces the one that the run has kept."""

import numpy as np

from dreamray.core.score import Score, usual_spread
from dreamray.core.seeds import training_seed
from dreamray.training.checkpoint import RunState
from dreamray.training.last_evaluation import estimated_returns
from dreamray.training.records import Progress, RoundRecord

# A round's agent is scored in dreams of about so many steps in all.
_DREAM_SCORE_STEPS, _LEAST_DREAMS, _MOST_DREAMS = 64_000, 8, 128


def end_round(state: RunState, score: Score | None, seed: int) -> None:
    """`score` is from the round's selection episodes, if it had any."""
    progress, number, dreamed = state.progress, state.progress.round, _dreamed_returns(state, seed)
    if is_kept := _replaces_the_kept(progress, score, float(dreamed.std(ddof=1))):
        state.folder.result.unlink(missing_ok=True)
        state.agent.save(state.folder.agent)
        progress.best_round, progress.final_score, progress.lacks_real_score = number, None, False
    record = RoundRecord(
        round=number,
        selection=score,
        dream_return=float(dreamed.mean()),
        temperature=state.agent.temperature,
        real_steps=progress.real_steps,
        fitted_shards=progress.fitted_shards,
    )
    progress.rounds.append(record)
    progress.round_cycles = progress.round_steps = 0
    state.count_time()
    progress.round_seconds.append(sum(progress.seconds.values()))
    returns = {"dream_return": record.dream_return} | ({"real_return": score.return_mean} if score else {})
    state.logger.scalars("round", number, progress.real_steps, returns)
    if not progress.estimate:
        lacking = "an env" if progress.config.is_offline else "steps to finish an episode"
        state.display.say(
            f"round {number}: real {score or f'not scored, for want of {lacking}'}, dream {record.dream_return:.5g}, "
            f"{progress.real_steps:,} real steps so far{', kept' if is_kept else ''}"
        )


def _dreamed_returns(state: RunState, seed: int) -> np.ndarray:
    progress = state.progress
    affordable = _DREAM_SCORE_STEPS * progress.config.env.action_repeat // max(1, progress.longest_episode)
    dreams = _LEAST_DREAMS if state.agent.follows_goals else min(max(affordable, _LEAST_DREAMS), _MOST_DREAMS)
    return estimated_returns(progress, state.agent, [training_seed(seed, "dream", n) for n in range(dreams)])


def _replaces_the_kept(progress: Progress, score: Score | None, dream_spread: float) -> bool:
    # Not against the kept round alone, or a row of slightly worse agents could add up.
    earlier = [record.selection for record in progress.rounds[: progress.best_round] if record.selection]
    since = [record.selection for record in progress.rounds[max(0, progress.best_round - 1) :] if record.selection]
    real_spread = usual_spread(since)
    return all(score is not None and score.replaces(each, dream_spread, real_spread) for each in earlier)
