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
from dreamray.core.job import Metrics
from dreamray.core.score import Score
from dreamray.data.store import EpisodeStore, in_shards
from dreamray.envs.config import EnvConfig
from dreamray.envs.real import WHOLE, Bounds

# A wave is at least this many tasks where it can be, and grows with the stage so as to fill many workers.
_MIN_WAVE_TASKS = 8
_WAVES_IN_A_LONG_STAGE = 8
_MOST_GROWTH = 2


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
    random_share: float | None = None
    store: EpisodeStore | None = None
    enough: int | None = None
    target: float = math.inf
    enough_on_target: int | None = None  # This takes the place of `enough` while the mean return reaches the target.
    bounds: Bounds = WHOLE
    stickiness: float = 0.0
    untried: Tensor | None = None
    # This is told the steps so far, and the mean return of episodes that were played side by side.
    on_episodes: Callable[[int, float], None] = lambda steps, mean_return: None

    def __post_init__(self) -> None:
        if self.count_steps and self.allowance is not None:
            self.total = min(self.total, self.allowance)
        self.real_steps = 0
        self._returns: list[float] = []  # NaN for a cut episode
        self._successes: list[float] = []
        self._longest = min(self.env.step_limit, self.bounds.episode_steps or self.env.step_limit)

    @property
    def done(self) -> int:
        return self.real_steps if self.count_steps else len(self._returns)

    @property
    def finished(self) -> bool:
        limits = (steps for steps in (self.allowance, self._enough) if steps is not None)
        return self.done >= self.total or any(self.real_steps >= steps for steps in limits)

    @property
    def _enough(self) -> int | None:
        score = self.score() if self.enough_on_target else None
        return self.enough_on_target if score and score.return_mean >= self.target else self.enough

    @property
    def _whole_returns(self) -> list[float]:
        return [value for value in self._returns if not math.isnan(value)]

    def update(self) -> Metrics:
        left = None if self.allowance is None else self.allowance - self.real_steps
        played = len(self._returns)
        seeds = [self.seed_of(played + number) for number in range(self._wave_size())]
        record, batch = self.store is not None, self.env.batch
        task = partial(
            RealTask,
            allowance=left,
            random_share=self.random_share,
            record=record,
            bounds=self.bounds,
            stickiness=self.stickiness,
            untried=self.untried,
        )
        tasks = [task(seeds[first : first + batch]) for first in range(0, len(seeds), batch)]
        results = map(self._count, self.workers.map(tasks))
        if self.store is None:
            list(results)
        else:
            for shard in in_shards(chain.from_iterable(results), self.store.spec):
                self.store.add(shard)
        score = self.score()
        return {"return": score.return_mean} if score else {}

    def score(self) -> Score | None:
        """Over whole episodes; None if there is none."""
        returns = np.array(self._whole_returns)
        return Score.of(returns, self._successes) if len(returns) else None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            "steps": torch.tensor(self.real_steps),
            "returns": torch.tensor(self._returns, dtype=torch.float64),
            "successes": torch.tensor(self._successes, dtype=torch.bool),
        }

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.real_steps = int(saved["steps"])
        self._returns, self._successes = saved["returns"].tolist(), saved["successes"].tolist()

    def _count(self, played: Played) -> Sequence[Episode]:
        self.real_steps += played.steps
        self._returns += [math.nan if o.ending == "cut" else o.total_reward for o in played.outcomes]
        self._successes += [o.success for o in played.outcomes if o.ending != "cut" and o.success is not None]
        if whole := [outcome.total_reward for outcome in played.outcomes if outcome.ending != "cut"]:
            self.on_episodes(self.real_steps, sum(whole) / len(whole))
        return played.episodes

    def _wave_size(self) -> int:
        length = self.real_steps / len(self._returns) if self._returns else self._longest
        episodes = self.total / length if self.count_steps else self.total
        tasks = max(_MIN_WAVE_TASKS, int(episodes / self.env.batch / _WAVES_IN_A_LONG_STAGE))

        def fitting(steps: int) -> float:
            """A few short episodes say little about the rest, so their length is trusted for only a few more."""
            left = steps - self.real_steps
            return max(left / self._longest, min(left / length, _MOST_GROWTH * len(self._returns)))

        sizes = [math.ceil(fitting(self.total)) if self.count_steps else self.total - self.done, tasks * self.env.batch]
        # Only the allowance must hold if every episode reaches its time limit.
        sizes += [] if self.allowance is None else [(self.allowance - self.real_steps) // self._longest]
        sizes += [] if self._enough is None else [int(fitting(self._enough))]
        return max(1, min(sizes))
