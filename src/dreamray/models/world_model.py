"""The world model: an encoder with its decoder, and a dynamics model of its codes."""

import torch
from torch import Tensor, nn

from dreamray.core.episode import Batch
from dreamray.core.protocols import Gaussian, State
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel
from dreamray.models.encoders.codec import Codec
from dreamray.models.encoders.supervised import Labelled, Observed, Supervised
from dreamray.models.state_space import StateSpaceModel


class WorldModel(nn.Module):
    """All that involves observations. Dreams never do, so they take `dynamics` alone.

    A state is the dynamics model's, with any frames that the encoder stacks.
    """

    def __init__(
        self, codec: Codec, dynamics: DynamicsModel, expectation: float = 0.0, labels: Supervised | None = None
    ) -> None:
        super().__init__()
        self.codec, self.dynamics, self.labels, self._expectation = codec, dynamics, labels, expectation

    def initial(self, obs: Observed) -> State:
        stacks = self.codec.stack(obs)
        return self._with_frames(self.dynamics.start(self.codec.encode(stacks).mean), stacks)

    def observe(self, state: State, action: Tensor, obs: Observed) -> State:
        """If `obs` is empty, as for a lost frame, the forecast stands in for it."""
        codec, dynamics, earlier = self.codec, self.dynamics, under_prefix("frames", state)
        if not obs:
            expected = dynamics.expect(state, action)
            return self._with_frames(expected, codec.stack(self.decode(expected), earlier) if codec.frames else {})
        stacks = codec.stack(obs, earlier)
        code = codec.encode(stacks).mean
        if self._expectation:
            forecast = dynamics.code(dynamics.expect(state, action))
            (chosen, seen), (_, numbers) = map(codec.layout.split, (code, forecast))
            code = torch.cat([chosen, seen.lerp(numbers, self._expectation)], dim=1)
        return self._with_frames(dynamics.observe(state, action, code), stacks)

    def decode(self, state: State) -> Observed:
        return self.codec.decode(self.dynamics.code(state))

    def usual(self) -> Observed:
        """One row: the data's mean, for plain numbers."""
        return self.codec.decode(torch.zeros(1, self.codec.code_size))

    def loss(
        self, frames: tuple[Observed, Labelled] | Gaussian, batch: Batch, guesses: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Of fitting both parts together. The observations are those of the batch's windows, `[B, T+1, ...]`.

        A state-space model may be given their stored codes instead, and its encoder then learns nothing.
        """
        if isinstance(frames, Gaussian):
            assert isinstance(self.dynamics, StateSpaceModel)
            return self.dynamics.loss_of_stored(frames, batch, guesses)
        (obs, labelled), codec = frames, self.codec
        seen = batch.seen

        def at(places: Tensor) -> Observed:
            return {key: values.flatten(0, 1).index_select(0, places) for key, values in obs.items()}

        # Padding is not encoded, and its noise is only kept from being zero.
        known = seen.flatten().nonzero()[:, 0]
        posterior = Gaussian(
            *(
                part.new_full((seen.numel(), part.shape[1]), filler).index_copy(0, known, part).unflatten(0, seen.shape)
                for part, filler in zip(codec.encode(at(known)), (0.0, 1.0), strict=True)
            )
        )

        def decoding(codes: Tensor, counted: Tensor) -> Tensor:
            places = counted.flatten().nonzero()[:, 0]
            return codec.error(codes[counted], at(places), at(places - (places % seen.shape[1] > 0).long()))

        terms = self.dynamics.joint_loss(posterior, decoding, batch, guesses)
        if not self.dynamics.has_prior:
            terms["kl"] = codec.kl(Gaussian(*(part[batch.seen] for part in posterior)))
        return terms | (self.labels.label_terms(labelled) if self.labels else {})

    def _with_frames(self, state: State, stacks: Observed) -> State:
        return state | with_prefix("frames", {key: stacks[key] for key in self.codec.frames})
