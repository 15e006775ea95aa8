"""Paying the controller for what is new while rewards are rare, and keeping the measure of that up to date."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.workers import Pools
from dreamray.core.episode import Episode
from dreamray.core.layout import Layout
from dreamray.core.seeds import seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.density import SAMPLE_SIZE, Density
from dreamray.models.ensemble import FIRST_UPDATES, steps_and_changes
from dreamray.training.model_fits import some_steps

# Rewards are rare if this share of the steps pay the same, and until this many steps have stood out.
_USUAL_SHARE, _ENOUGH_PRIZES = 0.9, 100
# Of the range of rewards.
_STANDING_OUT = 0.3
_LAST_STEP_COUNTS = 10
_LATER_UPDATES, _FREQUENT_UPDATES = 200, 32


def rarity(episodes: Sequence[Episode], actions: Layout) -> tuple[float, float]:
    """From 1 while no step has been better than another, to 0 once enough have; and the size of a prize.

    A cost of effort says nothing about where to go, so it is taken off first.
    """
    rewards = np.concatenate([episode.reward for episode in episodes], dtype=np.float64)
    ends = np.zeros(len(rewards), bool)
    ends[np.cumsum(list(map(len, episodes))) - 1] = [episode.ending == "terminated" for episode in episodes]
    spread_of_rewards = np.ptp(rewards)
    if actions.continuous and not ends.all():
        effort = np.concatenate(
            [np.square(e.action[:, actions.one_hot_size :]).sum(1, dtype=np.float64) for e in episodes]
        )
        if np.ptp(effort[~ends]):
            slope = np.cov(effort[~ends], rewards[~ends], bias=True)[0, 1] / effort[~ends].var()
            without = rewards - min(0, slope) * effort
            rewards = without if np.ptp(without[~ends]) < 1e-3 * np.ptp(rewards[~ends]) else rewards
    usual = np.median(rewards)
    is_usual = abs(rewards - usual) <= 1e-3 * spread_of_rewards
    # Where each step has a cost there is a way out, and fines do not show where.
    is_fined = (rewards < usual) & ~is_usual & (usual < -1e-3 * spread_of_rewards) & (is_usual.mean() > 0.5)
    is_plain = is_usual | is_fined
    # A reward that never varies still is a signal if episodes end sooner or later, unless it is zero.
    endings_tell = ends.any() and abs(usual) > 1e-3 * spread_of_rewards and (usual > 0 or is_plain.all())
    if is_plain.mean() < _USUAL_SHARE or endings_tell:
        return 0.0, 0.0
    if is_usual.all():
        return 1.0, float(max(10 * spread_of_rewards, abs(usual) * (not spread_of_rewards)) or 1)
    stands_out = ~is_fined & (abs(rewards - usual) > _STANDING_OUT * np.ptp(rewards))
    prizes = int((stands_out * np.where(ends, _LAST_STEP_COUNTS, 1)).sum())
    return max(0.0, 1 - prizes / _ENOUGH_PRIZES), float(np.ptp(rewards)) / (_LAST_STEP_COUNTS if ends.any() else 1)


@torch.no_grad()
def density_of(agent: Agent, cycle: Cycle) -> Density:
    return Density(agent.codec.encode(cycle.replay.whole.frames(SAMPLE_SIZE, np.random.default_rng(cycle.seed))).mean)


class EnsembleTrainer(Trainer):
    """The ensemble is the agent's if dreams carry a penalty. One that serves only curiosity is kept here."""

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        self.ensemble = agent.ensemble or agent.new_ensemble()
        self._optimiser = self.ensemble.optimiser()

    def fit(self, cycle: Cycle) -> None:
        later = _LATER_UPDATES if cycle.stretch is None else _FREQUENT_UPDATES
        updates = cycle.count(0, later) if self._optimiser.save() else FIRST_UPDATES
        with seeded(cycle.seed):
            self.ensemble.fit(*steps_and_changes(some_steps(cycle.replay)), updates, self._optimiser)

    def state_dict(self) -> dict[str, Tensor]:
        own = {} if self.agent.ensemble else self.ensemble.state_dict()
        return super().state_dict() | with_prefix("weights", own) | with_prefix("optimiser", self._optimiser.save())

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.ensemble.load_state_dict(under_prefix("weights", saved), strict=False)
        self._optimiser.load(under_prefix("optimiser", saved))
