"""A memory that needs no training: the last few values of each number, and its running averages at many time scales."""

import torch
from torch import Tensor, nn

from dreamray.data.timeline import Timeline

LAGS = 8
TIME_SCALES = (3, 6, 12, 24, 48, 96)
DEPTH = LAGS + len(TIME_SCALES)


class History(nn.Module):
    """A memory is `[..., channels * DEPTH]`, lags first. Its channels are the code and the action that led to it."""

    transition: Tensor
    usual_action: Tensor

    def __init__(self, action_size: int) -> None:
        super().__init__()
        rates = 1 / torch.tensor(TIME_SCALES)
        kept = torch.block_diag(torch.ones(LAGS - 1).diag(1), (1 - rates).diag())
        self.register_buffer(
            "transition", torch.vstack([kept, torch.cat([torch.eye(LAGS)[0], rates])]), persistent=False
        )
        self.register_buffer("usual_action", torch.zeros(action_size))

    def start(self, code: Tensor) -> Tensor:
        """As if all had been at rest."""
        return torch.cat([code, self.usual_action.expand(len(code), -1)], dim=1).repeat_interleave(DEPTH, dim=1)

    def forward(self, memory: Tensor, action: Tensor, code: Tensor) -> Tensor:
        newest = torch.cat([code, action], dim=-1).unsqueeze(-1)
        return (torch.cat([memory.unflatten(-1, (-1, DEPTH)), newest], dim=-1) @ self.transition).flatten(-2)

    def along(self, log: Timeline) -> Tensor:
        """The memory at each row. Stretches with a fresh start each are followed side by side."""
        memories = torch.empty(len(log), (log.z.shape[1] + log.action.shape[1]) * DEPTH)
        firsts = log.is_first.nonzero()[:, 0]
        longest_first, order = log.steps_left[firsts].sort(descending=True, stable=True)
        rows, lengths = firsts[order], longest_first.tolist()
        memories[rows] = memory = self.start(log.z[rows])
        for step in range(lengths[0]):
            while lengths[-1] <= step:
                rows, memory = rows[:-1], memory[:-1]
                lengths.pop()
            memory, rows = self(memory, log.action[rows], log.z[rows + 1]), rows + 1
            memories[rows] = memory
        return memories


def columns(*kinds: tuple[Tensor, int, tuple[int, ...]]) -> Tensor:
    """Flags of a memory's numbers. Each kind is flags of some channels, with their count of lags and their averages."""
    chosen = torch.zeros(len(kinds[0][0]), DEPTH, dtype=torch.bool)
    for channels, lags, scales in kinds:
        chosen |= channels.unsqueeze(1) & torch.tensor(
            [n < lags for n in range(LAGS)] + [s in scales for s in TIME_SCALES]
        )
    return chosen.flatten()
