"""Where M is unsure: several heads predict the next code, and their disagreement is a reward.

Heads that have seen enough of a noisy place all settle on its mean, so noise alone is not interesting.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.optimiser import AdamW

_HEADS, _UNITS = 5, 64
_UPDATES, _BATCH, _LEARNING_RATE = 400, 128, 5e-3
# In units of the disagreement on the data itself. Far outside it, any more says nothing.
_MOST = 20.0


class Curiosity(nn.Module):
    """A step is M's features and an action, side by side."""

    def __init__(self, steps: Tensor, changes: Tensor, weight: float, seed: int) -> None:
        """Fitted at once, on a sample of steps and of the changes in z that followed."""
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        sizes = [steps.shape[1], _UNITS, _UNITS, changes.shape[1]]
        # The last row of each is its bias. Wide first weights make heads part ways soon outside the data.
        self.layers = nn.ParameterList(
            torch.randn(_HEADS, before + 1, after, generator=generator) * gain / before**0.5
            for before, after, gain in zip(sizes[:-1], sizes[1:], (2.0, 1.0, 0.3), strict=True)
        )
        self.register_buffer("units", torch.stack([steps.mean(0), steps.var(0, correction=0).add(1e-2).sqrt()]))
        changes = changes / changes.square().mean(0).sqrt().clamp(min=1e-6)
        optimizer = AdamW(self.parameters())
        with torch.enable_grad():
            for update in range(_UPDATES):
                rows = torch.randint(len(steps), (_HEADS, _BATCH), generator=generator)
                functional.mse_loss(self._predict(steps[rows]), changes[rows]).backward()
                optimizer.step(_LEARNING_RATE * (1 - update / _UPDATES))
        self.requires_grad_(False)
        self._weight, self._usual = weight, max(1e-9, float(self._disagreement(steps).median()))

    def forward(self, steps: Tensor) -> Tensor:
        """About 0 on the data, and at most the weight."""
        return (self._disagreement(steps) / self._usual - 1).clamp_(0, _MOST) * (self._weight / _MOST)

    def _disagreement(self, steps: Tensor) -> Tensor:
        predictions = self._predict(steps.expand(_HEADS, -1, -1))
        return (predictions - predictions.mean(0)).square().mean((0, 2)).sqrt()

    def _predict(self, steps: Tensor) -> Tensor:
        centre, scale = self.get_buffer("units")
        values = (steps - centre) / scale
        for number, layer in enumerate(self.layers):
            values = torch.baddbmm(layer[:, -1:], values.relu() if number else values, layer[:, :-1])
        return values
