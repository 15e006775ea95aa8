"""Dynamics models that predict, from a memory of the past, a mixture over the next code."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.layout import Layout, gumbel
from dreamray.core.protocols import Gaussian, State, Step
from dreamray.core.settings import Options
from dreamray.models.base import DynamicsModel, mean_where
from dreamray.models.config import DynamicsModelConfig, Precision
from dreamray.models.foresight import Foresight
from dreamray.models.mixture import Mixture
from dreamray.models.products import Product, make_product

# Lets a choice's wish to stay as it is grow to a logit of ten within a first fit.
_INERTIA_GAIN = 4.0

# From a state and an action to the next state's memory, which is all of it but z.
Remember = Callable[[State, Tensor], State]
# From a weight, a bias and the bounds of the inputs.
Pack = Callable[[Tensor, Tensor, Tensor], Product]


class MixtureDynamicsConfig(DynamicsModelConfig):
    """A model with a memory, and a mixture over the next code."""

    DEFAULTS: ClassVar = {
        # Bodies move smoothly. A mixture for each dimension tears their joints apart.
        "continuous actions": {"dynamics": {"head": 192, "mixtures": 1, "jitter": 0.05}},
        "images": {
            "dynamics": {
                "hidden": 256,
                "head": 256,
                "mixtures": 5,
                "joint_mixture": True,
                "jitter": 0.0,
                "end_dropout": 0.3,
                "foresight_weight": 0.5,
            }
        },
    }
    SHAPING: ClassVar = (*DynamicsModelConfig.SHAPING, "mixtures", "joint_mixture", "features")

    hidden: int = Field(32, ge=1, le=4096)
    """Size of the memory h: the LSTM's units, or World Machine's latent state."""
    head: int = Field(96, ge=0, le=4096)
    """Hidden units of the heads, which also see z and the action; 0 gives the paper's linear heads on h."""
    mixtures: int = Field(3, ge=1, le=64)
    """Gaussians in the mixture."""
    joint_mixture: bool = False
    """Draw one Gaussian for all of z, not one for each dimension as the paper does."""
    features: Literal["z", "zh", "zhc"] = "zh"
    """What the controller sees: the code, with h, with the LSTM's cell too if there is one."""
    jitter: float = Field(0.15, ge=0, le=10)
    """Noise on the input alone, as a share of a typical step. The model learns to undo it, so dreams drift less."""
    end_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout before the termination output, which otherwise memorises episodes."""
    foresight_weight: float = Field(0.0, ge=0)
    """Weight of predicting, linearly from h, whether the next actions end the episode soon."""
    foresight_steps: int = Field(12, ge=2)
    """How soon that is, in agent steps; at most half a window is used."""

    def idle_keys(self) -> dict[str, str]:
        return {} if self.foresight_weight else {"foresight_steps": "dynamics.foresight_weight is 0"}


class PluginConfig(MixtureDynamicsConfig):
    """A model of your own."""

    SHAPING: ClassVar = (*MixtureDynamicsConfig.SHAPING, "options")

    options: Options = Field(default_factory=dict)
    """Its own settings."""


class Products(NamedTuple):
    remember: Remember
    head: Product | None
    mixture: Product
    outcome: Product


class MixtureDynamics(DynamicsModel):
    """The state is the code `z` with a subclass's memory, whose output `h` lies in [-1, 1].

    The choices in z are drawn from softmaxes, and the change in its continuous part from the mixture. A subclass
    needs only `build_memory` and `remember`; the built-in ones run whole windows at once instead. Single steps use
    the same weights, packed on first use and dropped whenever the model is trained or loaded.
    """

    Config: ClassVar[type[DynamicsModelConfig]] = PluginConfig
    config: MixtureDynamicsConfig
    beta = 0.0

    def __init__(self, code: Layout, action_size: int, config: MixtureDynamicsConfig) -> None:
        super().__init__(code, action_size, config)
        self.has_memory = bool(config.hidden)
        code_size, inputs = code.size, code.size + action_size
        self.mixture = Mixture(code.continuous, config.mixtures, config.joint_mixture and bool(code.continuous))
        self.noise_size = code.one_hot_size + self.mixture.noise_size
        self.build_memory(code_size, action_size)
        self.build_heads(inputs)
        reach = min(config.foresight_steps, config.window // 2)
        has_foresight = config.foresight_weight and config.hidden and reach >= 2
        self.foresight = Foresight(config.hidden, action_size, reach, config.end_dropout) if has_foresight else None
        self.feature_size = self.features(self.start(torch.zeros(1, code_size))).shape[1]
        self._packed: dict[Precision, Products] = {}
        self.register_load_state_dict_post_hook(lambda module, _: module._packed.clear())

    def build_heads(self, inputs: int) -> None:
        """`inputs` counts the numbers of z and the action."""
        config, code = self.config, self.layout
        # One layer feeds both outputs: the mixture gets `head` of its units, and the outcome the rest.
        self._head_units = [config.head, (config.head + 1) // 2]
        self.head = nn.Linear(inputs + config.hidden, sum(self._head_units)) if config.head else None
        outputs = code.one_hot_size + self.mixture.output_size
        self.mixture_output = nn.Linear(self._head_units[0] or config.hidden, outputs)
        self.inertia = nn.Parameter(torch.zeros(code.one_hot_size)) if code.choices else None
        self.outcome_output = nn.Linear(self._head_units[1] or config.hidden, 3)
        nn.init.constant_(self.outcome_output.bias[1:2], -4.0)  # endings are rare

    def train(self, mode: bool = True) -> Self:
        self._packed.clear()
        return super().train(mode)

    def confine(self, code_range: Tensor, reward_range: Tensor) -> None:
        super().confine(code_range, reward_range)
        self._packed.clear()

    def loss(self, codes: Tensor, batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        return self._terms(codes, Gaussian(codes, torch.zeros_like(codes)), batch, guesses)

    def _terms(self, codes: Tensor, targets: Gaussian, batch: Batch, guesses: Tensor | None) -> dict[str, Tensor]:
        """`codes` are fed in, and were drawn from `targets`."""
        current = codes[:, :-1]
        if self.training and self.config.jitter:
            current = current + torch.randn_like(current) * (self.config.jitter * self.change_scale)
        memory, own_terms = self._remember_all(current, codes, batch, guesses)
        following = Gaussian(*(part[:, 1:][batch.valid] for part in targets))
        terms = self._head_terms(current, memory, following, batch)
        if self.foresight is not None:
            terms["foresight"] = self.config.foresight_weight * self.foresight.loss(memory, batch)
        if self.habit is not None:
            terms |= self._habit_terms({"z": current, "h": functional.pad(memory, (0, 0, 1, -1))}, batch)
        return terms | own_terms

    def _head_terms(self, codes: Tensor, memory: Tensor, following: Gaussian, batch: Batch) -> dict[str, Tensor]:
        """For a batch's codes, the memory after them, and the next codes of its valid steps."""
        z, h = codes[batch.valid], memory[batch.valid]
        for_mixture = for_outcome = h
        if self.head is not None:
            units = functional.relu6(self.head(torch.cat([z, batch.action[batch.valid], h], dim=1)))
            for_mixture, for_outcome = units.split(self._head_units, dim=1)
        logits, mixture = self.layout.split(self.mixture_output(for_mixture))
        chosen, before = self.layout.split(z)
        terms = self._code_terms(self._with_inertia(logits.float(), chosen), before, mixture, following, batch)
        rewards = self.outcome_output(for_outcome)[:, ::2]
        end = self.outcome_output(functional.dropout(for_outcome, self.config.end_dropout, self.training))[:, 1]
        return terms | self._outcome_terms(rewards, end, batch)

    def _code_terms(
        self, logits: Tensor, base: Tensor, mixture: Tensor, following: Gaussian, batch: Batch
    ) -> dict[str, Tensor]:
        """The mixture is over the next numbers less `base`."""
        has_next, terminated, terms = batch.has_next[batch.valid], batch.terminated[batch.valid], {}
        (chosen, after), (_, std), (_, scale) = map(self.layout.split, (*following, self.change_scale))
        if self.layout.continuous:
            surprise = self.mixture.negative_log_likelihood(
                mixture, (after - base) / scale, (std / scale).square(), self.beta
            )
            terms["code"] = mean_where(surprise, has_next)
        if self.layout.choices:
            # Of steps that go on: a dream that has survived must not find itself in the pit that it did not fall into.
            terms["choices"] = mean_where(-(self.layout.log_probs(logits) * chosen.T).sum(0), has_next & ~terminated)
        return terms

    def build_memory(self, code_size: int, action_size: int) -> None:
        """Make the memory's layers."""
        raise NotImplementedError

    def remember(self, state: State, action: Tensor) -> State:
        """The next state without its `z`: `h`, and whatever else `start` holds."""
        raise NotImplementedError

    def start(self, code: Tensor) -> State:
        return {"z": code, "h": code.new_zeros(code.shape[0], self.config.hidden)}

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        return {**self._products("fp32").remember(state, action), "z": next_code}

    def shape_noise(self, uniform: Tensor) -> Tensor:
        for_choices, for_mixture = self.layout.split(uniform)
        return torch.cat([gumbel(for_choices), self.mixture.shape_noise(for_mixture)], dim=1)

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        products = self._products(self.precision)
        memory = products.remember(state, action)
        h = memory["h"]
        if products.head is None:
            for_mixture = for_outcome = h
        else:
            units = products.head(torch.cat([state["z"], action, h], dim=1)).clamp_(0, 6)
            for_mixture, for_outcome = units.split(self._head_units, dim=1)
        outcome = products.outcome(for_outcome)
        unconfined = self._draw_code(state["z"], products.mixture(for_mixture), noise, temperature)
        return self._confined_step(memory, unconfined, outcome[:, ::2], outcome[:, 1], end_noise)

    def features(self, state: State) -> Tensor:
        return torch.cat([state[key] for key in self.config.features if key in state], dim=1)

    def _with_inertia(self, logits: Tensor, chosen: Tensor) -> Tensor:
        return logits if self.inertia is None else torch.addcmul(logits, chosen, self.inertia, value=_INERTIA_GAIN)

    def _draw_code(self, z: Tensor, output: Tensor, noise: Tensor, temperature: float) -> Tensor:
        if not self.layout.choices:
            return torch.addcmul(z, self.mixture.sample(output, noise, temperature), self.change_scale)
        (chosen, numbers), (logits, output), (for_choices, noise) = map(self.layout.split, (z, output, noise))
        if self.layout.continuous:
            change = self.mixture.sample(output, noise, temperature)
            numbers = torch.addcmul(numbers, change, self.layout.split(self.change_scale)[1])
        scores = self._with_inertia(logits, chosen).detach().add_(for_choices, alpha=temperature)
        return self.layout.choose(scores, numbers)

    def _remember_all(
        self, current: Tensor, codes: Tensor, batch: Batch, guesses: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`h` after each step of a window, `[B, T, hidden]`, and any loss terms of the memory's own."""
        state, outputs = self.start(current[:, 0]), []
        for code, action in zip(current.unbind(1), batch.action.unbind(1), strict=True):
            state = self.remember(state | {"z": code}, action)
            outputs.append(state["h"])
        return torch.stack(outputs, dim=1), {}

    def _pack_memory(self, pack: Pack, input_range: Tensor) -> Remember:
        """`input_range` bounds z, the action and `h`, side by side."""
        return torch.no_grad()(self.remember)

    def _products(self, precision: Precision) -> Products:
        if precision not in self._packed:
            self._packed[precision] = self._pack(precision)
        return self._packed[precision]

    @torch.no_grad()
    def _pack(self, precision: Precision) -> Products:
        tensor = self.code_range.new_tensor  # on the model's device
        output_range = tensor([[-1.0], [1.0]] if self.head is None else [[0.0], [6.0]])
        input_range, pack = self._input_range(), partial(packed, precision=precision)
        outcome_scale = torch.stack([self.reward_scale[0], tensor(1.0), self.reward_scale[1]])
        outcome_shift = torch.stack([self.reward_centre[0], tensor(0.0), self.reward_centre[1]])
        return Products(
            remember=self._pack_memory(pack, input_range),
            head=None if self.head is None else pack(self.head.weight, self.head.bias, input_range),
            mixture=pack(self.mixture_output.weight, self.mixture_output.bias, output_range),
            outcome=pack(
                self.outcome_output.weight * outcome_scale[:, None],
                self.outcome_output.bias * outcome_scale + outcome_shift,
                output_range,
                precision="fp32",
            ),
        )

    def _input_range(self) -> Tensor:
        """Of z, the action and `h`, side by side."""
        unit_range = self.code_range.new_tensor([[-1.0], [1.0]])
        return torch.cat([self.code_range, unit_range.expand(2, self.action_size + self.config.hidden)], dim=1)


def packed(weight: Tensor, bias: Tensor, bounds: Tensor, precision: Precision) -> Product:
    low, high = bounds.expand(2, weight.shape[1])
    return make_product(weight, bias, low, high, precision)
