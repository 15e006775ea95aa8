"""The MDN-RNN of Ha and Schmidhuber's World Models: the memory is an LSTM's `h` and `c`."""

from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from dreamray.core.episode import Batch
from dreamray.core.protocols import State
from dreamray.models.mixture_dynamics import MixtureDynamics, MixtureDynamicsConfig, Pack, Remember

# The cell is unbounded and drifts in long episodes, so a controller sees it clipped.
_CELL_LIMIT = 3.0


class MdnRnnConfig(MixtureDynamicsConfig):
    """The MDN-RNN of World Models: an LSTM with a mixture over the next code."""

    DEFAULTS: ClassVar = {"images": {"dynamics": {"stem": 128}}}
    SHAPING: ClassVar = (*MixtureDynamicsConfig.SHAPING, "stem")

    hidden: int = Field(32, ge=0, le=4096)
    """The LSTM's units. 0 leaves it out, which learns from fewer steps where an observation is the whole state."""

    stem: int = Field(0, ge=0, le=4096)
    """Units of a layer between the code and the LSTM; 0 feeds the code to it directly, as the paper does."""

    @model_validator(mode="after")
    def _something_sees_the_code(self) -> Self:
        if not self.hidden and not self.head:
            raise ValueError("hidden and head cannot both be 0")
        return self


class MdnRnn(MixtureDynamics):
    Config = MdnRnnConfig
    config: MdnRnnConfig

    def start(self, code: Tensor) -> State:
        state = super().start(code)
        return state | {"c": torch.zeros_like(state["h"])}

    def features(self, state: State) -> Tensor:
        features = super().features(state)
        if "c" in self.config.features:
            features[:, features.shape[1] - self.config.hidden :].clamp_(-_CELL_LIMIT, _CELL_LIMIT)
        return features

    def build_memory(self, code_size: int, action_size: int) -> None:
        stem = self.config.stem
        self.stem = nn.Sequential(nn.Linear(code_size, stem), nn.ReLU6()) if stem else nn.Identity()
        if self.config.hidden:
            self.lstm = nn.LSTM((stem or code_size) + action_size, self.config.hidden, batch_first=True)

    def _remember_all(
        self, current: Tensor, codes: Tensor, batch: Batch, guesses: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if not self.config.hidden:
            return current[..., :0], {}
        # Mixed precision may run cuDNN's LSTM in fp16, where small gradients vanish without loss scaling.
        with torch.autocast("cuda", enabled=False):
            return self.lstm(torch.cat([self.stem(current), batch.action], dim=2))[0], {}

    def _pack_memory(self, pack: Pack, input_range: Tensor) -> Remember:
        """The candidate's tanh(x) is 2 sigmoid(2x) - 1 here, so that one pass opens all four gates."""
        if not self.config.hidden:
            return lambda state, action: {"h": state["h"], "c": state["c"]}
        lstm = self.lstm.state_dict()
        doubled_candidate = input_range.new_tensor([1.0, 1.0, 2.0, 1.0]).repeat_interleave(self.config.hidden)
        weight = torch.cat([lstm["weight_ih_l0"], lstm["weight_hh_l0"]], dim=1) * doubled_candidate[:, None]
        if self.config.stem:
            unit_range = input_range.new_tensor([[0.0], [6.0]]).expand(2, self.config.stem)
            input_range = torch.cat([unit_range, input_range[:, len(self.change_scale) :]], dim=1)
        gates = pack(weight, (lstm["bias_ih_l0"] + lstm["bias_hh_l0"]) * doubled_candidate, input_range)

        @torch.no_grad()
        def remember(state: State, action: Tensor) -> State:
            opened = gates(torch.cat([self.stem(state["z"]), action, state["h"]], dim=1)).sigmoid_()
            write, keep, candidate, show = opened.chunk(4, dim=1)
            c = state["c"].mul_(keep).sub_(write).addcmul_(write, candidate, value=2)
            return {"h": c.tanh().mul_(show), "c": c}

        return remember


KIND = MdnRnn
