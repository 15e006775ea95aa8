"""The encoder and the dynamics model as one model, for fitting them together."""

from torch import Tensor, nn

from dreamray.core.episode import Batch
from dreamray.core.protocols import Gaussian
from dreamray.models.base import DynamicsModel
from dreamray.models.encoders.supervised import Labelled, Observed, Supervised


class Joint(nn.Module):
    def __init__(self, supervised: Supervised, dynamics: DynamicsModel) -> None:
        super().__init__()
        self.supervised, self.dynamics = supervised, dynamics

    def loss(self, frames: tuple[Observed, Labelled], batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        """The observations are those of the batch's windows, `[B, T+1, ...]`."""
        (obs, labelled), codec = frames, self.supervised.codec
        flat = codec.encode({key: values.flatten(0, 1) for key, values in obs.items()})
        posterior = Gaussian(*(part.unflatten(0, batch.seen.shape) for part in flat))

        def decoding(codes: Tensor, counted: Tensor) -> Tensor:
            return codec.error(codes[counted], {key: values[counted] for key, values in obs.items()})

        terms = self.dynamics.joint_loss(posterior, decoding, batch, guesses)
        if not self.dynamics.has_prior:
            terms["kl"] = codec.kl(Gaussian(*(part[batch.seen] for part in posterior)))
        return terms | self.supervised.label_terms(labelled)
