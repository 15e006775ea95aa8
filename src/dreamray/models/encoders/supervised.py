"""The encoder with further losses on labelled frames. Their heads serve only training, so no agent file has them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.models.config import LossConfig
from dreamray.models.encoders.codec import Codec

Observed = dict[str, Tensor]
# Frames and their labels, by the name of their loss.
Labelled = dict[str, tuple[Observed, Tensor]]

# As in Deep-TDA, a width counts far more than a centre, being far smaller.
_WIDTH_WEIGHT = 100.0


class Supervised(nn.Module):
    """`outputs` is the size of each head, by the name of its loss."""

    def __init__(self, codec: Codec, losses: dict[str, LossConfig], outputs: dict[str, int]) -> None:
        super().__init__()
        self.codec, self._losses = codec, losses
        # The last column is the bias.
        self._heads = {name: nn.Parameter(torch.zeros(size, codec.learned_size + 1)) for name, size in outputs.items()}
        self.heads = nn.ParameterList(self._heads.values())

    def loss(self, obs: Observed, labelled: Labelled) -> dict[str, Tensor]:
        return self.codec.loss(obs) | self.label_terms(labelled)

    def label_terms(self, labelled: Labelled) -> dict[str, Tensor]:
        terms = {}
        for name, (frames, labels) in labelled.items():
            config, code = self._losses[name], self.codec.learned_part(self.codec.encode(frames).mean)
            if config.kind == "tda":
                error = tda_error(code, labels[:, 0], code.new_tensor(config.centres), code.new_tensor(config.widths))
            else:
                answers = functional.linear(code, self._heads[name][:, :-1], self._heads[name][:, -1]).float()
                if config.kind == "regression":
                    error = functional.mse_loss(answers, labels)
                else:
                    error = functional.cross_entropy(answers, labels[:, 0].long())
            terms[f"label_{name}"] = config.weight * error
        return terms


def tda_error(code: Tensor, classes: Tensor, centres: Tensor, widths: Tensor) -> Tensor:
    """How far each class's mean and spread, in the first numbers of the code, are from their targets."""
    centres, widths = centres.view(len(centres), -1), widths.view(len(widths), -1)
    errors = []
    for number in classes.unique().long().tolist():
        spread, mean = torch.std_mean(code[classes == number, : centres.shape[1]], dim=0)
        errors.append((mean - centres[number]).square() + _WIDTH_WEIGHT * (spread - widths[number]).square())
    return torch.stack(errors).sum()
