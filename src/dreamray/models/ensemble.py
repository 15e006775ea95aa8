"""The one measure of doubt: small networks beside any dynamics model predict the next code, and disagree off the data.

Members that have seen enough of a noisy place all settle on its mean, so noise alone raises no doubt.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.soap import Soap
from dreamray.models.perceptron import Perceptron, Standardiser

FIRST_UPDATES = 300

_MEMBERS, _LAYERS = 4, (64, 64)
_BATCH, _LEARNING_RATE = 64, 3e-3
# This share of the data's own steps counts as inside it.
_COVERED = 0.98
# In typical steps. On simple data the members agree so well that any noise would count as outside it.
_LEAST_EDGE = 0.01
# In units of the usual disagreement. Far outside the data, any more says nothing.
_MOST_NOVELTY = 20.0


class Ensemble(nn.Module):
    levels: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.standardise = Standardiser(inputs)
        # With no norms and wide first weights, members part ways soon outside the data.
        self.members = Perceptron([inputs, *_LAYERS, outputs], _MEMBERS, last_gain=0.3, activation=torch.relu)
        self.members.weights[0].data *= 2
        # The disagreement on the data: its median, and its edge.
        self.register_buffer("levels", torch.ones(2))

    @torch.enable_grad()
    def fit(
        self, inputs: Tensor, targets: Tensor, updates: int = FIRST_UPDATES, optimiser: Soap | None = None
    ) -> float:
        """Each member draws its own rows, by torch's generator. Gives the last loss."""
        self.standardise.calibrate(inputs)
        standard, optimiser = self.standardise(inputs), optimiser or self.optimiser()
        for rows in torch.randint(len(inputs), (max(1, updates), _MEMBERS, _BATCH)):
            loss = functional.smooth_l1_loss(self.members(standard[rows]), targets[rows])
            loss.backward()
            optimiser.step(_LEARNING_RATE)
        levels = self.disagreement(inputs).quantile(torch.tensor([0.5, _COVERED]))
        self.levels.copy_(levels.maximum(torch.tensor([1e-6, _LEAST_EDGE])))
        return loss.item()

    def optimiser(self) -> Soap:
        return Soap(self.parameters(), weight_decay=0.02, sample_every=4, renew_every=60)

    def forward(self, inputs: Tensor) -> Tensor:
        """`[members, B, outputs]`."""
        return self.members(self.standardise(inputs), frozen=True)

    def disagreement(self, inputs: Tensor) -> Tensor:
        predictions = self(inputs)
        return (predictions - predictions.mean(0)).square().mean((0, 2)).sqrt()

    def novelty(self, code: Tensor, action: Tensor) -> Tensor:
        """About 0 on the data, and at most 1."""
        excess = self.disagreement(torch.cat([code, action], dim=1)) / self.levels[0] - 1
        return excess.clamp_(0, _MOST_NOVELTY) / _MOST_NOVELTY

    def outside(self, code: Tensor, action: Tensor) -> Tensor:
        """0 on the data, rising to 1 at twice the disagreement of its edge."""
        return (self.disagreement(torch.cat([code, action], dim=1)) / self.levels[1] - 1).clamp_(0, 1)


def steps_and_changes(batch: Batch) -> tuple[Tensor, Tensor]:
    """An ensemble's inputs and targets, from windows of one step. A change that was not seen counts as none."""
    codes = batch.obs["mean"]
    changes = codes.diff(dim=1)[:, 0] * batch.has_next
    return torch.cat([codes[:, 0], batch.action[:, 0]], dim=1), changes / changes.square().mean(0).sqrt().clamp(
        min=1e-6
    )
