"""What a controller would earn on the plant, by models that it was not trained against."""

import math
from typing import Literal

import torch
from torch import Tensor

from dreamray.agents.bptt import Bptt
from dreamray.agents.goal import Goal
from dreamray.core.settings import Settings
from dreamray.envs.wording import printable
from dreamray.models.beside_the_log import BesideTheLog, Paths

# The log is dreamed in stretches of at most so many steps, and no more than so many of those.
_LONGEST_DREAM, _MOST_DREAMS = 1000, 36
# All members have one form, and so share errors that a controller profits from. These shares of a gain are taken off
# it, and doubted.
_SHARED_BIAS, _SHARED_ERROR = 0.05, 0.07
# Of the logged reward, on each side of any gain.
_LEAST_DOUBT = 0.01
_MOST_CORRELATION = 0.7
# On each side of a gain. The narrowing makes the reward's interval hold 9 times in 10.
_DEVIATIONS, _NARROWING = 2.1, 0.84
# They lie this many deviations apart.
_QUARTILES, _QUARTILE_RANGE = torch.tensor([0.25, 0.75], dtype=torch.float64), 1.35


class Estimate(Settings):
    """The reward's interval is meant to hold the truth 9 times in 10, and the gain's 19 times in 20."""

    low: float
    high: float
    """Of the true reward of a step, on days like the logged ones."""
    gain_low: float
    gain_high: float
    """Over the logged controller on the same days, as a share of the absolute value of its reward."""
    outside_limits: float
    """The expected share of steps with an observation outside its limits."""
    logged_reward: float
    logged_outside_limits: float
    model: Literal["linear", "narx"]
    acts_as_logged: bool = False
    reason: str = ""
    """Why no gain can be promised, if so."""
    experiment: str = ""
    """What would help then."""

    @property
    def finding(self) -> str:
        if self.acts_as_logged:
            return f"No gain can be promised, since {self.reason}. The controller acts as the logged one."
        gain = f"{self.gain_low:+.1%} to {self.gain_high:+.1%}"
        return f"The controller should earn {gain} against the logged one, on the same days."

    @property
    def details(self) -> str:
        reward = (
            f"The reward of a step should be {self.low:.4g} to {self.high:.4g}; the log has {self.logged_reward:.4g}."
        )
        shares = f"{self.outside_limits:.2%} of steps should break a limit, against {self.logged_outside_limits:.2%}."
        return f"{reward} {shares}" if self.outside_limits or self.logged_outside_limits else reward

    def __str__(self) -> str:
        return "\n".join(map(printable, filter(None, [self.finding, self.details, self.experiment])))


@torch.no_grad()
def dream_the_log(controller: Bptt, beside: BesideTheLog) -> Paths:
    log = beside.log
    ages = torch.arange(len(log)) - log.is_first.nonzero()[log.is_first.cumsum(0) - 1, 0]
    firsts = ((ages % _LONGEST_DREAM == 0) & (log.steps_left > 0)).nonzero()[:, 0]
    steps = min(_LONGEST_DREAM, int(log.steps_left.max()))
    firsts = firsts[:: -(-len(firsts) * steps // (_MOST_DREAMS * _LONGEST_DREAM))]
    return beside.dream(firsts, steps, lambda state, _: controller.decide(beside.model, state))


def estimate(paths: Paths, beside: BesideTheLog, goal: Goal) -> Estimate:
    log, rows, learned = beside.log, paths.rows[paths.counts], beside.model.judging_rewards
    rewards = goal.reward(paths.steps, learned).transpose(1, 2)[paths.counts].double()
    logged = (
        part[rows, None, None].expand(-1, beside.members.members, 1, -1) for part in (log.z, log.action, log.following)
    )
    # By the same function, so that a learned one's error cancels.
    gains, real = rewards - goal.reward(list(logged), learned)[..., 0], goal.logged_rewards(log)[rows].double()
    gain, blocks = float(gains.mean(0).quantile(0.5)), log.days[rows].unique(return_inverse=True)[1]
    count, typical = int(blocks.max()) + 1, gains.quantile(0.5, dim=1)
    # By quantiles, since a member that is unstable over months says nothing of the plant.
    doubt = math.hypot(float(gains.mean(0).quantile(_QUARTILES).diff()) / _QUARTILE_RANGE, _SHARED_ERROR * gain)
    # It is close to the 97.5% point of Student's t.
    t = 1.96 + 2.4 / max(count - 1.8, 0.2)
    of_gain, of_reward = (
        _DEVIATIONS * doubt,
        _NARROWING * t * math.hypot(doubt, _standard_error(typical + real, blocks)),
    )
    outside = goal.is_outside(paths.z[1:]).transpose(1, 2)[paths.counts].float().mean(0).sort().values
    base, unit = float(real.mean()), abs(float(real.mean())) or 1.0
    gain, of_gain = gain - _SHARED_BIAS * abs(gain), max(of_gain, _LEAST_DOUBT * unit)
    return Estimate(
        low=base + gain - of_reward,
        high=base + gain + of_reward,
        gain_low=(gain - of_gain) / unit,
        gain_high=(gain + of_gain) / unit,
        outside_limits=float(outside[: len(outside) - len(outside) // 10].mean()),
        logged_reward=base,
        logged_outside_limits=float(goal.is_outside(log.following[rows]).float().mean()),
        model="narx" if beside.members.has_network else "linear",
    )


def _standard_error(values: Tensor, blocks: Tensor) -> float:
    """Of their mean. Neighbouring blocks are alike, as days are in their weather, and so count for fewer."""
    means = torch.bincount(blocks, values) / torch.bincount(blocks)
    if len(means) < 3 or not means.std():
        return float(values.std(correction=0))
    centred = means - means.mean()
    correlation = float(centred[1:] @ centred[:-1] / (centred @ centred))
    correlation = min(max(correlation, 0), _MOST_CORRELATION)
    return float(means.std()) * math.sqrt((1 + correlation) / (1 - correlation) / len(means))
