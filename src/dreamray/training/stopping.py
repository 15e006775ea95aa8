"""When a run has had its last round."""

import math

from dreamray.training.budget import Budget
from dreamray.training.records import Progress, StopReason


def reason_to_stop(progress: Progress, has_new_logs: bool) -> StopReason | None:
    config = progress.config
    if not progress.rounds or (config.is_offline and (progress.stage or has_new_logs or progress.has_new_goal)):
        return None
    if _reached_target(progress):
        return "target_return"
    if len(progress.rounds) >= config.rounds:
        return "rounds"
    if _rounds_without_gain(progress) >= (config.patience or math.inf):
        return "patience"
    if progress.stage == progress.round_cycles == 0 and Budget(progress).is_spent:
        return "budget.real_steps"
    return None


def _reached_target(progress: Progress) -> bool:
    config, score = progress.config, progress.kept.selection
    affordable = Budget(progress).for_confirming / config.env.step_limit
    if score is None or config.target_return is None:
        return False
    is_confirmed = score.episodes >= min(config.evaluation.selection_episodes, affordable)
    return is_confirmed and score.return_mean - 2 * score.error >= config.target_return


def _rounds_without_gain(progress: Progress) -> int:
    returns = [
        record.selection.return_mean for record in progress.rounds[progress.aimless_rounds :] if record.selection
    ]
    return len(returns) - 1 - returns.index(max(returns)) if returns else 0
