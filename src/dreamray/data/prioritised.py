"""Drawing windows so that rare rewards and endings are replayed more often."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dreamray.core.episode import Batch, Episode
from dreamray.data.sampler import Sampler

# This share of the windows holds an event, which is a kind of outcome that fewer than so many of the steps have.
_EVENT_SHARE, _RARE = 0.25, 0.02
# Drawing events more often makes them seem likelier, so that fades once a kind has been seen this many times.
_ENOUGH_EVENTS = 50
_SHORTEST_WINDOW = 16
_MOST_ROWS_A_ROW = 4


class Prioritised(Sampler):
    """Its windows start a multiple of `stride` steps into their episodes."""

    def __init__(self, episodes: Sequence[Episode], stride: int = 1) -> None:
        super().__init__(episodes)
        self._stride = stride

    def sample(
        self, rows: int, steps: int, rng: np.random.Generator, earliest: int = 0, recent_share: float = 0.0
    ) -> Batch:
        """About `rows * steps` steps. Long windows teach memory and short ones vary more, so a length is drawn."""
        window = max(min(steps, _SHORTEST_WINDOW), steps >> rng.integers(3))
        origin = self.origins(rows * steps, window, rng, recent_share)
        return self.windows(origin, int(self._spans(origin, window).max()))

    def origins(self, total: int, window: int, rng: np.random.Generator, recent_share: float = 0.0) -> np.ndarray:
        """Of windows that hold `total` steps together, or fewer where episodes are very short."""
        count = _MOST_ROWS_A_ROW * -(-total // window)
        origin = self.positions(count, rng, window // 4, recent_share)
        if events := self._events:
            for row in range(count - int(count * _EVENT_SHARE), count):
                places = events[rng.integers(len(events))]
                if rng.random() * len(places) > _ENOUGH_EVENTS:
                    continue
                number, step = places[rng.integers(len(places))]
                # An event that always came last in its window would teach the model to count.
                origin[row] = number, max(0, step - rng.integers(max(1, window - self._stride + 1)))
        origin[:, 1] -= origin[:, 1] % self._stride
        origin = rng.permutation(origin)
        return origin[: np.searchsorted(self._spans(origin, window).cumsum(), total) + 1]

    def excerpts(self, origin: np.ndarray, window: int) -> list[Episode]:
        """The same windows as episodes of their own."""
        return [
            self.episodes[number].part(first, first + span)
            for (number, first), span in zip(origin.tolist(), self._spans(origin, window).tolist(), strict=True)
        ]

    def _spans(self, origin: np.ndarray, window: int) -> np.ndarray:
        return np.minimum(self.lengths[origin[:, 0]] - origin[:, 1], window)

    @cached_property
    def _events(self) -> list[np.ndarray]:
        """The positions of each rare kind of step: paying more than usual, less or the same, and ending or not."""
        rewards = np.concatenate([self.episodes[number].reward for number in self._numbers])
        lengths = self.lengths[self._numbers]
        ends = lengths.cumsum()
        kinds = np.sign(rewards - np.median(rewards)).astype(int) + 1
        kinds[ends - 1] += 3 * self.terminated[self._numbers]
        events = []
        for kind in np.flatnonzero(np.bincount(kinds) < _RARE * len(kinds)):
            if len(steps := np.flatnonzero(kinds == kind)):
                chosen = np.searchsorted(ends, steps, side="right")
                events.append(np.stack([self._numbers[chosen], steps - (ends - lengths)[chosen]], axis=1))
        return events
