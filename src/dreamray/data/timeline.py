"""Logged episodes as one row of steps in the order of time, with short gaps bridged and marked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dreamray.core.names import DAY, TIME, Names
from dreamray.data.replay import Replay

# Of a longer log, the newest steps are used.
MOST_STEPS = 100_000
# After a longer gap, what came before it says too little.
_LONGEST_BRIDGE = 64
_BLOCKS = 30
# Days count as such where they have this many steps.
_STEPS_A_DAY = (12, 1500)


@dataclass(frozen=True)
class Timeline:
    """Row t holds an observation's code, and the action and the reward that followed it."""

    names: Names
    z: Tensor
    action: Tensor
    reward: Tensor
    is_step: Tensor  # The row and the next observation were logged.
    is_first: Tensor  # Nothing is known of the time before it.
    times: np.ndarray

    @classmethod
    def of(cls, replay: Replay, names: Names) -> Timeline:
        """Observations are interpolated over a gap, and so are actions."""
        episodes, period, size = replay.episodes, names.period or 1.0, replay.codes.shape[1]
        clocks = [e.labels[TIME][: len(e), 0] if names.period else np.zeros(len(e)) for e in episodes]
        places, rows, times, steps, firsts, end, due = list[np.ndarray](), [], [], [], [], 0, -np.inf
        for number in np.argsort([clock[0] for clock in clocks], kind="stable"):
            episode, clock, first = episodes[number], clocks[number], replay.firsts[number]
            gap = max(0, round((clock[0] - due) / period)) if names.period and places else np.inf
            start = end + int(gap) if gap <= _LONGEST_BRIDGE else int(places[-1][-1]) + 1 if places else 0
            firsts += [start] * (gap > _LONGEST_BRIDGE)
            acted = np.column_stack([episode.action, episode.reward])
            own = np.hstack([replay.codes[first : first + len(episode) + 1], np.vstack([acted, acted[-1:]])])
            places.append(start + np.arange(episode.known_frames))
            rows.append(own[: episode.known_frames])
            times.append(np.append(clock, clock[-1] + period)[: episode.known_frames])
            steps.append(places[-1][:-1])
            end, due = start + len(episode), clock[-1] + period
        # Where one episode's last observation is the next one's first, the later row has the action.
        known, every = np.concatenate(places), np.arange(max(own[-1] for own in places) + 1)[-MOST_STEPS:]
        known, chosen = np.unique(known[::-1], return_index=True)
        table = np.column_stack([np.concatenate(rows), np.concatenate(times)])[::-1][chosen]
        table = np.stack([np.interp(every, known, column) for column in table.T], axis=1)
        z, action, reward = torch.tensor(table[:, :-1], dtype=torch.float32).tensor_split([size, -1], dim=1)
        is_step, is_first = (
            torch.from_numpy(np.isin(every, own)) for own in (np.concatenate(steps), [every[0], *firsts])
        )
        return cls(names, z, action, reward[:, 0], is_step, is_first, table[:, -1])

    def __len__(self) -> int:
        return len(self.z)

    @cached_property
    def following(self) -> Tensor:
        return torch.cat([self.z[1:], self.z[-1:]])

    @cached_property
    def spreads(self) -> Tensor:
        """Of the code's numbers, and then of the action's."""
        spreads = torch.cat([self.z, self.action], dim=1).std(0, correction=0)
        return spreads.where(spreads > 1e-6, 1)

    @cached_property
    def steps_left(self) -> Tensor:
        """From each row to the last one before a fresh start."""
        lasts = self.is_first.roll(-1).nonzero()[:, 0]
        return lasts[self.is_first.cumsum(0) - 1] - torch.arange(len(self))

    @property
    def steps_a_day(self) -> float | None:
        """If a day is the natural unit of this log."""
        steps = DAY / self.names.period if self.names.is_dated and self.names.period else 0
        return steps if _STEPS_A_DAY[0] <= steps <= _STEPS_A_DAY[1] else None

    @cached_property
    def blocks(self) -> Tensor:
        """The number of each row's stretch of time. Stretches count as independent, where single steps do not."""
        return torch.arange(len(self)) * _BLOCKS // len(self)

    @property
    def days(self) -> Tensor:
        """The same in whole days, if those count."""
        if not (day := self.steps_a_day):
            return self.blocks
        return (torch.arange(len(self)) / day).long().clamp(max=max(0, round(len(self) / day) - 1))

    def settled(self, steps: int) -> Tensor:
        """Flags of the steps that do not come so soon after a fresh start, or after a gap of several steps."""
        missing = ~self.is_step
        in_outage = self.is_first | (missing & missing.roll(1) & missing.roll(2))
        counts = torch.cat([in_outage.new_zeros(steps), in_outage]).cumsum(0)
        flags = self.is_step & (counts[steps:] == counts[:-steps])
        return flags if 2 * flags.sum() > self.is_step.sum() else self.is_step
