"""A behaviour prior: the model's guess of the stored action, from all episodes, so that old skills are replayed."""

from torch import Tensor, nn

from dreamray.core.layout import Layout

_UNITS = 64


class BehaviourPrior(nn.Sequential):
    """From z and h to a controller's outputs: the logits of choices, then numbers."""

    def __init__(self, inputs: int, action: Layout) -> None:
        super().__init__(
            nn.Linear(inputs, _UNITS), nn.SiLU(), nn.Linear(_UNITS, _UNITS), nn.SiLU(), nn.Linear(_UNITS, action.size)
        )
        self._layout = action

    def loss(self, inputs: Tensor, action: Tensor) -> Tensor:
        (logits, guessed), (chosen, numbers) = self._layout.split(self(inputs).float()), self._layout.split(action)
        return ((guessed - numbers).square().sum() - (self._layout.log_probs(logits) * chosen.T).sum()) / len(action)
