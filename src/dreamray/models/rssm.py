"""The recurrent state-space model: its memory is an LSTM."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.protocols import State
from dreamray.models.mdn_rnn import MdnRnn, MdnRnnConfig
from dreamray.models.state_space import StateSpaceConfig, StateSpaceModel

_LONGEST_MEMORY, _WRITE = 5.0, 0.5


class RssmConfig(StateSpaceConfig, MdnRnnConfig):
    """An encoder, an LSTM, a mixture and a decoder that are trained together, for images, grids and choices."""

    DEFAULTS: ClassVar = {"always": {"dynamics": {"stem": 128}}}


class _ResumingLstm(MdnRnn):
    """Its windows start from guesses of its state."""

    # A fused LSTM gives its cell only at the end of a call.
    guess_stride = 8

    def build_memory(self, code_size: int, action_size: int) -> None:
        super().build_memory(code_size, action_size)
        self.guess_size = 2 * self.config.hidden
        # Its cells start out as running averages over a few steps to many (chrono initialisation).
        write, keep, _, _ = self.lstm.state_dict()["bias_hh_l0"].chunk(4)
        keep.copy_(torch.linspace(0, _LONGEST_MEMORY, len(keep)))
        write.copy_(-_WRITE * keep)

    def guess(self, state: State) -> Tensor:
        return torch.cat([state["h"], functional.softsign(state["c"] / 4)], dim=1)

    def resume(self, code: Tensor, guess: Tensor) -> State:
        h, squeezed = guess.chunk(2, dim=1)
        return self.start(code) | {"h": h.contiguous(), "c": 4 * squeezed / (1 - squeezed.abs()).clamp(min=0.01)}

    def _remember_all(
        self, current: Tensor, codes: Tensor, batch: Batch, guesses: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Rows whose episode has ended are left out of the later calls."""
        assert guesses is not None
        order = batch.valid.sum(1).argsort(descending=True, stable=True)
        state, pieces = self.resume(current[order, 0], guesses[order, 0]), []
        h, c = state["h"][None], state["c"][None]
        inputs = torch.cat([self.stem(current), batch.action], dim=2)[order].float()
        counts = batch.valid[:, :: self.guess_stride].sum(0).tolist()
        for place, (part, rows) in enumerate(zip(inputs.split(self.guess_stride, dim=1), counts, strict=True), 1):
            outputs = part.new_zeros(0, part.shape[1], self.config.hidden)
            if rows:
                with torch.autocast("cuda", enabled=False):
                    outputs, (h, c) = self.lstm(part[:rows], (h[:, :rows], c[:, :rows]))
                if place < guesses.shape[1]:
                    guesses[order[:rows], place] = self.guess({"h": h[0].detach(), "c": c[0].detach()})
            pieces.append(functional.pad(outputs, (0, 0, 0, 0, 0, len(order) - rows)))
        return torch.cat(pieces, dim=1)[order.argsort()], {}


class Rssm(StateSpaceModel, _ResumingLstm):
    Config = RssmConfig


KIND = Rssm
