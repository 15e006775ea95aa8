"""A dynamics model as a user would plug it in."""

import torch

import dreamray
from dreamray.models.encoders.vector import VectorCodec


class Gru(dreamray.MixtureDynamics):
    def build_memory(self, code_size, action_size):
        self.cell = torch.nn.GRUCell(code_size + action_size, self.config.hidden)

    def remember(self, state, action):
        return {"h": self.cell(torch.cat([state["z"], action], dim=1), state["h"])}


class _Doubled(VectorCodec):
    def encode(self, obs):
        code = super().encode(obs)
        return code._replace(mean=2 * code.mean)

    def decode(self, code):
        return super().decode(code / 2)


class DoublingGru(Gru):
    class Encoder(dreamray.Codec):
        def make_part(self, key, shape, spec, config):
            return _Doubled(shape[0])
