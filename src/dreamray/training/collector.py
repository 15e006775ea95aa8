"""Playing real episodes on the workers within a step allowance: collecting, selecting and scoring."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.tasks import Played, RealTask
from dreamray.agents.workers import Workers
from dreamray.core.episode import Episode
from dreamray.core.score import Score
from dreamray.core.trainer import Metrics
from dreamray.data.store import EpisodeStore, in_shards
from dreamray.envs.config import EnvConfig
from dreamray.envs.real import WHOLE, Bounds

# A wave is at least this many tasks where it can be, and grows with the stage so as to fill many workers.
_MIN_WAVE_TASKS = 8
_WAVES_IN_A_LONG_STAGE = 8
_FAIR_EPISODES = 20


@dataclass
class Collector:
    """Plays until `total` episodes, or with `count_steps` until `total` raw steps, and never past `allowance`.

    Episodes go out in waves small enough that each could reach its time limit within the allowance, so that cuts
    only the very last. A cut episode is stored but not scored. None begins after `enough` steps.
    """

    workers: Workers
    env: EnvConfig
    seed_of: Callable[[int], int]
    total: int
    count_steps: bool = False
    allowance: int | None = None
    random_share: float = 0.0
    store: EpisodeStore | None = None
    enough: int | None = None
    most: int = 0  # raw steps, up to which `total` is raised while the episodes show too little
    bounds: Bounds = WHOLE

    def __post_init__(self) -> None:
        if self.count_steps and self.allowance is not None:
            self.total = min(self.total, self.allowance)
        self._last_start = min(steps for steps in (self.allowance, self.enough, math.inf) if steps is not None)
        self.real_steps, self._first_total = 0, self.total
        self._returns: list[float] = []  # NaN for a cut episode
        self._successes: list[float] = []
        self._longest = min(self.env.step_limit, self.bounds.episode_steps or self.env.step_limit)

    @property
    def done(self) -> int:
        return self.real_steps if self.count_steps else len(self._returns)

    @property
    def finished(self) -> bool:
        return self.done >= self.total or self.real_steps >= self._last_start

    @property
    def _whole_returns(self) -> list[float]:
        return [value for value in self._returns if not math.isnan(value)]

    def _raise_total(self) -> None:
        shows_little = len(self._returns) < _FAIR_EPISODES or len(set(self._whole_returns)) < 2
        while shows_little and 0 < self.total <= self.real_steps < self.most:
            self.total = min(self.most, self.total + self._first_total)

    def step(self) -> Metrics:
        left = None if self.allowance is None else self.allowance - self.real_steps
        played = len(self._returns)
        seeds = [self.seed_of(played + number) for number in range(self._wave_size())]
        record, batch = self.store is not None, self.env.batch
        task = partial(RealTask, allowance=left, random_share=self.random_share, record=record, bounds=self.bounds)
        tasks = [task(seeds[first : first + batch]) for first in range(0, len(seeds), batch)]
        results = map(self._count, self.workers.map(tasks))
        if self.store is None:
            list(results)
        else:
            for shard in in_shards(chain.from_iterable(results), self.store.spec):
                self.store.add(shard)
        self._raise_total()
        score = self.score()
        return {"return": score.return_mean} if score else {}

    def score(self) -> Score | None:
        """Over whole episodes; None if there is none."""
        returns = np.array(self._whole_returns)
        return Score.of(returns, self._successes) if len(returns) else None

    def save(self) -> dict[str, Tensor]:
        return {
            "steps": torch.tensor([self.real_steps, self.total]),
            "returns": torch.tensor(self._returns, dtype=torch.float64),
            "successes": torch.tensor(self._successes, dtype=torch.bool),
        }

    def load(self, saved: dict[str, Tensor]) -> None:
        (self.real_steps, total), self._returns = saved["steps"].tolist(), saved["returns"].tolist()
        self.total, self._successes = max(self.total, total), saved["successes"].tolist()

    def _count(self, played: Played) -> Sequence[Episode]:
        self.real_steps += played.steps
        self._returns += [math.nan if o.ending == "cut" else o.total_reward for o in played.outcomes]
        self._successes += [o.success for o in played.outcomes if o.ending != "cut" and o.success is not None]
        return played.episodes

    def _wave_size(self) -> int:
        length = self.real_steps / len(self._returns) if self._returns else self._longest
        per_episode = length if self.count_steps else 1
        wanted = math.ceil((self.total - self.done) / per_episode)
        tasks = max(_MIN_WAVE_TASKS, int(self.total / per_episode / self.env.batch / _WAVES_IN_A_LONG_STAGE))
        affordable = max(1, (self._last_start - self.real_steps) / self._longest)
        return int(min(wanted, affordable, tasks * self.env.batch))
