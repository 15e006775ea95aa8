"""The MDN-RNN of Ha and Schmidhuber's World Models, with reward and termination heads."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.protocols import State, Step
from dreamray.models.codecs.vector import spread
from dreamray.models.config import MdnRnnConfig, Precision
from dreamray.models.foresight import Foresight
from dreamray.models.mixture import Mixture
from dreamray.models.products import Product, make_product

# The cell is unbounded and drifts in long episodes, so a controller sees it clipped.
_CELL_LIMIT = 3.0
# How far a dream may leave the codes seen so far, as a share of their range.
_CODE_MARGIN = 0.05


class _Products(NamedTuple):
    gates: Product
    head: Product | None
    mixture: Product
    outcome: Product


class MdnRnn(nn.Module):
    """The state is the code `z` with the LSTM's `h` and `c`. The mixture is over the change in z.

    `loss` runs whole windows through torch's LSTM. Single steps use the same weights, packed on first use
    and dropped whenever the model is trained or loaded.
    """

    change_scale: Tensor
    code_range: Tensor
    reward_centre: Tensor
    reward_scale: Tensor
    reward_range: Tensor

    def __init__(self, code_size: int, action_size: int, config: MdnRnnConfig) -> None:
        super().__init__()
        self.config = config
        self.precision: Precision = "fp32"  # of `imagine`; real steps are always followed in fp32
        self.mixture = Mixture(code_size, config.mixtures, config.joint_mixture)
        self.noise_size = self.mixture.noise_size
        self.feature_size = code_size + config.hidden * (len(config.features) - 1)
        inputs = code_size + action_size
        self.lstm = nn.LSTM(inputs, config.hidden, batch_first=True)
        # One layer feeds both outputs: the mixture gets `head` of its units, and the outcome the rest.
        self._head_units = [config.head, (config.head + 1) // 2]
        self.head = nn.Linear(inputs + config.hidden, sum(self._head_units)) if config.head else None
        self.mixture_output = nn.Linear(self._head_units[0] or config.hidden, self.mixture.output_size)
        self.outcome_output = nn.Linear(self._head_units[1] or config.hidden, 2)
        nn.init.constant_(self.outcome_output.bias[1:], -4.0)  # endings are rare
        reach = min(config.foresight_steps, config.window // 2)
        has_foresight = config.foresight_weight and reach >= 2
        self.foresight = Foresight(config.hidden, action_size, reach, config.end_dropout) if has_foresight else None
        self.register_buffer("change_scale", torch.ones(code_size))
        self.register_buffer("code_range", torch.tensor([[-4.0], [4.0]]).repeat(1, code_size))
        self.register_buffer("reward_centre", torch.zeros(()))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("reward_range", torch.tensor([-1.0, 1.0]))
        self._packed: dict[Precision, _Products] = {}
        self.register_load_state_dict_post_hook(lambda module, _: module._packed.clear())

    def train(self, mode: bool = True) -> Self:
        self._packed.clear()
        return super().train(mode)

    def calibrate(self, codes: Tensor, batch: Batch) -> None:
        """Fix the units of the outputs from a sample of windows, before the first fit."""
        # Not the spread: a clock's change has none, yet is far from zero.
        typical_change = codes.diff(dim=1)[batch.has_next].square().mean(0).sqrt()
        self.change_scale.copy_(torch.where(typical_change > 0, typical_change, 1.0))
        rewards = batch.reward[batch.valid]
        self.reward_centre.copy_(rewards.mean())
        # In units of its own spread, a nearly constant reward's rare blips would swamp the other losses.
        self.reward_scale.copy_(spread(rewards).maximum(rewards.mean().abs() / 2))

    def confine(self, code_range: Tensor, reward_range: Tensor) -> None:
        """Keep dreams near what has been seen. Each range is a pair of lowest and highest."""
        low, high = code_range
        margin = _CODE_MARGIN * (high - low)
        self.code_range.copy_(torch.stack([low - margin, high + margin]))
        self.reward_range.copy_(reward_range)
        self._packed.clear()

    def loss(self, codes: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Weighted terms for `codes` of `[B, T+1, Z]`. Padding counts for nothing."""
        valid = batch.valid
        current = codes[:, :-1]
        if self.training and self.config.jitter:
            current = current + torch.randn_like(current) * (self.config.jitter * self.change_scale)
        inputs = torch.cat([current, batch.action], dim=2)
        memory = self.lstm(inputs)[0]
        for_mixture = for_outcome = memory[valid]
        if self.head is not None:
            units = functional.relu6(self.head(torch.cat([inputs[valid], for_mixture], dim=1)))
            for_mixture, for_outcome = units.split(self._head_units, dim=1)
        change = (codes[:, 1:] - current)[valid] / self.change_scale
        surprise = self.mixture.negative_log_likelihood(self.mixture_output(for_mixture), change)
        has_next = batch.has_next[valid]
        reward = self.outcome_output(for_outcome)[:, 0]
        end = self.outcome_output(functional.dropout(for_outcome, self.config.end_dropout, self.training))[:, 1]
        reward_error = functional.mse_loss(reward, (batch.reward[valid] - self.reward_centre) / self.reward_scale)
        end_error = functional.binary_cross_entropy_with_logits(end, batch.terminated[valid].float())
        terms = {
            "code": surprise[has_next].sum() / has_next.sum().clamp(min=1),
            "reward": self.config.reward_weight * reward_error,
            "end": self.config.end_weight * end_error,
        }
        if self.foresight is not None:
            terms["foresight"] = self.config.foresight_weight * self.foresight.loss(memory, batch)
        return terms

    def start(self, code: Tensor) -> State:
        shape = (len(code), self.config.hidden)
        return {"z": code, "h": code.new_zeros(shape), "c": code.new_zeros(shape)}

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        h, c = self._remember(state, action, self._products("fp32").gates)
        return {"z": next_code, "h": h, "c": c}

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return self.mixture.shape_noise(uniform)

    def imagine(self, state: State, action: Tensor, noise: Tensor, temperature: float) -> Step:
        products = self._products(self.precision)
        h, c = self._remember(state, action, products.gates)
        if products.head is None:
            for_mixture, for_outcome = h.clone(), h
        else:
            units = products.head(torch.cat([state["z"], action, h], dim=1)).clamp_(0, 6)
            for_mixture, for_outcome = units.split(self._head_units, dim=1)
        reward, end = products.outcome(for_outcome).unbind(1)
        change = self.mixture.sample(products.mixture(for_mixture), noise, temperature)
        z = torch.addcmul(state["z"], change, self.change_scale).clamp_(*self.code_range)
        return Step({"z": z, "h": h, "c": c}, reward.clamp(*self.reward_range), end.sigmoid())

    def features(self, state: State) -> Tensor:
        parts = [state[key] for key in self.config.features]
        features = torch.cat(parts, dim=1)
        if "c" in self.config.features:
            features[:, -self.config.hidden :].clamp_(-_CELL_LIMIT, _CELL_LIMIT)
        return features

    def code(self, state: State) -> Tensor:
        return state["z"]

    def _remember(self, state: State, action: Tensor, gates: Product) -> tuple[Tensor, Tensor]:
        """One LSTM step. tanh(x) is 2 sigmoid(2x) - 1 here, since torch's sigmoid is over three times faster."""
        opened = gates(torch.cat([state["z"], action, state["h"]], dim=1)).sigmoid_()
        write, keep, candidate, show = opened.chunk(4, dim=1)
        c = state["c"].mul_(keep).sub_(write).addcmul_(write, candidate, value=2)
        h = (c + c).sigmoid_().sub_(0.5)
        return torch.addcmul(h.new_zeros(()), h, show, value=2, out=h), c

    def _products(self, precision: Precision) -> _Products:
        if precision not in self._packed:
            self._packed[precision] = self._pack(precision)
        return self._packed[precision]

    @torch.no_grad()
    def _pack(self, precision: Precision) -> _Products:
        hidden, lstm = self.config.hidden, self.lstm.state_dict()
        tensor = self.code_range.new_tensor  # on the model's device
        unit_range = tensor([[-1.0], [1.0]])
        action_size = self.lstm.input_size - self.mixture.size
        input_range = torch.cat([self.code_range, unit_range.expand(2, action_size + hidden)], dim=1)
        output_range = unit_range if self.head is None else tensor([[0.0], [6.0]])

        def pack(weight: Tensor, bias: Tensor, bounds: Tensor, precision: Precision = precision) -> Product:
            low, high = bounds.expand(2, weight.shape[1])
            return make_product(weight, bias, low, high, precision)

        doubled_candidate = tensor([1.0, 1.0, 2.0, 1.0]).repeat_interleave(hidden)
        gate_weight = torch.cat([lstm["weight_ih_l0"], lstm["weight_hh_l0"]], dim=1)
        gate_bias = lstm["bias_ih_l0"] + lstm["bias_hh_l0"]
        outcome_scale = tensor([float(self.reward_scale), 1.0])
        outcome_shift = tensor([float(self.reward_centre), 0.0])
        return _Products(
            gates=pack(gate_weight * doubled_candidate[:, None], gate_bias * doubled_candidate, input_range),
            head=None if self.head is None else pack(self.head.weight, self.head.bias, input_range),
            mixture=pack(self.mixture_output.weight, self.mixture_output.bias, output_range),
            outcome=pack(
                self.outcome_output.weight * outcome_scale[:, None],
                self.outcome_output.bias * outcome_scale + outcome_shift,
                output_range,
                "fp32",
            ),
        )
